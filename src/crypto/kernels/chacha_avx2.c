/* Eight lanes of AVX2. */
#include <immintrin.h>

#include "crypto/kernels/kernels.h"
#include "crypto/words.h"

#define KERNEL sb_chacha_avx2
#define XOR_FLAKE cramped_flake
enum {
    LANES = 8,
    GROUPS = 1
};
typedef uint32_t vec __attribute__((vector_size(4 * LANES)));

/* AVX2 has no rotation, but one by whole bytes is a shuffle. */
SB_INLINE vec rotl(vec words, int bits)
{
    if (bits % 8)
        return SB_ROTL(words, bits);
    static const vec orders[] = {{0x02010003, 0x06050407, 0x0A09080B, 0x0E0D0C0F, 0x02010003,
                                  0x06050407, 0x0A09080B, 0x0E0D0C0F},
                                 {0x01000302, 0x05040706, 0x09080B0A, 0x0D0C0F0E, 0x01000302,
                                  0x05040706, 0x09080B0A, 0x0D0C0F0E}};
    /* The intrinsic would tie up a register for each order. */
    __asm__("vpshufb %1, %0, %0" : "+x"(words) : "m"(orders[bits / 16]));
    return words;
}

SB_INLINE unsigned lanes_set(vec words)
{
    return (unsigned)_mm256_movemask_ps((__m256)words);
}

/* Words within each 128-bit half, and then the halves. */
SB_INLINE void transpose(vec x[LANES])
{
    __m256i a[LANES];
    __m256i b[LANES];
    SB_UNROLLED_FOR (i, 4) {
        a[2 * i] = _mm256_unpacklo_epi32((__m256i)x[2 * i], (__m256i)x[2 * i + 1]);
        a[2 * i + 1] = _mm256_unpackhi_epi32((__m256i)x[2 * i], (__m256i)x[2 * i + 1]);
    }
    SB_UNROLLED_FOR (i, 4) {
        size_t from = i / 2 * 4 + i % 2;
        b[2 * i] = _mm256_unpacklo_epi64(a[from], a[from + 2]);
        b[2 * i + 1] = _mm256_unpackhi_epi64(a[from], a[from + 2]);
    }
    SB_UNROLLED_FOR (i, 4) {
        x[i] = (vec)_mm256_permute2x128_si256(b[i], b[i + 4], 0x20);
        x[i + 4] = (vec)_mm256_permute2x128_si256(b[i], b[i + 4], 0x31);
    }
}

static sb_flake_kernel cramped_flake;

#include "crypto/kernels/chacha_lanes.h"

/*
 * The state alone would fill the sixteen registers, and left to choose what to spill, compilers add
 * a third to the work. So one word, of the row that is only summed into, lives in memory.
 */
enum {
    STORED_WORD = 8
};

/* These emit nothing. They fix where a value is, and the order in which values are made. */
#define IN_REGISTER(value) __asm__ volatile("" : "+x"(value))
#define IN_MEMORY(value) __asm__ volatile("" : "+m"(value))

/*
 * The first `quarters` quarter rounds of a round. `slant` is as for one_round(). Clang
 * unrolls too early for `quarters` to be the loops' bound.
 */
SB_INLINE void cramped_round(vec x[SB_STATE_WORDS], vec *stored, size_t slant, size_t quarters)
{
    SB_UNROLLED_FOR (half, 2) {
        SB_UNROLLED_FOR (i, 4) {
            if (i >= quarters)
                continue;
            vec *d = &x[12 + (i + 3 * slant) % 4];
            x[i] += x[4 + (i + slant) % 4];
            *d = rotl(*d ^ x[i], half ? 8 : 16);
            IN_REGISTER(*d);
        }
        SB_UNROLLED_FOR (i, 4) {
            if (i >= quarters)
                continue;
            size_t word = 8 + (i + 2 * slant) % 4;
            vec *b = &x[4 + (i + slant) % 4];
            vec *c = word == STORED_WORD ? stored : &x[word];
            *c += x[12 + (i + 3 * slant) % 4];
            *b ^= *c;
            if (word == STORED_WORD)
                IN_MEMORY(*stored);
            *b = rotl(*b, half ? 7 : 12);
            IN_REGISTER(*b);
        }
    }
}

static __attribute__((nonnull)) void cramped_flake(uint8_t *out, const uint8_t *in,
                                                   const uint32_t *state, unsigned rounds)
{
    /* Only the first column holds the counter, so the others' first round is the same throughout.
     */
    vec initial[SB_STATE_WORDS];
    vec mixed[SB_STATE_WORDS];
    SB_UNROLLED_FOR (i, SB_STATE_WORDS)
        mixed[i] = initial[i] = splat(state[i]);
    one_round(mixed, 0);
    initial[SB_COUNTER_WORD] += load(lane_numbers);

    for (size_t at = 0; at < SB_FLAKE_BYTES; at += (size_t)LANES * SB_STATE_BYTES) {
        IN_MEMORY(initial);
        IN_MEMORY(mixed);
        vec x[SB_STATE_WORDS];
        SB_UNROLLED_FOR (i, SB_STATE_WORDS)
            x[i] = i % 4 ? mixed[i] : initial[i];
        vec stored = x[STORED_WORD];
        IN_MEMORY(stored);

        cramped_round(x, &stored, 0, 1);
        for (unsigned left = rounds;;) {
            cramped_round(x, &stored, 1, 4);
            if ((left -= 2) == 0)
                break;
            cramped_round(x, &stored, 0, 4);
        }

        IN_MEMORY(initial);
        x[STORED_WORD] = stored;
        SB_UNROLLED_FOR (i, SB_STATE_WORDS)
            x[i] += initial[i];
        emit(out + at, in + at, x);
        initial[SB_COUNTER_WORD] += LANES;
    }
}

/* One block alone has a row in each vector, and turns the rows to line up its diagonals. */
#define TURNED(row, by) ((vec)_mm256_shuffle_epi32((__m256i)(row), 0xE4E4 >> 2 * (by)&0xFF))

SB_INLINE void mix_rows(vec x[4])
{
    SB_UNROLLED_FOR (half, 2) {
        x[0] += x[1], x[3] = rotl(x[3] ^ x[0], half ? 8 : 16);
        x[2] += x[3], x[1] = rotl(x[1] ^ x[2], half ? 7 : 12);
    }
}

void sb_block_avx2(uint8_t *block, const uint8_t *key, uint32_t index)
{
    const vec initial[4] = {
        (vec)_mm256_zextsi128_si256(_mm_loadu_si128((const void *)"expand 32-byte k")),
        (vec)_mm256_zextsi128_si256(_mm_loadu_si128((const void *)key)),
        (vec)_mm256_zextsi128_si256(_mm_loadu_si128((const void *)(key + sizeof(__m128i)))),
        {0, index},
    };
    vec x[4] = {initial[0], initial[1], initial[2], initial[3]};
    SB_UNROLLED_FOR (double_round, 10) {
        /* Row 1 is the last to be ready, so it is the one that stays. */
        mix_rows(x);
        x[0] = TURNED(x[0], 3), x[2] = TURNED(x[2], 1), x[3] = TURNED(x[3], 2);
        mix_rows(x);
        x[0] = TURNED(x[0], 1), x[2] = TURNED(x[2], 3), x[3] = TURNED(x[3], 2);
    }
    SB_UNROLLED_FOR (i, 4)
        _mm_storeu_si128((void *)(block + i * sizeof(__m128i)),
                         _mm256_castsi256_si128((__m256i)(x[i] + initial[i])));
}
