/*
 * Poly1305 of one flake, with consecutive 16-byte blocks in the lanes. The including file defines:
 *
 *   vec, LANES        a vector of 64-bit words
 *   LIMBS, LIMB_BITS  how a number modulo 2^130 - 5 is cut up
 *   WRAP              2^(LIMBS * LIMB_BITS) modulo that prime
 *   load_blocks()     the low and high halves of LANES blocks; lane i gets block block_in_lane[i]
 *   struct sum        a sum of products, with room for STRIDE of them and one number
 *   sum_of(), add_product(), reduce()
 *   KERNEL            the name of the result
 *
 * A number is reduced only so far that each limb is under twice its nominal size.
 */
#pragma once

#include "crypto/kernels/kernels.h"
#include "crypto/words.h"

enum {
    STRIDE = 4, /* vectors of blocks between reductions */
    VECTOR_BYTES = 16 * LANES,
    TOP_BITS = 130 - (LIMBS - 1) * LIMB_BITS,
};

struct number {
    vec limbs[LIMBS];
};

SB_INLINE struct number split(vec low, vec high, uint64_t bit_128)
{
    struct number number;
    SB_UNROLLED_FOR (i, LIMBS) {
        size_t at = i * LIMB_BITS;
        vec bits = at < 64 ? low >> at % 64 : high >> at % 64;
        if (at < 64 && at + LIMB_BITS > 64)
            bits |= high << (64 - at) % 64;
        if (i < LIMBS - 1)
            number.limbs[i] = bits & ((UINT64_C(1) << LIMB_BITS) - 1);
        else
            number.limbs[i] = bits | bit_128 << (TOP_BITS - 2);
    }
    return number;
}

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

/* Adds the lanes, reduces fully, and adds the second half of the key. */
SB_INLINE void finish(uint8_t *tag, struct number h, const uint8_t *pad)
{
    uint64_t limbs[LIMBS] = {0};
    SB_UNROLLED_FOR (i, LIMBS) {
        SB_UNROLLED_FOR (lane, LANES)
            limbs[i] += h.limbs[i][lane];
    }
    limbs[0] += 5 * (limbs[LIMBS - 1] >> TOP_BITS);
    limbs[LIMBS - 1] &= (UINT64_C(1) << TOP_BITS) - 1;

    /* It is now under twice the prime, and has reached the prime if adding 5 makes 2^130. */
    uint64_t reached = 5;
    SB_UNROLLED_FOR (i, LIMBS)
        reached = (reached + limbs[i]) >> (i < LIMBS - 1 ? LIMB_BITS : TOP_BITS);
    limbs[0] += 5 * reached;

    __uint128_t total = (__uint128_t)sb_get_le64(pad + 8) << 64 | sb_get_le64(pad);
    SB_UNROLLED_FOR (i, LIMBS)
        total += (__uint128_t)limbs[i] << i * LIMB_BITS;
    sb_put_le64(tag, (uint64_t)total);
    sb_put_le64(tag + 8, (uint64_t)(total >> 64));
}

void KERNEL(uint8_t *tag, const uint8_t *key, const uint8_t *flake)
{
    const vec zero = {0};
    const struct number r = split(zero + (sb_get_le64(key) & 0x0FFFFFFC0FFFFFFF),
                                  zero + (sb_get_le64(key + 8) & 0x0FFFFFFC0FFFFFFC), 0);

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
