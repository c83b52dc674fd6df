/*
 * ChaCha, Salsa and Freestyle with one block in each lane. The including file defines:
 *
 *   vec, LANES   a vector of 32-bit words
 *   GROUPS       how many vectors of blocks to interleave, to hide the latency of a round
 *   rotl()       a rotation by a constant
 *   lanes_set()  the top bit of each lane
 *   transpose()  of LANES vectors
 *   KERNEL       the name of the result
 *   XOR_FLAKE    if it has a better xor_flake() of its own
 */
#pragma once

#include "crypto/kernels/kernels.h"
#include "crypto/words.h"

enum {
    SLOT_BITS = 0xFE3F
};

static const uint32_t lane_numbers[SB_BATCH] = {0, 1, 2,  3,  4,  5,  6,  7,
                                                8, 9, 10, 11, 12, 13, 14, 15};

SB_INLINE vec load(const void *bytes)
{
    vec value;
    memcpy(&value, bytes, sizeof(value));
    return value;
}

SB_INLINE vec splat(uint32_t word)
{
    return (vec){0} + word;
}

SB_INLINE vec little_endian(vec words)
{
#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
    SB_UNROLLED_FOR (lane, LANES)
        words[lane] = htole32(words[lane]);
#endif
    return words;
}

/* One add, XOR and rotate of the quarter round, in all four columns or diagonals. */
SB_INLINE void step(vec x[SB_STATE_WORDS], size_t slant, size_t row, int bits)
{
    SB_UNROLLED_FOR (i, 4) {
        vec *sum = &x[4 * row + (i + slant * row) % 4];
        vec *addend = &x[4 * (row + 1) + (i + slant * (row + 1)) % 4];
        vec *mixed = &x[4 * (3 - row) + (i + slant * (3 - row)) % 4];
        *sum += *addend;
        *mixed = rotl(*mixed ^ *sum, bits);
    }
}

/* `slant` is 0 for a column round, and 1 for a diagonal round. */
SB_INLINE void one_round(vec x[SB_STATE_WORDS], size_t slant)
{
    step(x, slant, 0, 16);
    step(x, slant, 2, 12);
    step(x, slant, 0, 8);
    step(x, slant, 2, 7);
}

/* The word that is `k` places down from the diagonal in column `i`, or along from it in row `i`. */
SB_INLINE size_t salsa_word(bool rows, size_t i, size_t k)
{
    return rows ? 4 * i + (i + k) % 4 : 4 * ((i + k) % 4) + i;
}

SB_INLINE void salsa_step(vec x[SB_STATE_WORDS], bool rows, size_t k, int bits)
{
    SB_UNROLLED_FOR (i, 4)
        x[salsa_word(rows, i, k + 1)] ^=
            rotl(x[salsa_word(rows, i, k)] + x[salsa_word(rows, i, k + 3)], bits);
}

SB_INLINE void salsa_round(vec x[SB_STATE_WORDS], bool rows)
{
    salsa_step(x, rows, 0, 7);
    salsa_step(x, rows, 1, 9);
    salsa_step(x, rows, 2, 13);
    salsa_step(x, rows, 3, 18);
}

enum family {
    CHACHA,
    SALSA,
};

/* `half` is 0 or 1: the first or the second of a double round. */
SB_INLINE void round_of(enum family family, vec x[SB_STATE_WORDS], size_t half)
{
    if (family == SALSA)
        salsa_round(x, half == 1);
    else
        one_round(x, half);
}

/* Turns lanes into blocks, and writes them out, XORed with `in` if there is one. */
SB_INLINE void emit(uint8_t *out, const uint8_t *in, vec x[SB_STATE_WORDS])
{
    SB_UNROLLED_FOR (part, SB_STATE_WORDS / LANES) {
        transpose(x + part * LANES);
        SB_UNROLLED_FOR (block, LANES) {
            size_t at = block * SB_STATE_BYTES + part * sizeof(vec);
            vec bytes = little_endian(x[part * LANES + block]);
            if (in)
                bytes ^= load(in + at);
            memcpy(out + at, &bytes, sizeof(bytes));
        }
    }
}

/* `groups` vectors of blocks, whose word `counted` is that of `state` plus `first`, and onwards. */
SB_INLINE void blocks(enum family family, uint8_t *out, const uint8_t *in, const uint32_t *state,
                      unsigned rounds, size_t groups, size_t counted, size_t first)
{
    vec x[GROUPS][SB_STATE_WORDS];
    SB_UNROLLED_FOR (group, groups) {
        SB_UNROLLED_FOR (i, SB_STATE_WORDS)
            x[group][i] = splat(state[i]);
        x[group][counted] += load(lane_numbers) + (uint32_t)(first + group * LANES);
    }
    for (unsigned round = 0; round < rounds; round += 2) {
        SB_UNROLLED_FOR (group, groups)
            round_of(family, x[group], 0);
        SB_UNROLLED_FOR (group, groups)
            round_of(family, x[group], 1);
    }
    SB_UNROLLED_FOR (group, groups) {
        SB_UNROLLED_FOR (i, SB_STATE_WORDS)
            x[group][i] += state[i];
        x[group][counted] += load(lane_numbers) + (uint32_t)(first + group * LANES);
        size_t at = (first + group * LANES) * SB_STATE_BYTES;
        emit(out + at, in ? in + at : NULL, x[group]);
    }
}

#ifndef XOR_FLAKE
#define XOR_FLAKE xor_flake
static __attribute__((nonnull)) void xor_flake(uint8_t *out, const uint8_t *in,
                                               const uint32_t *state, unsigned rounds)
{
    for (size_t first = 0; first < SB_FLAKE_BYTES / SB_STATE_BYTES; first += (size_t)GROUPS * LANES)
        blocks(CHACHA, out, in, state, rounds, GROUPS, SB_COUNTER_WORD, first);
}
#endif

static __attribute__((nonnull)) void xor_salsa(uint8_t *out, const uint8_t *in,
                                               const uint32_t *state, unsigned rounds)
{
    for (size_t first = 0; first < SB_FLAKE_BYTES / SB_STATE_BYTES; first += LANES)
        blocks(SALSA, out, in, state, rounds, 1, SB_SALSA_COUNTER_WORD, first);
}

static void first_blocks(uint8_t *out, const uint32_t *state)
{
    for (size_t first = 0; first < SB_BATCH; first += LANES)
        blocks(CHACHA, out, NULL, state, 20, 1, SB_NONCE_WORD, first);
}

/* The hash at a stop, moved on to a slot that none of the `count` stops before it has taken. */
SB_INLINE vec stop_hash(const vec *x, uint32_t round, vec hash, vec *slots, size_t count)
{
    vec mixed = splat(round);
    SB_FREESTYLE_MIX(mixed, hash, x[3], x[6], x[9], x[12]);
    hash = (mixed ^ mixed >> 16) & 0xFFFF;
    for (;;) {
        slots[count] = hash & SLOT_BITS;
        /* Only a difference of zero goes below zero. */
        vec taken = {0};
        for (size_t i = 0; i < count; i++)
            taken |= (slots[i] ^ slots[count]) - 1;
        if (!lanes_set(taken))
            return hash;
        hash = (hash + (taken >> 31)) & 0xFFFF;
    }
}

SB_INLINE void start_walks(vec x[SB_STATE_WORDS], const struct sb_walks *walks, size_t first)
{
    SB_UNROLLED_FOR (i, SB_STATE_WORDS)
        x[i] = splat(walks->state[i]);
    x[3] += load(walks->peppers + first);
    x[SB_COUNTER_WORD] = load(walks->counters + first);
}

/* Walks one vector of the batch. If `sums` is given, each lane's final state is added to it. */
SB_INLINE unsigned walk_lanes(struct sb_walks *walks, size_t first, vec *sums)
{
    vec x[SB_STATE_WORDS];
    start_walks(x, walks, first);
    x[SB_COUNTER_WORD] ^= walks->counter_mask;

    vec slots[SB_MOST_STOPS];
    vec hash = {0};
    vec found = {0};
    unsigned ended = 0;
    size_t stops = 0;
    for (uint32_t round = 1; round <= walks->schedule.highest; round++) {
        if (round % 2)
            one_round(x, 0);
        else
            one_round(x, 1);
        if (round != walks->schedule.lowest + stops * walks->schedule.step)
            continue;
        hash = stop_hash(x, round, hash, slots, stops++);
        /* A walk's hashes all differ, so no lane ends twice. */
        vec ends = (vec)(load(walks->ends + first) == (walks->sealing ? splat(round) : hash));
        found |= ends & (walks->sealing ? hash : splat(round));
        ended |= lanes_set(ends);
        if (sums) {
            SB_UNROLLED_FOR (i, SB_STATE_WORDS)
                sums[i] += x[i] & ends;
        }
    }
    memcpy(walks->found + first, &found, sizeof(found));
    return ended << first;
}

static unsigned walk(struct sb_walks *walks, uint8_t *out, const uint8_t *in)
{
    unsigned ended = 0;
    for (size_t first = 0; first < SB_BATCH; first += LANES) {
        vec keystream[SB_STATE_WORDS];
        start_walks(keystream, walks, first);
        ended |= walk_lanes(walks, first, out ? keystream : NULL);
        if (out)
            emit(out + first * SB_STATE_BYTES, in + first * SB_STATE_BYTES, keystream);
    }
    return ended;
}

const struct sb_chacha_kernel KERNEL = {XOR_FLAKE, xor_salsa, first_blocks, walk};
