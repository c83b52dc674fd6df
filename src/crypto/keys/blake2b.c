/* RFC 7693. */
#include "crypto/keys/blake2b.h"

#include "crypto/words.h"

static const uint64_t iv[8] = {
    0x6A09E667F3BCC908, 0xBB67AE8584CAA73B, 0x3C6EF372FE94F82B, 0xA54FF53A5F1D36F1,
    0x510E527FADE682D1, 0x9B05688C2B3E6C1F, 0x1F83D9ABFB41BD6B, 0x5BE0CD19137E2179,
};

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

SB_INLINE uint64_t rotr(uint64_t word, unsigned bits)
{
    return word >> bits | word << (64 - bits);
}

/* Column `i`, or with a `slant` of 1, diagonal `i`. */
SB_INLINE void mix(uint64_t *v, size_t i, size_t slant, uint64_t x, uint64_t y)
{
    size_t b = 4 + (i + slant) % 4;
    size_t c = 8 + (i + 2 * slant) % 4;
    size_t d = 12 + (i + 3 * slant) % 4;
    v[i] += x + v[b], v[d] = rotr(v[d] ^ v[i], 32);
    v[c] += v[d], v[b] = rotr(v[b] ^ v[c], 24);
    v[i] += y + v[b], v[d] = rotr(v[d] ^ v[i], 16);
    v[c] += v[d], v[b] = rotr(v[b] ^ v[c], 63);
}

static __attribute__((noinline)) void compress(uint64_t h[static 8], const uint8_t *block,
                                               uint64_t total, bool last)
{
    uint64_t v[16];
    SB_UNROLLED_FOR (i, 8) {
        v[i] = h[i];
        v[8 + i] = iv[i];
    }
    v[12] ^= total;
    v[14] ^= last ? UINT64_MAX : 0;
    SB_UNROLLED_FOR (round, 12) {
        const uint8_t *order = sigma[round % 10];
        SB_UNROLLED_FOR (i, 8)
            mix(v, i % 4, i / 4, sb_get_le64(block + 8 * order[2 * i]),
                sb_get_le64(block + 8 * order[2 * i + 1]));
    }
    SB_UNROLLED_FOR (i, 8)
        h[i] ^= v[i] ^ v[8 + i];
}

void sb_blake2b_short(uint8_t out[static SB_HASH_BYTES], const uint8_t key[static SB_KEY_BYTES],
                      const uint8_t block[static SB_BLAKE2B_BLOCK], size_t length)
{
    uint8_t key_block[SB_BLAKE2B_BLOCK] = {0};
    memcpy(key_block, key, SB_KEY_BYTES);
    uint64_t h[8];
    memcpy(h, iv, sizeof(h));
    h[0] ^= 0x01010000 | SB_KEY_BYTES << 8 | SB_HASH_BYTES; /* depth and fan-out are 1 */

    compress(h, key_block, SB_BLAKE2B_BLOCK, false);
    compress(h, block, SB_BLAKE2B_BLOCK + length, true);
    for (size_t i = 0; i < SB_HASH_BYTES / 8; i++)
        sb_put_le64(out + 8 * i, h[i]);
    sb_wipe(key_block, sizeof(key_block));
    sb_wipe(h, sizeof(h));
    sb_wipe_stack(512);
}
