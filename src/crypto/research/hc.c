/* Hongjun Wu's HC-128 and HC-256. Two tables take turns: one is updated while the other filters. */
#include "crypto/ops.h"

enum {
    FLAKE_WORDS = SB_FLAKE_BYTES / 4
};

/* The key and IV expand into w, whose last four fifths are the tables P and Q. */
struct hc128 {
    uint8_t key[16];
    uint32_t w[1280];
};

struct hc256 {
    uint8_t key[32];
    uint32_t w[2560];
};

/* HC-128 takes its key and its IV twice each. */
static void expand(uint32_t *w, uint32_t words, const uint8_t *key, const uint8_t *iv, size_t bytes)
{
    for (size_t i = 0; i < 8; i++) {
        w[i] = sb_get_le32(key + 4 * i % bytes);
        w[8 + i] = sb_get_le32(iv + 4 * i % bytes);
    }
    for (uint32_t i = 16; i < words; i++) {
        uint32_t f1 = SB_ROTR(w[i - 15], 7) ^ SB_ROTR(w[i - 15], 18) ^ w[i - 15] >> 3;
        uint32_t f2 = SB_ROTR(w[i - 2], 17) ^ SB_ROTR(w[i - 2], 19) ^ w[i - 2] >> 10;
        w[i] = f2 + w[i - 7] + f1 + w[i - 16] + i;
    }
}

static inline uint32_t step128(uint32_t *table, const uint32_t *other, uint32_t j, bool is_p)
{
    uint32_t x = table[(j - 3) % 512];
    uint32_t y = table[(j - 10) % 512];
    uint32_t z = table[(j - 511) % 512];
    table[j] += is_p ? (SB_ROTR(x, 10) ^ SB_ROTR(z, 23)) + SB_ROTR(y, 8)
                     : (SB_ROTL(x, 10) ^ SB_ROTL(z, 23)) + SB_ROTL(y, 8);
    uint32_t h = table[(j - 12) % 512];
    return (other[h & 255] + other[256 + (h >> 16 & 255)]) ^ table[j];
}

static int begin128(void *state, const struct sb_cipher *cipher, const uint8_t *key, bool sealing)
{
    (void)cipher, (void)sealing;
    struct hc128 *hc = state;
    memcpy(hc->key, key, sizeof(hc->key));
    return 0;
}

static int crypt128(void *state, const struct sb_flake *flake)
{
    struct hc128 *hc = state;
    uint32_t *p = hc->w + 256;
    uint32_t *q = p + 512;
    expand(hc->w, 1280, hc->key, flake->nonce, sizeof(hc->key));
    for (uint32_t j = 0; j < 512; j++)
        p[j] = step128(p, q, j, true);
    for (uint32_t j = 0; j < 512; j++)
        q[j] = step128(q, p, j, false);

    for (uint32_t j = 0; j < 512; j++)
        sb_xor_word(flake->out, flake->in, j, step128(p, q, j, true));
    for (uint32_t j = 0; j < 512; j++)
        sb_xor_word(flake->out, flake->in, 512 + j, step128(q, p, j, false));
    return 0;
}

static inline uint32_t step256(uint32_t *table, const uint32_t *other, uint32_t j)
{
    uint32_t x = table[(j - 3) % 1024];
    uint32_t y = table[(j - 1023) % 1024];
    table[j] += table[(j - 10) % 1024] + (SB_ROTR(x, 10) ^ SB_ROTR(y, 23)) + other[(x ^ y) % 1024];
    uint32_t h = table[(j - 12) % 1024];
    return (other[h & 255] + other[256 + (h >> 8 & 255)] + other[512 + (h >> 16 & 255)] +
            other[768 + (h >> 24)]) ^
           table[j];
}

static int begin256(void *state, const struct sb_cipher *cipher, const uint8_t *key, bool sealing)
{
    (void)cipher, (void)sealing;
    struct hc256 *hc = state;
    memcpy(hc->key, key, sizeof(hc->key));
    return 0;
}

static int crypt256(void *state, const struct sb_flake *flake)
{
    struct hc256 *hc = state;
    uint32_t *p = hc->w + 512;
    uint32_t *q = p + 1024;
    expand(hc->w, 2560, hc->key, flake->nonce, sizeof(hc->key));
    for (unsigned turn = 0; turn < 4; turn++) {
        for (uint32_t j = 0; j < 1024; j++)
            (void)step256(turn % 2 ? q : p, turn % 2 ? p : q, j);
    }
    /* A flake is exactly P's next turn. */
    for (uint32_t j = 0; j < FLAKE_WORDS; j++)
        sb_xor_word(flake->out, flake->in, j, step256(p, q, j));
    return 0;
}

const struct sb_cipher_ops sb_hc128_ops = {
    .state_size = sizeof(struct hc128),
    .begin = begin128,
    .crypt = crypt128,
};

const struct sb_cipher_ops sb_hc256_ops = {
    .state_size = sizeof(struct hc256),
    .begin = begin256,
    .crypt = crypt256,
};
