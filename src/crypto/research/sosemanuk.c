/* Sosemanuk (Berbain and others): a shift register and two words, set up by 24 rounds of Serpent.
 */
#include <pthread.h>

#include "crypto/ops.h"

enum {
    ROUNDS = 24,
    REGISTER_WORDS = 10,
    FLAKE_WORDS = SB_FLAKE_BYTES / 4
};

struct sosemanuk {
    uint32_t round_keys[ROUNDS + 1][4];
    uint32_t s[REGISTER_WORDS + FLAKE_WORDS]; /* all that passes through the shift register */
    uint32_t r1, r2;
};

/* Serpent's S-boxes: hexadecimal digit n, from the right, is the image of n. */
static const uint64_t sboxes[8] = {
    0xC90724DEB56A1F83, 0x43D68EB1A50972CF, 0x25B04E1DFAC39768, 0xE57A421D369C8BF0,
    0xD7E9A4526B0C38F1, 0x176D8E30C9A4B25F, 0x0A3DF19EB6485C27, 0x6539AC47B28E0FD1,
};

/*
 * Applies an S-box to 32 columns of four bits. The Moebius transform turns its table into a
 * polynomial; for a constant `box` the compiler does that, and leaves only ANDs and XORs.
 */
SB_INLINE void substitute(uint32_t x[static 4], size_t box)
{
    uint64_t terms = sboxes[box];
    terms ^= (terms & 0x0F0F0F0F0F0F0F0F) << 4;
    terms ^= (terms & 0x00FF00FF00FF00FF) << 8;
    terms ^= (terms & 0x0000FFFF0000FFFF) << 16;
    terms ^= terms << 32;

    uint32_t y[4] = {0};
    SB_UNROLLED_FOR (term, 16) {
        uint32_t product = UINT32_MAX;
        SB_UNROLLED_FOR (bit, 4)
            product &= term >> bit & 1 ? x[bit] : UINT32_MAX;
        SB_UNROLLED_FOR (bit, 4)
            y[bit] ^= product & -(uint32_t)(terms >> (4 * term + bit) & 1);
    }
    SB_UNROLLED_FOR (bit, 4)
        x[bit] = y[bit];
}

static void substitute_any(uint32_t x[static 4], unsigned box)
{
    SB_UNROLLED_FOR (constant, 8) {
        if (constant == box)
            substitute(x, constant);
    }
}

static void serpent_round(uint32_t x[static 4], const uint32_t key[static 4], unsigned round)
{
    for (unsigned i = 0; i < 4; i++)
        x[i] ^= key[i];
    substitute_any(x, round % 8);
    x[0] = SB_ROTL(x[0], 13);
    x[2] = SB_ROTL(x[2], 3);
    x[1] = SB_ROTL(x[1] ^ x[0] ^ x[2], 1);
    x[3] = SB_ROTL(x[3] ^ x[2] ^ x[0] << 3, 7);
    x[0] = SB_ROTL(x[0] ^ x[1] ^ x[3], 5);
    x[2] = SB_ROTL(x[2] ^ x[3] ^ x[1] << 7, 22);
}

/* What the byte that leaves a word adds to it, when the word is multiplied or divided by alpha. */
static uint32_t times_alpha[256], over_alpha[256];

/* In GF(2^8), where beta is a root of x^8 + x^7 + x^5 + x^3 + 1. */
static uint32_t times_beta(uint32_t byte, unsigned power)
{
    while (power--)
        byte = byte << 1 ^ (byte >> 7) * 0x1A9;
    return byte;
}

static void make_tables(void)
{
    static const unsigned times[4] = {239, 48, 245, 23};
    static const unsigned over[4] = {64, 6, 39, 16};
    for (uint32_t byte = 0; byte < 256; byte++) {
        for (unsigned i = 0; i < 4; i++) {
            times_alpha[byte] |= times_beta(byte, times[i]) << 8 * i;
            over_alpha[byte] |= times_beta(byte, over[i]) << 8 * i;
        }
    }
}

static int begin(void *state, const struct sb_cipher *cipher, const uint8_t *key, bool sealing)
{
    (void)cipher, (void)sealing;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_tables);

    struct sosemanuk *sosemanuk = state;
    uint32_t w[8];
    for (size_t i = 0; i < 8; i++)
        w[i] = sb_get_le32(key + 4 * i);
    for (uint32_t i = 0; i < 4 * (ROUNDS + 1); i++) {
        uint32_t sum = w[i % 8] ^ w[(i + 3) % 8] ^ w[(i + 5) % 8] ^ w[(i + 7) % 8] ^ 0x9E3779B9 ^ i;
        w[i % 8] = SB_ROTL(sum, 11);
        sosemanuk->round_keys[i / 4][i % 4] = w[i % 8];
    }
    for (unsigned round = 0; round <= ROUNDS; round++)
        substitute_any(sosemanuk->round_keys[round], (ROUNDS + 3 - round) % 8);
    sb_wipe(w, sizeof(w));
    return 0;
}

static void inject(struct sosemanuk *sosemanuk, const uint8_t *iv)
{
    uint32_t *s = sosemanuk->s;
    uint32_t x[4];
    for (size_t i = 0; i < 4; i++)
        x[i] = sb_get_le32(iv + 4 * i);
    for (unsigned round = 0; round < ROUNDS; round++) {
        serpent_round(x, sosemanuk->round_keys[round], round);
        if (round + 1 == 12)
            s[9] = x[0], s[8] = x[1], s[7] = x[2], s[6] = x[3];
        if (round + 1 == 18)
            sosemanuk->r1 = x[0], s[4] = x[1], sosemanuk->r2 = x[2], s[5] = x[3];
    }
    for (size_t i = 0; i < 4; i++)
        s[3 - i] = x[i] ^ sosemanuk->round_keys[ROUNDS][i];
    sb_wipe(x, sizeof(x));
}

static int crypt_flake(void *state, const struct sb_flake *flake)
{
    struct sosemanuk *sosemanuk = state;
    inject(sosemanuk, flake->nonce);
    uint32_t r1 = sosemanuk->r1;
    uint32_t r2 = sosemanuk->r2;
    for (size_t t = 0; t < FLAKE_WORDS; t += 4) {
        uint32_t f[4];
        SB_UNROLLED_FOR (i, 4) {
            uint32_t *s = sosemanuk->s + t + i;
            uint32_t product = r1 * 0x54655307;
            r1 = r2 + (s[1] ^ (s[8] & -(r1 & 1)));
            r2 = SB_ROTL(product, 7);
            f[i] = (s[9] + r1) ^ r2;
            s[10] = s[9] ^ s[3] >> 8 ^ over_alpha[s[3] & 255] ^ s[0] << 8 ^ times_alpha[s[0] >> 24];
        }
        substitute(f, 2);
        SB_UNROLLED_FOR (i, 4)
            sb_xor_word(flake->out, flake->in, t + i, f[i] ^ sosemanuk->s[t + i]);
    }
    return 0;
}

const struct sb_cipher_ops sb_sosemanuk_ops = {
    .state_size = sizeof(struct sosemanuk),
    .begin = begin,
    .crypt = crypt_flake,
};
