/*
 * Where the second copies are: in a tail, or else where format 1 has them.
 *
 * A tail is written only once header copy 0 names it, so a cut never leaves keys where nothing
 * points. While copy 0 changes to name a new one, the header before is kept in format 1's place for
 * copy 1, as the *interim* copy. It counts only if copy 0 is torn.
 */
#pragma once

#include "format/header.h"
#include "store/store.h"

#define SB_INTERIM_OFFSET SB_MIB

/* The layout's `end`, found with no key. It only says where to look: nothing vouches for it. */
uint64_t sb_find_end(struct sb_store *store);

/* The `end` of a tail that was laid down now. */
static inline uint64_t sb_store_end(const struct sb_store *store)
{
    return store->size / SB_BLOCK_BYTES * SB_BLOCK_BYTES;
}

/* Writes zeros over all the copies in a tail, with no barrier. */
int sb_tail_clear(struct sb_store *store, uint64_t end);

/* The same for a tail that is being left. A bad block fails it only if that still holds keys. */
int sb_tail_abandon(struct sb_store *store, uint64_t end);

/* For format 2. Durably wipes the commit records that an upgrade left in format 1's places. */
int sb_wipe_interim_records(struct sb_store *store);

/*
 * Once both copies of `current` are in place, durably wipes the others: the interim one, and one at
 * the store's end, as when an older image was written over the start of a device. If `current` is
 * no header at all, that one goes whichever volume it is of.
 */
int sb_wipe_other_headers(struct sb_store *store, const struct sb_header_block *current);
