/* sb_derive() for many short messages under one key, whose own block is then hashed only once. */
#pragma once

#include "crypto/kernels/kernels.h"

/* Starts as zeros. It is as secret as the last key that it was given. */
struct sb_deriver {
    bool keyed;
    uint8_t key[SB_KEY_BYTES];
    uint8_t state[SB_BLAKE2B_STATE_BYTES];
};

void sb_deriver_derive(struct sb_deriver *deriver, uint8_t out[static SB_KEY_BYTES],
                       const uint8_t key[static SB_KEY_BYTES], const char *label,
                       const void *fields, size_t length);
