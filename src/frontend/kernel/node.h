/* A block device of the kernel's, which need not exist yet, and what sysfs says of it. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

struct sb_node {
    char path[PATH_MAX];
    char name[32]; /* such as nbd0 */
    unsigned index;
};

/* Whether `text` is `prefix`, a decimal number, and at most a newline. */
bool sb_parse_numbered(const char *text, const char *prefix, unsigned *number);

/* Opens a file of the device's directory in sysfs. Returns a descriptor, or -1. */
int sb_node_open_attribute(const struct sb_node *node, const char *name, int flags);

/* Reads one as a string, which is empty if there is no such file. */
void sb_node_read_attribute(const struct sb_node *node, const char *name, char *text, size_t size);

/* Whether it exists, and has a size. */
bool sb_node_is_up(const struct sb_node *node);

/* These return 0 or a negative errno. They may wait for the device, and so are isolated calls. */

int sb_node_write_attribute(const struct sb_node *node, const char *name, const char *text);

int sb_node_remove_scheduler(const struct sb_node *node);

/* -EBUSY if it or a partition is mounted or held. */
int sb_node_try_claim(const struct sb_node *node);

/* Writes out what the kernel caches of the device, and of anything on it. */
int sb_node_sync(const struct sb_node *node);
