/* Eight lanes of AVX-512 IFMA, which multiplies 52 bits by 52: limbs of 44, 44 and 42 bits. */
#include <immintrin.h>

#include "crypto/words.h"

#define KERNEL sb_poly1305_ifma
enum {
    LANES = 8,
    LIMBS = 3,
    LIMB_BITS = 44,
    WRAP = 20
};
typedef uint64_t vec __attribute__((vector_size(8 * LANES)));

static const vec block_in_lane = {0, 4, 1, 5, 2, 6, 3, 7};

SB_INLINE void load_blocks(vec *low, vec *high, const uint8_t *blocks)
{
    __m512i first = _mm512_loadu_si512(blocks);
    __m512i second = _mm512_loadu_si512(blocks + sizeof(vec));
    *low = (vec)_mm512_unpacklo_epi64(first, second);
    *high = (vec)_mm512_unpackhi_epi64(first, second);
}

/*
 * Each limb is low + high * 2^52. It sums twelve products under 2^45 * 20 * 2^45, so low is under
 * 2^56 and high under 2^46.
 */
struct sum {
    vec low[LIMBS], high[LIMBS];
};

SB_INLINE struct sum sum_of(const vec *limbs)
{
    return (struct sum){.low = {limbs[0], limbs[1], limbs[2]}};
}

SB_INLINE void add_product(struct sum *sum, size_t limb, vec a, vec b)
{
    sum->low[limb] = (vec)_mm512_madd52lo_epu64((__m512i)sum->low[limb], (__m512i)a, (__m512i)b);
    sum->high[limb] = (vec)_mm512_madd52hi_epu64((__m512i)sum->high[limb], (__m512i)a, (__m512i)b);
}

/* All three carries go at once. Each is under 2^16, which the next product has room for. */
SB_INLINE void reduce(vec *limbs, const struct sum *sum)
{
    const uint64_t mask = (UINT64_C(1) << 44) - 1;
    vec t0 = sum->low[0] + (sum->high[2] << 10) + (sum->high[2] << 12);
    vec t1 = sum->low[1] + (sum->high[0] << 8);
    vec t2 = sum->low[2] + (sum->high[1] << 8);
    limbs[0] = (t0 & mask) + (t2 >> 42) * 5;
    limbs[1] = (t1 & mask) + (t0 >> 44);
    limbs[2] = (t2 & mask >> 2) + (t1 >> 44);
}

#include "crypto/kernels/poly1305_lanes.h"
