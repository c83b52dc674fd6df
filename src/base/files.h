/* Files that must survive a power cut. Each call returns 0 or a negative errno. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Transfer all of `length`. The end of the file is -EIO. */
int sb_pread_all(int fd, void *buffer, size_t length, uint64_t offset);
int sb_pwrite_all(int fd, const void *buffer, size_t length, uint64_t offset);
int sb_write_all(int fd, const void *buffer, size_t length);

/* Makes the creation or removal of `path` durable. */
int sb_sync_parent(const char *path);

/* Locks out every other opener that asks, until `fd` is closed; -EBUSY if one came first. */
int sb_lock_file(int fd);

/*
 * The same for what has no file, among the processes of one network namespace. Returns the
 * descriptor to close. `name` has at most 96 bytes.
 */
int sb_lock_name(const char *name);

/* Whether `path` would be on the file system of the device nodes. */
bool sb_is_in_dev(const char *path);
