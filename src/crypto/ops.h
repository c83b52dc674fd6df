/* What a cipher gives the engine. Private to this module. docs/ciphers.md has the construction. */
#pragma once

#include "crypto/cipher.h"
#include "crypto/words.h"

enum {
    SB_STREAM_KEY_BYTES = 64,
    SB_NONCE_BYTES = 32,
};

enum sb_construction {
    SB_THEN_POLY1305, /* the engine derives a stream key for it, and makes the tags */
    SB_RFC_8439,      /* the same, but under the run's own key */
    SB_OWN_TAG,       /* an AEAD under the run's own key */
};

struct sb_flake {
    uint8_t nonce[SB_NONCE_BYTES]; /* the index, then zeros: each cipher takes what it needs */
    const uint8_t *in;
    uint8_t *out;   /* NULL only for an AEAD that is to authenticate and no more */
    uint8_t *tag;   /* for an AEAD */
    uint8_t *extra; /* for an expanded cipher */
};

/* An engine keeps a state for each cipher: zeroed secret memory, aligned to 64 bytes. */
struct sb_cipher_ops {
    enum sb_construction construction;
    size_t state_size;

    /* These four may be NULL. stop() is called even if start() failed or was never reached. */
    enum sb_status (*check)(struct sb_error *error); /* that the system has what start() needs */
    bool (*start)(void *state);
    void (*stop)(void *state);
    void (*forget)(void *state); /* if NULL, the whole state is wiped */

    /* Sets key and direction for the flakes that follow. 0 or a negative errno. */
    int (*begin)(void *state, const struct sb_cipher *cipher, const uint8_t *key, bool sealing);
    /* 0 or a negative errno: -EBADMSG from an AEAD whose tag is wrong. */
    int (*crypt)(void *state, const struct sb_flake *flake);
};

extern const struct sb_cipher_ops sb_chacha20_ops, sb_reduced_chacha_ops, sb_salsa_ops,
    sb_hc128_ops, sb_hc256_ops, sb_rabbit_ops, sb_sosemanuk_ops, sb_ctr_ops, sb_xts_ops, sb_gcm_ops,
    sb_freestyle_ops;

/* The rounds of a ChaCha or a Salsa, whose standard is 20. */
static inline unsigned sb_rounds_of(const struct sb_cipher *cipher)
{
    return (unsigned)(cipher->rounds * 20 + 0.5);
}
