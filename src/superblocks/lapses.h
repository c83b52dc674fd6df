/*
 * A lapse: a block that says that a commit went on without overwriting its neighbour, a copy of the
 * record or the mark, which could not be written. What lies there is then out of date, however
 * whole it is. A lapse only ever makes an open more careful, so it needs no key.
 */
#pragma once

#include "format/record.h"
#include "store/store.h"

/* `offset` is that of the copy or the mark, which is out of date if it is from before `version`. */
int sb_lapse_write(struct sb_store *store, uint64_t offset,
                   const uint8_t uuid[static SB_UUID_BYTES], uint64_t version);

/* Whether a later commit than this one may have left it standing. */
bool sb_may_have_lapsed(struct sb_store *store, uint64_t offset, const struct sb_record *record);
