/* Sixteen lanes of AVX-512F. Two groups fill its 32 registers exactly. */
#include <immintrin.h>

#include "crypto/words.h"

#define KERNEL sb_chacha_avx512
enum {
    LANES = 16,
    GROUPS = 2
};
typedef uint32_t vec __attribute__((vector_size(4 * LANES)));

SB_INLINE vec rotl(vec words, int bits)
{
    return SB_ROTL(words, bits);
}

SB_INLINE unsigned lanes_set(vec words)
{
    return _mm512_cmplt_epi32_mask((__m512i)words, _mm512_setzero_si512());
}

/* Words within each 128-bit quarter, and then the quarters. */
SB_INLINE void transpose(vec x[LANES])
{
    __m512i a[LANES];
    __m512i b[LANES];
    SB_UNROLLED_FOR (i, 8) {
        a[2 * i] = _mm512_unpacklo_epi32((__m512i)x[2 * i], (__m512i)x[2 * i + 1]);
        a[2 * i + 1] = _mm512_unpackhi_epi32((__m512i)x[2 * i], (__m512i)x[2 * i + 1]);
    }
    SB_UNROLLED_FOR (i, 8) {
        size_t from = i / 2 * 4 + i % 2;
        b[2 * i] = _mm512_unpacklo_epi64(a[from], a[from + 2]);
        b[2 * i + 1] = _mm512_unpackhi_epi64(a[from], a[from + 2]);
    }
    SB_UNROLLED_FOR (i, 4) {
        __m512i even0 = _mm512_shuffle_i32x4(b[i], b[i + 4], 0x88);
        __m512i odd0 = _mm512_shuffle_i32x4(b[i], b[i + 4], 0xDD);
        __m512i even1 = _mm512_shuffle_i32x4(b[i + 8], b[i + 12], 0x88);
        __m512i odd1 = _mm512_shuffle_i32x4(b[i + 8], b[i + 12], 0xDD);
        x[i] = (vec)_mm512_shuffle_i32x4(even0, even1, 0x88);
        x[i + 4] = (vec)_mm512_shuffle_i32x4(odd0, odd1, 0x88);
        x[i + 8] = (vec)_mm512_shuffle_i32x4(even0, even1, 0xDD);
        x[i + 12] = (vec)_mm512_shuffle_i32x4(odd0, odd1, 0xDD);
    }
}

#include "crypto/kernels/chacha_lanes.h"
