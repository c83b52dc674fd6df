/* Four lanes of whatever the compiler has: SSE2, NEON, or plain words. */
#include "crypto/words.h"

#ifndef KERNEL
#define KERNEL sb_chacha_portable
#endif
enum {
    LANES = 4,
    GROUPS = 1
};
typedef uint32_t vec __attribute__((vector_size(4 * LANES)));
typedef uint16_t halves __attribute__((vector_size(4 * LANES)));

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (__typeof__(a)){__VA_ARGS__})
#endif

SB_INLINE vec rotl(vec words, int bits)
{
    if (bits == 16)
        return (vec)SHUFFLE((halves)words, (halves)words, 1, 0, 3, 2, 5, 4, 7, 6);
    return SB_ROTL(words, bits);
}

SB_INLINE unsigned lanes_set(vec words)
{
    words >>= 31;
    return words[0] | words[1] << 1 | words[2] << 2 | words[3] << 3;
}

SB_INLINE void transpose(vec x[LANES])
{
    SB_UNROLLED_FOR (pass, 2) {
        const vec old[LANES] = {x[0], x[1], x[2], x[3]};
        SB_UNROLLED_FOR (i, 2) {
            x[2 * i] = SHUFFLE(old[i], old[i + 2], 0, 4, 1, 5);
            x[2 * i + 1] = SHUFFLE(old[i], old[i + 2], 2, 6, 3, 7);
        }
    }
}

#include "crypto/kernels/chacha_lanes.h"
