/* Salsa20 with 20, 12 and 8 rounds. */
#include "crypto/kernels/kernels.h"
#include "crypto/ops.h"

struct salsa {
    uint32_t state[SB_STATE_WORDS];
    unsigned rounds;
};

static int begin(void *state, const struct sb_cipher *cipher, const uint8_t *key, bool sealing)
{
    (void)sealing;
    static const char constant[] = "expand 32-byte k";
    struct salsa *salsa = state;
    *salsa = (struct salsa){.rounds = sb_rounds_of(cipher)};
    for (size_t i = 0; i < 4; i++) {
        salsa->state[5 * i] = sb_get_le32(constant + 4 * i);
        salsa->state[1 + i] = sb_get_le32(key + 4 * i);
        salsa->state[11 + i] = sb_get_le32(key + 16 + 4 * i);
    }
    return 0;
}

static int crypt_flake(void *state, const struct sb_flake *flake)
{
    struct salsa *salsa = state;
    for (size_t i = 0; i < 2; i++)
        salsa->state[SB_SALSA_NONCE_WORD + i] = sb_get_le32(flake->nonce + 4 * i);
    sb_kernels()->chacha->xor_salsa(flake->out, flake->in, salsa->state, salsa->rounds);
    return 0;
}

const struct sb_cipher_ops sb_salsa_ops = {
    .state_size = sizeof(struct salsa),
    .begin = begin,
    .crypt = crypt_flake,
};
