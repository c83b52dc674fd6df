/* Sets of the 256 places of a slot, and which of them Rule 1 holds back. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    SB_BITS_WORDS = 4
};

struct sb_bits {
    uint64_t words[SB_BITS_WORDS];
};

#define SB_ALL_BITS ((struct sb_bits){{UINT64_MAX, UINT64_MAX, UINT64_MAX, UINT64_MAX}})

static inline bool sb_bit(const struct sb_bits *bits, unsigned i)
{
    return bits->words[i / 64] >> (i % 64) & 1;
}

static inline void sb_bit_put(struct sb_bits *bits, unsigned i, bool value)
{
    uint64_t mask = UINT64_C(1) << (i % 64);
    bits->words[i / 64] = value ? bits->words[i / 64] | mask : bits->words[i / 64] & ~mask;
}

static inline bool sb_bits_any(const struct sb_bits *bits)
{
    return bits->words[0] | bits->words[1] | bits->words[2] | bits->words[3];
}

static inline unsigned sb_bits_count(const struct sb_bits *bits)
{
    unsigned count = 0;
    for (unsigned i = 0; i < SB_BITS_WORDS; i++)
        count += (unsigned)__builtin_popcountll(bits->words[i]);
    return count;
}

static inline struct sb_bits sb_bits_or(const struct sb_bits *a, const struct sb_bits *b)
{
    struct sb_bits both;
    for (unsigned i = 0; i < SB_BITS_WORDS; i++)
        both.words[i] = a->words[i] | b->words[i];
    return both;
}

/*
 * Rule 1: places that the current state has let go of, but that a commit still refers to. Each
 * becomes free when the commit that records the letting go has finished.
 */
struct sb_held {
    struct sb_bits open;   /* let go of in the open transaction */
    struct sb_bits flight; /* let go of in the commit in flight */
};

static inline bool sb_is_held(const struct sb_held *held, unsigned i)
{
    return sb_bit(&held->open, i) || sb_bit(&held->flight, i);
}

static inline bool sb_held_any(const struct sb_held *held)
{
    return sb_bits_any(&held->open) || sb_bits_any(&held->flight);
}

static inline void sb_held_close(struct sb_held *held)
{
    held->flight = held->open;
    held->open = (struct sb_bits){0};
}

static inline void sb_held_finish(struct sb_held *held)
{
    held->flight = (struct sb_bits){0};
}
