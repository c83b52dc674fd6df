/*
 * A delta: one block of the log, which lists the flakes' entries that changed since the delta
 * before. It names that one by its hash, and the first names its checkpoint's commit record. So
 * deltas of an earlier lap, or of another history, never chain.
 */
#pragma once

#include "format/record.h"

enum {
    SB_DELTA_ROOM = 3968, /* for its runs */
    SB_RUN_HEAD_BYTES = 8,
};

struct sb_delta {
    uint64_t version;
    uint8_t previous[SB_HASH_BYTES];
    uint8_t keycount[SB_KEYCOUNT_BYTES];
    uint8_t hash[SB_HASH_BYTES]; /* set by encoding and decoding */
    size_t length;
    uint8_t runs[SB_DELTA_ROOM];
};

void sb_delta_encode(uint8_t block[static SB_BLOCK_BYTES], struct sb_delta *delta,
                     const uint8_t master[static SB_KEY_BYTES]);

/* With `master` NULL the MAC is not checked, and the runs stay encrypted. */
bool sb_delta_decode(struct sb_delta *delta, const uint8_t block[static SB_BLOCK_BYTES],
                     const uint8_t *master);

/* Neighbouring flakes of one leaf. */
struct sb_delta_run {
    uint64_t first;
    unsigned count;
    const uint8_t *entries; /* as in the leaf; NULL if the flakes are all clean */
};

/* False if there is no room for it. */
bool sb_delta_add(struct sb_delta *delta, const struct sb_layout *layout,
                  const struct sb_delta_run *run);

/* Takes the run at `*at`, and steps past it. False at the end, or if it is malformed. */
bool sb_delta_next(const struct sb_delta *delta, const struct sb_layout *layout, size_t *at,
                   struct sb_delta_run *run);
