/* ChaCha with 20, 12 and 8 rounds. */
#include "crypto/ciphers/chacha.h"

#include "crypto/ciphers/evp.h"

void sb_chacha_state(uint32_t state[static SB_STATE_WORDS], const uint8_t key[static SB_KEY_BYTES],
                     uint32_t index)
{
    static const char constant[] = "expand 32-byte k";
    for (size_t i = 0; i < 4; i++)
        state[i] = sb_get_le32(constant + 4 * i);
    for (size_t i = 0; i < 8; i++)
        state[4 + i] = sb_get_le32(key + 4 * i);
    state[SB_COUNTER_WORD] = 0;
    state[SB_NONCE_WORD] = index;
    state[SB_NONCE_WORD + 1] = 0;
    state[SB_NONCE_WORD + 2] = 0;
}

SB_INLINE void quarter_round(uint32_t *x, size_t a, size_t b, size_t c, size_t d)
{
    x[a] += x[b], x[d] = SB_ROTL(x[d] ^ x[a], 16);
    x[c] += x[d], x[b] = SB_ROTL(x[b] ^ x[c], 12);
    x[a] += x[b], x[d] = SB_ROTL(x[d] ^ x[a], 8);
    x[c] += x[d], x[b] = SB_ROTL(x[b] ^ x[c], 7);
}

void sb_chacha_block(uint8_t block[static SB_STATE_BYTES], const uint8_t key[static SB_KEY_BYTES],
                     uint32_t index)
{
    sb_block_kernel *kernel = sb_kernels()->block;
    if (kernel) {
        kernel(block, key, index);
        return;
    }
    uint32_t state[SB_STATE_WORDS];
    uint32_t x[SB_STATE_WORDS];
    sb_chacha_state(state, key, index);
    memcpy(x, state, sizeof(x));
    for (unsigned round = 0; round < 20; round += 2) {
        SB_UNROLLED_FOR (i, 4)
            quarter_round(x, i, 4 + i, 8 + i, 12 + i);
        SB_UNROLLED_FOR (i, 4)
            quarter_round(x, i, 4 + (i + 1) % 4, 8 + (i + 2) % 4, 12 + (i + 3) % 4);
    }
    SB_UNROLLED_FOR (i, SB_STATE_WORDS)
        sb_put_le32(block + 4 * i, x[i] + state[i]);
    sb_wipe(state, sizeof(state));
}

struct chacha {
    uint32_t state[SB_STATE_WORDS];
    unsigned rounds;
};

static int begin(void *state, const struct sb_cipher *cipher, const uint8_t *key, bool sealing)
{
    (void)sealing;
    struct chacha *chacha = state;
    sb_chacha_state(chacha->state, key, 0);
    chacha->state[SB_COUNTER_WORD] = 1;
    chacha->rounds = sb_rounds_of(cipher);
    return 0;
}

static int crypt_flake(void *state, const struct sb_flake *flake)
{
    struct chacha *chacha = state;
    for (size_t i = 0; i < 3; i++)
        chacha->state[SB_NONCE_WORD + i] = sb_get_le32(flake->nonce + 4 * i);
    sb_kernels()->chacha->xor_flake(flake->out, flake->in, chacha->state, chacha->rounds);
    return 0;
}

const struct sb_cipher_ops sb_reduced_chacha_ops = {
    .state_size = sizeof(struct chacha),
    .begin = begin,
    .crypt = crypt_flake,
};

/* The full 20 rounds go to OpenSSL's assembly, unless our kernel is known to be faster. */
struct chacha20 {
    EVP_CIPHER_CTX *context;
    struct chacha own;
};

static enum sb_status check20(struct sb_error *error)
{
    return sb_evp_check("ChaCha20", error);
}

static bool start20(void *state)
{
    return sb_evp_start(&((struct chacha20 *)state)->context, "ChaCha20");
}

static void stop20(void *state)
{
    EVP_CIPHER_CTX_free(((struct chacha20 *)state)->context);
}

static void forget20(void *state)
{
    struct chacha20 *chacha = state;
    sb_evp_forget(chacha->context);
    sb_wipe(&chacha->own, sizeof(chacha->own));
}

static int begin20(void *state, const struct sb_cipher *cipher, const uint8_t *key, bool sealing)
{
    struct chacha20 *chacha = state;
    if (sb_kernels()->beats_openssl)
        return begin(&chacha->own, cipher, key, sealing);
    return sb_evp_key(chacha->context, key, sealing);
}

static int crypt20(void *state, const struct sb_flake *flake)
{
    struct chacha20 *chacha = state;
    if (sb_kernels()->beats_openssl)
        return crypt_flake(&chacha->own, flake);
    uint8_t counter_and_nonce[16] = {1};
    memcpy(counter_and_nonce + 4, flake->nonce, 12);
    return sb_evp_crypt(chacha->context, counter_and_nonce, flake->out, flake->in);
}

const struct sb_cipher_ops sb_chacha20_ops = {
    .construction = SB_RFC_8439,
    .state_size = sizeof(struct chacha20),
    .check = check20,
    .start = start20,
    .stop = stop20,
    .forget = forget20,
    .begin = begin20,
    .crypt = crypt20,
};
