/* The tree's pages on the store. Nothing here takes the lock or uses the cache. */
#pragma once

#include "volume/core/workspace.h"

/* Seals in place under a new keycount, and makes `link` name the result in the other twin. */
int sb_page_seal(struct sb_volume *volume, struct sb_workspace *work, unsigned level,
                 uint64_t index, uint8_t data[static SB_BLOCK_BYTES], struct sb_link *link);

/* Opens in place what was read. -EBADMSG if it does not authenticate. */
int sb_page_open(struct sb_volume *volume, struct sb_workspace *work, unsigned level,
                 uint64_t index, const struct sb_link *link, uint8_t data[static SB_BLOCK_BYTES]);

/* Reads and opens one copy. -EBADMSG if it never authenticates (medium.h). */
int sb_page_read(struct sb_volume *volume, struct sb_workspace *work, unsigned level,
                 uint64_t index, const struct sb_link *link, unsigned copy,
                 uint8_t data[static SB_BLOCK_BYTES]);

struct sb_visit {
    unsigned level;
    uint64_t index;
    struct sb_link link;
    int errors[2];       /* of each copy */
    const uint8_t *data; /* NULL if no copy opened */
};

struct sb_walk {
    const struct sb_record *record;
    uint8_t flags;         /* follow the links that have one of these */
    unsigned lowest_level; /* to visit */
    int (*visit)(void *context, const struct sb_visit *page); /* non-zero ends the walk */
    void *context;
};

/* Reads every copy of the pages of one commit, each parent before its children. */
int sb_page_walk(struct sb_volume *volume, struct sb_workspace *work, const struct sb_walk *walk);
