/* What a cipher gives the engine. Private to this module. */
#pragma once

#include "crypto/cipher.h"

enum {
    SB_NUGGET_FLAKE_LIMIT = 256
};

/*
 * Each engine keeps one state for each set of operations: zeroed secret memory, aligned to 64
 * bytes. Ciphers that share their operations share it.
 */
struct sb_cipher_ops {
    size_t state_size;
    /* These three may be NULL. stop() is called even if start() failed or was never reached. */
    bool (*start)(void *state);
    void (*stop)(void *state);
    void (*forget)(void *state); /* if NULL, the whole state is wiped */

    /* Both return 0 or a negative errno. open() sets each entry of `bad`; the engine zeroes those.
     */
    int (*seal)(void *state, const struct sb_cipher *cipher, const struct sb_run *run);
    int (*open)(void *state, const struct sb_cipher *cipher, const struct sb_run *run, bool *bad);
};

extern const struct sb_cipher_ops sb_chacha20_evp_ops, sb_gcm_ops;
