/* Freestyle's steps, apart from their randomness, so that known answers can be replayed. */
#pragma once

#include "crypto/ciphers/chacha.h"

enum {
    SB_INIT_HASHES = 28,
    SB_BLOCK_HASHES = SB_FLAKE_BYTES / SB_STATE_BYTES,
    SB_INIT_BYTES = 2 * SB_INIT_HASHES,
};

/* What flakes that are sealed together share. */
struct sb_freestyle {
    uint32_t base[SB_STATE_WORDS];
    struct sb_schedule schedule;
    uint32_t peppers;
    /* These follow from an initialization. */
    uint32_t working[SB_STATE_WORDS];
    uint32_t counter_mask;
    uint8_t init_hashes[SB_INIT_BYTES];
};

/* Sets the key, with a nonce of zeros. */
void sb_freestyle_key(struct sb_freestyle *freestyle, enum sb_cipher_id preset,
                      const uint8_t key[static SB_KEY_BYTES]);

/* The sealer's initialization, from its random choices. */
void sb_freestyle_init(struct sb_freestyle *freestyle, uint32_t pepper,
                       const uint32_t stops[static SB_INIT_HASHES]);

/* The opener's. It tries `*pepper` first, and leaves there the one that fits, if any does. */
bool sb_freestyle_search(struct sb_freestyle *freestyle, const uint8_t hashes[static SB_INIT_BYTES],
                         uint16_t *pepper);

/*
 * XORs SB_BATCH blocks. A sealer gives their `stops` and gets their `hashes`. An opener gives NULL
 * and their `hashes`. The result has a bit for each block whose hash was found.
 */
unsigned sb_freestyle_blocks(const struct sb_freestyle *freestyle, uint32_t counter,
                             const uint32_t *stops, uint8_t hashes[static 2 * SB_BATCH],
                             uint8_t *out, const uint8_t *in);
