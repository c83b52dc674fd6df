/* Four lanes of AVX2, which multiplies 32 bits by 32: five limbs of 26 bits. */
#include <immintrin.h>

#include "crypto/words.h"

#define KERNEL sb_poly1305_avx2
enum {
    LANES = 4,
    LIMBS = 5,
    LIMB_BITS = 26,
    WRAP = 5
};
typedef uint64_t vec __attribute__((vector_size(8 * LANES)));

static const vec block_in_lane = {0, 2, 1, 3};

SB_INLINE void load_blocks(vec *low, vec *high, const uint8_t *blocks)
{
    __m256i first = _mm256_loadu_si256((const void *)blocks);
    __m256i second = _mm256_loadu_si256((const void *)(blocks + sizeof(vec)));
    *low = (vec)_mm256_unpacklo_epi64(first, second);
    *high = (vec)_mm256_unpackhi_epi64(first, second);
}

/* Each limb sums twenty products under 2^27 * 5 * 2^27, so it is under 2^61. */
struct sum {
    vec limbs[LIMBS];
};

SB_INLINE struct sum sum_of(const vec *limbs)
{
    return (struct sum){{limbs[0], limbs[1], limbs[2], limbs[3], limbs[4]}};
}

SB_INLINE void add_product(struct sum *sum, size_t limb, vec a, vec b)
{
    /* Clang turns the intrinsic into a full 64-bit product once an operand is hoisted. */
    vec total;
    __asm__("vpmuludq %2, %1, %0" : "=x"(total) : "x"(a), "x"(b));
    total += sum->limbs[limb];
    /* Left free to reorder the sums, compilers make all the products first, and spill them. */
    __asm__("" : "+x"(total));
    sum->limbs[limb] = total;
}

/* Two chains of carries, side by side. They leave limbs 1 and 4 at most 2^12 too large. */
SB_INLINE void reduce(vec *limbs, const struct sum *sum)
{
    static const size_t order[] = {0, 3, 1, 4, 2, 0, 3};
    SB_UNROLLED_FOR (i, LIMBS)
        limbs[i] = sum->limbs[i];
    SB_UNROLLED_FOR (step, sizeof(order) / sizeof(order[0])) {
        size_t i = order[step];
        vec carry = limbs[i] >> LIMB_BITS;
        limbs[i] &= (UINT64_C(1) << LIMB_BITS) - 1;
        limbs[(i + 1) % LIMBS] += i + 1 < LIMBS ? carry : carry * WRAP;
    }
}

#include "crypto/kernels/poly1305_lanes.h"
