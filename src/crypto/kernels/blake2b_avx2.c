/* BLAKE2b's compression function (RFC 7693) for a short block, with a row in each vector. */
#include <immintrin.h>

#include "crypto/kernels/kernels.h"
#include "crypto/words.h"

enum {
    LANES = 4,
    ROUNDS = 12,
};
typedef uint64_t vec __attribute__((vector_size(8 * LANES)));

static const uint8_t sigma[10][16] = {
    {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15},
    {14, 10, 4, 8, 9, 15, 13, 6, 1, 12, 0, 2, 11, 7, 5, 3},
    {11, 8, 12, 0, 5, 2, 15, 13, 10, 14, 3, 6, 7, 1, 9, 4},
    {7, 9, 3, 1, 13, 12, 11, 14, 2, 6, 5, 10, 4, 0, 15, 8},
    {9, 0, 5, 7, 2, 4, 10, 15, 14, 1, 11, 12, 6, 8, 3, 13},
    {2, 12, 6, 10, 0, 11, 8, 3, 4, 13, 7, 5, 15, 14, 1, 9},
    {12, 5, 1, 15, 14, 13, 4, 10, 0, 7, 6, 3, 9, 2, 8, 11},
    {13, 11, 7, 14, 12, 1, 3, 9, 5, 0, 15, 4, 8, 6, 2, 10},
    {6, 15, 14, 9, 11, 3, 0, 8, 12, 2, 13, 7, 1, 4, 10, 5},
    {10, 2, 8, 4, 7, 6, 1, 5, 15, 11, 9, 14, 3, 12, 13, 0},
};

static const vec iv[2] = {
    {0x6A09E667F3BCC908, 0xBB67AE8584CAA73B, 0x3C6EF372FE94F82B, 0xA54FF53A5F1D36F1},
    {0x510E527FADE682D1, 0x9B05688C2B3E6C1F, 0x1F83D9ABFB41BD6B, 0x5BE0CD19137E2179},
};

SB_INLINE vec load(const void *bytes)
{
    return (vec)_mm256_loadu_si256(bytes);
}

/* A rotation by whole bytes is a shuffle. */
SB_INLINE vec rotr(vec words, int bits)
{
    if (bits % 8)
        return words >> bits | words << (64 - bits);
    const vec low = {0x0706050403020100, 0x0F0E0D0C0B0A0908, 0x0706050403020100,
                     0x0F0E0D0C0B0A0908};
    return (vec)_mm256_shuffle_epi8((__m256i)words, (__m256i)(low >> bits | low << (64 - bits)));
}

/* Each word of the block stands between zeros, so one load puts it in any lane. */
struct spaced {
    uint64_t words[(SB_SHORT_WORDS + 1) * LANES];
};

/* G, in all four columns. `order` is half a row of sigma. */
SB_INLINE void mix(vec v[4], const struct spaced *block, const uint8_t *order)
{
    SB_UNROLLED_FOR (half, 2) {
        SB_UNROLLED_FOR (lane, LANES) {
            size_t word = order[2 * lane + half];
            if (word < SB_SHORT_WORDS)
                v[0] += load(&block->words[(word + 1) * LANES - lane]);
        }
        v[0] += v[1], v[3] = rotr(v[3] ^ v[0], half ? 16 : 32);
        v[2] += v[3], v[1] = rotr(v[1] ^ v[2], half ? 63 : 24);
    }
}

#define TURNED(row, by) ((vec)_mm256_permute4x64_epi64((__m256i)(row), 0xE4E4 >> 2 * (by)&0xFF))

SB_INLINE void one_round(vec v[4], const struct spaced *block, const uint8_t *order)
{
    mix(v, block, order);
    v[1] = TURNED(v[1], 1), v[2] = TURNED(v[2], 2), v[3] = TURNED(v[3], 3);
    mix(v, block, order + 8);
    v[1] = TURNED(v[1], 3), v[2] = TURNED(v[2], 2), v[3] = TURNED(v[3], 1);
}

/* `hashed` counts the bytes up to the end of this block's own. */
static void compress(vec h[2], const uint8_t *bytes, uint64_t hashed, bool last)
{
    struct spaced block;
    SB_UNROLLED_FOR (i, SB_SHORT_WORDS + 1) {
        const vec word = {i > 0 ? sb_get_le64(bytes + 8 * (i - 1)) : 0};
        memcpy(&block.words[i * LANES], &word, sizeof(word));
    }
    __asm__("" : "+m"(block)); /* or compilers would piece each vector together */

    vec v[4] = {h[0], h[1], iv[0], iv[1] ^ (vec){hashed, 0, -(uint64_t)last, 0}};
    SB_UNROLLED_FOR (round, ROUNDS)
        one_round(v, &block, sigma[round % 10]);
    h[0] ^= v[0] ^ v[2];
    h[1] ^= v[1] ^ v[3];
}

static void absorb_key(uint8_t *state, const uint8_t *key)
{
    /* The parameters: the lengths of the result and of the key, and no tree. */
    vec h[2] = {iv[0] ^ (vec){SB_KEY_BYTES | SB_KEY_BYTES << 8 | 0x01010000}, iv[1]};
    uint8_t block[SB_SHORT_BYTES] = {0};
    memcpy(block, key, SB_KEY_BYTES);
    compress(h, block, SB_BLAKE2B_BLOCK_BYTES, false);
    memcpy(state, h, sizeof(h));
}

static void finish(uint8_t *out, const uint8_t *state, const uint8_t *message, size_t length)
{
    vec h[2] = {load(state), load(state + sizeof(vec))};
    compress(h, message, SB_BLAKE2B_BLOCK_BYTES + length, true);
    memcpy(out, h, SB_KEY_BYTES);
}

const struct sb_blake2b_kernel sb_blake2b_avx2 = {absorb_key, finish};
