/* Two blocks to a vector: VAES and VPCLMULQDQ, with AVX2. */
#include <immintrin.h>

#include "crypto/words.h"

#define KERNEL sb_gcm_vaes
enum {
    LANES = 2
};
typedef __m256i vec;

SB_INLINE vec splat(__m128i block)
{
    return _mm256_broadcastsi128_si256(block);
}

SB_INLINE vec first_lane(__m128i block)
{
    return _mm256_zextsi128_si256(block);
}

SB_INLINE __m128i sum_lanes(vec blocks)
{
    return _mm256_castsi256_si128(blocks) ^ _mm256_extracti128_si256(blocks, 1);
}

SB_INLINE vec round_of(vec blocks, const vec *key)
{
    __asm__ volatile("vaesenc %2, %1, %0" : "=x"(blocks) : "x"(blocks), "m"(*key));
    return blocks;
}

#include "crypto/kernels/gcm_lanes.h"
