/*
 * Poly1305 of one flake in AVX2, which multiplies 32 bits by 32.
 *
 * A block is four 32-bit words, so the tag's polynomial is the sum of four, one in each word,
 * weighted by 1, 2^32, 2^64 and 2^96. Each gets a lane. The message then needs no cutting into
 * limbs, and a block costs 20 products where five limbs by five would cost 25.
 */
#include <immintrin.h>
#include <stdint.h>

enum {
    LANES = 4,
    LIMBS = 5,
    LIMB_BITS = 26,
    STRIDE = 16, /* blocks between reductions */
    BLOCK_BYTES = 16,
};
typedef uint64_t vec __attribute__((vector_size(8 * LANES)));

#include "crypto/kernels/poly1305_limbs.h"

static const vec lane_numbers = {0, 1, 2, 3};

/* Of the lanes' low halves. The intrinsic would load `b` apart, or in Clang multiply all 64 bits.
 */
SB_INLINE vec product(vec a, const vec *b)
{
    vec result;
    __asm__ volatile("vpmuludq %2, %1, %0" : "=x"(result) : "x"(a), "m"(*b));
    return result;
}

SB_INLINE vec add_product(vec sum, vec a, const vec *b)
{
    sum += product(a, b);
    /* Left free to reorder the sums, compilers make all the products first, and spill them. */
    __asm__ volatile("" : "+x"(sum));
    return sum;
}

/* Two chains of carries, side by side. They leave limbs 1 and 4 at most 2^15 too large. */
SB_INLINE struct number reduce(struct number a)
{
    static const size_t order[] = {0, 3, 1, 4, 2, 0, 3};
    SB_UNROLLED_FOR (step, sizeof(order) / sizeof(order[0])) {
        size_t i = order[step];
        vec carry = a.limbs[i] >> LIMB_BITS;
        a.limbs[i] &= (UINT64_C(1) << LIMB_BITS) - 1;
        a.limbs[(i + 1) % LIMBS] += i + 1 < LIMBS ? carry : carry * 5;
    }
    return a;
}

/* Not reduced: each limb is under 2^57. What overflows the top comes back below, times 5. */
SB_INLINE struct number times(struct number a, const struct number *b)
{
    struct number sum;
    SB_UNROLLED_FOR (i, LIMBS) {
        SB_UNROLLED_FOR (j, LIMBS) {
            vec limb = i + j < LIMBS ? a.limbs[i] : a.limbs[i] * 5;
            vec *total = &sum.limbs[(i + j) % LIMBS];
            *total = i ? add_product(*total, limb, &b->limbs[j]) : product(limb, &b->limbs[j]);
        }
    }
    return sum;
}

/* Copies one lane of `a` to all the lanes of `to`. */
SB_INLINE void spread(struct number *to, struct number a, size_t lane)
{
    const vec halves = (vec){0} + (2 * lane | (2 * lane + 1) << 32);
    SB_UNROLLED_FOR (i, LIMBS)
        to->limbs[i] = (vec)_mm256_permutevar8x32_epi32((__m256i)a.limbs[i], (__m256i)halves);
}

/* Sets every lane of powers[i] to r^(i + 1). Returns their sum, in the last lane alone. */
SB_INLINE struct number make_powers(struct number powers[STRIDE], const uint8_t *key)
{
    struct number run = clamped(key); /* r to r^4, after this loop */
    SB_UNROLLED_FOR (bit, 2) {
        spread(&powers[bit], run, bit);
        struct number higher = reduce(times(run, &powers[bit]));
        vec chosen = -(lane_numbers >> bit & 1);
        SB_UNROLLED_FOR (i, LIMBS)
            run.limbs[i] = (higher.limbs[i] & chosen) | (run.limbs[i] & ~chosen);
    }

    struct number sum = {0};
    for (size_t first = 0;; first += LANES) {
        SB_UNROLLED_FOR (lane, LANES)
            spread(&powers[first + lane], run, lane);
        SB_UNROLLED_FOR (i, LIMBS)
            sum.limbs[i] += run.limbs[i];
        if (first + LANES == STRIDE)
            break;
        run = reduce(times(run, &powers[LANES - 1]));
    }
    SB_UNROLLED_FOR (i, LIMBS) {
        vec limb = sum.limbs[i];
        limb += (vec)_mm256_permute4x64_epi64((__m256i)limb, _MM_SHUFFLE(1, 0, 3, 2));
        limb += (vec)_mm256_permute4x64_epi64((__m256i)limb, _MM_SHUFFLE(2, 3, 0, 1));
        sum.limbs[i] = limb & (vec){0, 0, 0, UINT64_MAX};
    }
    return sum;
}

void sb_poly1305_avx2(uint8_t *tag, const uint8_t *key, const uint8_t *flake)
{
    struct number powers[STRIDE];
    /* A block's 129th bit is the 33rd of its last word. This is what a stride of those adds. */
    struct number top_bits = make_powers(powers, key);
    SB_UNROLLED_FOR (i, LIMBS)
        top_bits.limbs[i] <<= 32;

    /* The top bits and the stride's products each add under 2^62 + 2^52, so no limb overflows. */
    struct number h = {0};
    for (size_t at = 0; at < SB_FLAKE_BYTES; at += (size_t)STRIDE * BLOCK_BYTES) {
        h = times(h, &powers[STRIDE - 1]);
        SB_UNROLLED_FOR (block, STRIDE) {
            __m128i words = _mm_loadu_si128((const void *)(flake + at + block * BLOCK_BYTES));
            SB_UNROLLED_FOR (i, LIMBS)
                h.limbs[i] = add_product(h.limbs[i], (vec)_mm256_cvtepu32_epi64(words),
                                         &powers[STRIDE - 1 - block].limbs[i]);
        }
        SB_UNROLLED_FOR (i, LIMBS)
            h.limbs[i] += top_bits.limbs[i];
        h = reduce(h);
    }

    /* 2^(32 i) is 2^(6 i) in limb i. The block of lengths joins the first lane. */
    static const struct number weights = {{{1}, {0, 1 << 6}, {0, 0, 1 << 12}, {0, 0, 0, 1 << 18}}};
    const struct number lengths = split((vec){0}, (vec){SB_FLAKE_BYTES}, 1);
    h = times(h, &weights);
    SB_UNROLLED_FOR (i, LIMBS)
        h.limbs[i] += lengths.limbs[i] & (vec){UINT64_MAX};
    finish(tag, reduce(times(reduce(h), &powers[0])), key + 16);
}
