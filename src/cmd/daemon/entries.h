/* The daemon's entries in the file system: its NBD socket and its PID file. */
#pragma once

#include <sys/stat.h>

#include "base/error.h"

struct entry {
    char *path; /* absolute; NULL if nothing was made */
    struct stat made;
};

/* The checks change nothing, and the calls that make an entry repeat them. */
enum sb_status socket_check(const char *path, struct sb_error *error);
enum sb_status pid_file_check(const char *path, struct sb_error *error);

/* Listens at `path`, with mode 0600. It replaces only a socket that no process has. */
enum sb_status socket_make(struct entry *entry, int *fd, const char *path, struct sb_error *error);

/* Replaces only a file that holds a process ID, or nothing. */
enum sb_status pid_file_make(struct entry *entry, const char *path, struct sb_error *error);

/* Removes the entry, unless something else has taken its name. */
void entry_remove(struct entry *entry);
