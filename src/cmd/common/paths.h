/* Small questions about paths. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

/* The same inode, or two nodes of one block device. */
bool same_file(const struct stat *a, const struct stat *b);

/* The same for names. False if either is NULL or missing. */
bool same_path(const char *a, const char *b);

/* Returns 0 if an entry can be made or removed at `path`, or else a negative errno. */
int check_directory_of(const char *path);

/* A name that survives a change of directory. The caller frees it. NULL sets errno. */
char *absolute_path(const char *path);
