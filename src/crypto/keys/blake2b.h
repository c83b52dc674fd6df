/*
 * Keyed BLAKE2b-256 of one short message, which every request pays for. Two compressions are a
 * chain of dependent steps, and scalar units finish it sooner than libsodium's vector code does.
 */
#pragma once

#include "crypto/keys.h"

enum {
    SB_BLAKE2B_BLOCK = 128
};

/* `length` is from 1 to SB_BLAKE2B_BLOCK, and the rest of `block` is zeros. `out` may be `key`. */
void sb_blake2b_short(uint8_t out[static SB_HASH_BYTES], const uint8_t key[static SB_KEY_BYTES],
                      const uint8_t block[static SB_BLAKE2B_BLOCK], size_t length);
