/* Salsa20 with 20, 12 and 8 rounds, from libsodium. */
#include <errno.h>
#include <sodium.h>

#include "crypto/ops.h"

/* libsodium frowns on Salsa20/8, and so does our table. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

struct salsa {
    uint8_t key[SB_KEY_BYTES];
    __typeof__(crypto_stream_salsa20_xor) *stream;
};

static int begin(void *state, const struct sb_cipher *cipher, const uint8_t *key, bool sealing)
{
    (void)sealing;
    struct salsa *salsa = state;
    memcpy(salsa->key, key, sizeof(salsa->key));
    if (cipher->id == SB_SALSA8)
        salsa->stream = crypto_stream_salsa208_xor;
    else if (cipher->id == SB_SALSA12)
        salsa->stream = crypto_stream_salsa2012_xor;
    else
        salsa->stream = crypto_stream_salsa20_xor;
    return 0;
}

static int crypt_flake(void *state, const struct sb_flake *flake)
{
    const struct salsa *salsa = state;
    return salsa->stream(flake->out, flake->in, SB_FLAKE_BYTES, flake->nonce, salsa->key) ? -EIO
                                                                                          : 0;
}

const struct sb_cipher_ops sb_salsa_ops = {
    .state_size = sizeof(struct salsa),
    .begin = begin,
    .crypt = crypt_flake,
};
