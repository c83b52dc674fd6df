/*
 * Numbers modulo 2^130 - 5, one in each lane. The including file defines:
 *
 *   vec, LANES        a vector of 64-bit words
 *   LIMBS, LIMB_BITS  how a number is cut up
 *
 * A number is reduced only so far that each limb is under twice its nominal size.
 */
#pragma once

#include "crypto/kernels/kernels.h"
#include "crypto/words.h"

enum {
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

SB_INLINE struct number clamped(const uint8_t *key)
{
    const vec zero = {0};
    return split(zero + (sb_get_le64(key) & 0x0FFFFFFC0FFFFFFF),
                 zero + (sb_get_le64(key + 8) & 0x0FFFFFFC0FFFFFFC), 0);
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
