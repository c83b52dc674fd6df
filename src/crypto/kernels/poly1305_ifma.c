/* Eight lanes of AVX-512 IFMA, which multiplies 52 bits by 52: limbs of 44, 44 and 42 bits. */
#include <immintrin.h>

#include "crypto/words.h"

enum {
    LANES = 8,
    LIMBS = 3,
    LIMB_BITS = 44,
    WRAP = 20 /* 2^(LIMBS * LIMB_BITS), modulo the prime */
};
typedef uint64_t vec __attribute__((vector_size(8 * LANES)));

#include "crypto/kernels/poly1305_limbs.h"

/* Consecutive blocks go to the lanes, in this order. */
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

enum {
    STRIDE = 4, /* vectors of blocks between reductions */
    VECTOR_BYTES = 16 * LANES,
};

SB_INLINE struct number message(const uint8_t *blocks)
{
    vec low;
    vec high;
    load_blocks(&low, &high, blocks);
    return split(low, high, 1);
}

/* Schoolbook multiplication. What overflows the top limb comes back at the bottom, times WRAP. */
SB_INLINE void multiply_add(struct sum *sum, struct number a, struct number b)
{
    SB_UNROLLED_FOR (i, LIMBS) {
        SB_UNROLLED_FOR (j, LIMBS)
            add_product(sum, (i + j) % LIMBS, a.limbs[i],
                        i + j < LIMBS ? b.limbs[j] : b.limbs[j] * WRAP);
    }
}

SB_INLINE struct number multiply(struct number a, struct number b)
{
    struct number product = {0};
    struct sum sum = sum_of(product.limbs);
    multiply_add(&sum, a, b);
    reduce(product.limbs, &sum);
    return product;
}

/* Multiplies the chosen lanes. */
SB_INLINE struct number multiply_where(vec chosen, struct number a, struct number b)
{
    SB_UNROLLED_FOR (i, LIMBS)
        b.limbs[i] = (b.limbs[i] & chosen) | (~chosen & (uint64_t)(i == 0));
    return multiply(a, b);
}

void sb_poly1305_ifma(uint8_t *tag, const uint8_t *key, const uint8_t *flake)
{
    const vec zero = {0};
    const struct number r = clamped(key);

    /* A lane's last block is followed by those of the later lanes, and then by the lengths. */
    const vec later = LANES - 1 - block_in_lane;
    struct number power = multiply(r, r);
    struct number weights = multiply_where(-(later & 1), power, r);
    SB_UNROLLED_FOR (bit, (size_t)__builtin_ctz(LANES) - 1) {
        weights = multiply_where(-(later >> (bit + 1) & 1), weights, power);
        power = multiply(power, power);
    }

    /* strides[i] is r to the power of the blocks in i + 1 vectors. */
    struct number strides[STRIDE] = {power};
    SB_UNROLLED_FOR (i, STRIDE - 1)
        strides[i + 1] = multiply(strides[i / 2], strides[(i + 1) / 2]);

    struct number h = {0};
    for (size_t at = 0; at < SB_FLAKE_BYTES; at += (size_t)STRIDE * VECTOR_BYTES) {
        const uint8_t *last = flake + at + (size_t)(STRIDE - 1) * VECTOR_BYTES;
        struct sum sum = sum_of(message(last).limbs);
        SB_UNROLLED_FOR (i, STRIDE - 1)
            multiply_add(&sum, message(last - (i + 1) * VECTOR_BYTES), strides[i]);
        multiply_add(&sum, h, strides[STRIDE - 1]);
        reduce(h.limbs, &sum);
    }

    struct number lengths = split(zero, zero + SB_FLAKE_BYTES, 1);
    SB_UNROLLED_FOR (i, LIMBS)
        lengths.limbs[i] &= (vec){UINT64_MAX};
    struct sum sum = sum_of(multiply(lengths, r).limbs);
    multiply_add(&sum, h, weights);
    reduce(h.limbs, &sum);
    finish(tag, h, key + 16);
}
