/*
 * Files that hold a disk but are not one: compressed files, archives, the images of virtual
 * machines, and encrypted stores. They are known by their content, never by their names.
 */
#pragma once

#include "cmd/init/sample.h"

/* To get at the disk: run `command` on the file, and then copy from `source`. */
struct container {
    const char *what;    /* fits "FILE is ..." */
    const char *command; /* in both, each @ stands for the file's name */
    const char *source;
};

/* Gives NULL for a raw disk. */
enum sb_status container_find(const struct container **container, const struct sample *sample,
                              struct sb_error *error);

/* Always fails, with the recipe for the file `name`. */
enum sb_status container_refuse(const struct container *container, const char *name,
                                struct sb_error *error);
