/* One block to a vector: AES-NI and PCLMULQDQ, in AVX's encoding. */
#include <immintrin.h>

#include "crypto/words.h"

#define KERNEL sb_gcm_aesni
enum {
    LANES = 1
};
typedef __m128i vec;

SB_INLINE vec splat(__m128i block)
{
    return block;
}

SB_INLINE vec first_lane(__m128i block)
{
    return block;
}

SB_INLINE __m128i sum_lanes(vec blocks)
{
    return blocks;
}

/* The intrinsic would load each round key apart, or keep them all on the stack. */
SB_INLINE vec round_of(vec blocks, const vec *key)
{
    __asm__ volatile("vaesenc %2, %1, %0" : "=x"(blocks) : "x"(blocks), "m"(*key));
    return blocks;
}

#include "crypto/kernels/gcm_lanes.h"
