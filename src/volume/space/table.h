/*
 * Format 2's table of the spare places: which flake is parked in each. With it an open reads no
 * leaves, and a lost leaf stops no other write. It only repeats what the leaves say, so recovery
 * does not check it: if it is not all there, the leaves are searched, as in format 1.
 */
#pragma once

#include "volume/core/workspace.h"

/* The pages that one checkpoint writes. */
struct sb_table {
    uint8_t *pages;
    bool changed[SB_TABLE_PAGES];
    bool rewrite; /* the next checkpoint writes every page */
    struct sb_io ios[2 * SB_TABLE_PAGES];
    size_t io_count;
};

int sb_table_init(struct sb_table *table, const struct sb_volume *volume);

/* Before the volume is shared. Makes the spares known, if the record has a table and it can be
 * read. */
void sb_table_load(struct sb_table *table, struct sb_volume *volume, bool was_finished);

/* Under the lock, as a checkpoint closes. `record` is the checkpoint's. */
void sb_table_take(struct sb_table *table, struct sb_volume *volume, struct sb_record *record);

/* With the commit token, and without the lock. */
int sb_table_seal(struct sb_table *table, struct sb_volume *volume, struct sb_record *record);
