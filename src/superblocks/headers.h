/* The two copies of the header on a store. */
#pragma once

#include "format/header.h"
#include "store/store.h"

/* Reads both copies, a bad one repeatedly; an unreadable one is zeros. Fails unless one decodes. */
enum sb_status sb_header_read(struct sb_header_block copies[static SB_HEADER_COPIES],
                              struct sb_store *store, struct sb_error *error);

/*
 * Replaces each copy that differs, one at a time and the worse one first, reading each back after a
 * barrier.
 */
enum sb_status sb_header_write_both(struct sb_store *store, const struct sb_header_block *block,
                                    struct sb_error *error);

/* The same, and then wipes any other copy (tail.h). */
enum sb_status sb_header_write(struct sb_store *store, const struct sb_header_block *block,
                               struct sb_error *error);

/* Reads one copy, again if it is not intact. It is zeros after an error, or past the store's end.
 */
int sb_header_fetch(struct sb_header_block *block, struct sb_store *store, unsigned copy);
int sb_header_fetch_at(struct sb_header_block *block, struct sb_store *store, uint64_t offset);

/* Writes one copy, and a barrier. */
enum sb_status sb_header_put(struct sb_store *store, const struct sb_header_block *block,
                             unsigned copy, struct sb_error *error);

/* Whether that copy, read from the medium, is `block`. One bad read does not decide it. */
bool sb_header_reads_back(struct sb_store *store, const struct sb_header_block *block,
                          unsigned copy);
bool sb_header_is_at(struct sb_store *store, const struct sb_header_block *block, uint64_t offset);
