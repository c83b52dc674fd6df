/* ChaCha's state, as RFC 8439 lays it out. */
#pragma once

#include "crypto/kernels/kernels.h"
#include "crypto/ops.h"

/* The state for block 0 under the nonce of flake `index`. */
void sb_chacha_state(uint32_t state[static SB_STATE_WORDS], const uint8_t key[static SB_KEY_BYTES],
                     uint32_t index);

/* That block, with 20 rounds. */
void sb_chacha_block(uint8_t block[static SB_STATE_BYTES], const uint8_t key[static SB_KEY_BYTES],
                     uint32_t index);
