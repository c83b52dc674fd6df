/* Eight lanes of AVX2. */
#include <immintrin.h>

#include "crypto/words.h"

#define KERNEL sb_chacha_avx2
enum {
    LANES = 8,
    GROUPS = 2
};
typedef uint32_t vec __attribute__((vector_size(4 * LANES)));

/* AVX2 has no rotation, but one by whole bytes is a shuffle. */
SB_INLINE vec rotl(vec words, int bits)
{
    if (bits % 8)
        return SB_ROTL(words, bits);
    const vec in_order = {0x03020100, 0x07060504, 0x0B0A0908, 0x0F0E0D0C,
                          0x03020100, 0x07060504, 0x0B0A0908, 0x0F0E0D0C};
    return (vec)_mm256_shuffle_epi8((__m256i)words, (__m256i)SB_ROTL(in_order, bits));
}

SB_INLINE unsigned lanes_set(vec words)
{
    return (unsigned)_mm256_movemask_ps((__m256)words);
}

/* Words within each 128-bit half, and then the halves. */
SB_INLINE void transpose(vec x[LANES])
{
    __m256i a[LANES];
    __m256i b[LANES];
    SB_UNROLLED_FOR (i, 4) {
        a[2 * i] = _mm256_unpacklo_epi32((__m256i)x[2 * i], (__m256i)x[2 * i + 1]);
        a[2 * i + 1] = _mm256_unpackhi_epi32((__m256i)x[2 * i], (__m256i)x[2 * i + 1]);
    }
    SB_UNROLLED_FOR (i, 4) {
        size_t from = i / 2 * 4 + i % 2;
        b[2 * i] = _mm256_unpacklo_epi64(a[from], a[from + 2]);
        b[2 * i + 1] = _mm256_unpackhi_epi64(a[from], a[from + 2]);
    }
    SB_UNROLLED_FOR (i, 4) {
        x[i] = (vec)_mm256_permute2x128_si256(b[i], b[i + 4], 0x20);
        x[i + 4] = (vec)_mm256_permute2x128_si256(b[i], b[i + 4], 0x31);
    }
}

#include "crypto/kernels/chacha_lanes.h"
