/* Arithmetic that the ciphers share. */
#pragma once

#include "base/bytes.h"

/* A small array stays in registers only if every index into it is known to the compiler. */
#define SB_INLINE static inline __attribute__((always_inline))
#define SB_UNROLLED_FOR(i, count) _Pragma("GCC unroll 16") for (size_t i = 0; (i) < (count); (i)++)

/* Of 32-bit words, and of vectors of them. */
#define SB_ROTL(word, bits) ((word) << (bits) | (word) >> (32 - (bits)))
#define SB_ROTR(word, bits) SB_ROTL(word, 32 - (bits))

/* Freestyle's mixing function, on words or vectors. It changes `a` and `b`. */
#define SB_FREESTYLE_MIX(a, b, w, x, y, z)                                                         \
    do {                                                                                           \
        (a) += (w), (b) = SB_ROTL((b) ^ (a), 16);                                                  \
        (b) += (x), (a) = SB_ROTL((a) ^ (b), 12);                                                  \
        (a) += (y), (b) = SB_ROTL((b) ^ (a), 8);                                                   \
        (b) += (z), (a) = SB_ROTL((a) ^ (b), 7);                                                   \
    } while (0)

/* XORs four bytes of keystream into word `i` of a flake. */
static inline void sb_xor_word(uint8_t *out, const uint8_t *in, size_t i, uint32_t keystream)
{
    sb_put_le32(out + 4 * i, sb_get_le32(in + 4 * i) ^ keystream);
}
