/* The two copies of the log on a store. */
#pragma once

#include "format/delta.h"
#include "store/store.h"

/*
 * Reads the delta that follows the first `index` of a record's, from either copy. Returns 0,
 * -ENOENT if none does, or -EIO if one may, but cannot be read. With `master` NULL it is not
 * authenticated.
 */
int sb_log_read(struct sb_delta *delta, struct sb_store *store, uint64_t end,
                const struct sb_record *record, unsigned index, const uint8_t *master);

/* Gives a record all the deltas that follow it. 0 or -EIO. */
int sb_log_follow(struct sb_record *record, struct sb_store *store, uint64_t end,
                  const uint8_t *master);
