/* A /dev/nbdN, and what the kernel says of it in sysfs. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

enum {
    SB_LABEL_BYTES = 64,
};

struct sb_node {
    char path[PATH_MAX];
    unsigned index;
};

/* Fails, naming the fix, unless `path` is a whole NBD device that this process may configure. */
enum sb_status sb_node_find(struct sb_node *node, const char *path, struct sb_error *error);

/* Opens a file of the device's directory in sysfs. Returns a descriptor, or -1. */
int sb_node_open_attribute(const struct sb_node *node, const char *name, int flags);

/* Reads one as a string, which is empty if there is no such file. */
void sb_node_read_attribute(const struct sb_node *node, const char *name, char *text, size_t size);

/* Returns 0 or a negative errno. */
int sb_node_write_attribute(const struct sb_node *node, const char *name, const char *text);

/* True from a connect until it has been disconnected and its last user has closed it. */
bool sb_node_is_configured(const struct sb_node *node);

/* 0, -EBUSY if it or a partition is mounted or held, or another negative errno. */
int sb_node_try_claim(const struct sb_node *node);

/* The label by which a later process can tell that this one, having attached a device, has died. */
void sb_own_label(char label[static SB_LABEL_BYTES]);

/* Whether the device bears such a label, and the process is certainly dead. */
bool sb_node_is_orphan(const struct sb_node *node);
