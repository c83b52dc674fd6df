/* Freestyle: ChaCha with a random number of rounds for each block. docs/ciphers.md specifies it. */
#include "crypto/research/freestyle.h"

#include <errno.h>

#include "base/util.h"

enum {
    PEPPER_WORD = 3,
    HINTS = 4096
};

_Static_assert(SB_INIT_BYTES + 2 * SB_BLOCK_HASHES == SB_EXTRA_BYTES,
               "the hashes are the extra bytes");

static const struct sb_schedule init_schedule = {12, 36, 1};

static const struct preset {
    struct sb_schedule schedule;
    uint32_t pepper_bits;
} presets[] = {{{8, 20, 4}, 8}, {{12, 28, 2}, 10}, {{20, 36, 1}, 12}};

void sb_freestyle_key(struct sb_freestyle *freestyle, enum sb_cipher_id preset,
                      const uint8_t key[static SB_KEY_BYTES])
{
    const struct sb_schedule schedule = presets[preset - SB_FREESTYLE_FAST].schedule;
    const uint32_t pepper_bits = presets[preset - SB_FREESTYLE_FAST].pepper_bits;
    freestyle->schedule = schedule;
    freestyle->peppers = UINT32_C(1) << pepper_bits;
    sb_chacha_state(freestyle->base, key, 0);
    freestyle->base[PEPPER_WORD] ^=
        schedule.lowest << 23 | schedule.highest << 14 | schedule.step << 5 | pepper_bits;
}

static void adopt(struct sb_freestyle *freestyle, uint32_t pepper, const uint32_t *stops)
{
    memcpy(freestyle->working, freestyle->base, sizeof(freestyle->working));
    freestyle->working[PEPPER_WORD] += pepper;
    for (size_t k = 0; k < 4; k++) {
        const uint32_t *r = stops + 7 * k;
        uint32_t mask = 0;
        uint32_t other = 0;
        SB_FREESTYLE_MIX(mask, other, r[0], r[1], r[2], r[3]);
        SB_FREESTYLE_MIX(mask, other, r[4], r[5], r[6], r[0]);
        if (k < PEPPER_WORD)
            freestyle->working[k] ^= mask;
        else
            freestyle->counter_mask = mask;
    }
}

/* Walks the 28 init states: to `stops` for a sealer, who gets the hashes; else to the hashes. */
static bool walk_init(struct sb_freestyle *freestyle, uint32_t pepper, uint32_t *stops,
                      bool sealing)
{
    struct sb_walks walks = {
        .state = freestyle->base, .schedule = init_schedule, .sealing = sealing};
    for (size_t first = 0; first < SB_INIT_HASHES; first += SB_BATCH) {
        size_t count = SB_MIN(SB_BATCH, SB_INIT_HASHES - first);
        uint8_t *hashes = freestyle->init_hashes + 2 * first;
        for (size_t i = 0; i < count; i++) {
            walks.peppers[i] = pepper;
            walks.counters[i] = (uint32_t)(first + i);
            walks.ends[i] = sealing ? stops[first + i] : sb_get_le16(hashes + 2 * i);
        }
        if (~sb_kernels()->chacha->walk(&walks, NULL, NULL) & ((1U << count) - 1))
            return false;
        for (size_t i = 0; i < count; i++) {
            if (sealing)
                sb_put_le16(hashes + 2 * i, (uint16_t)walks.found[i]);
            else
                stops[first + i] = walks.found[i];
        }
    }
    adopt(freestyle, pepper, stops);
    return true;
}

void sb_freestyle_init(struct sb_freestyle *freestyle, uint32_t pepper,
                       const uint32_t stops[static SB_INIT_HASHES])
{
    uint32_t copy[SB_INIT_HASHES];
    memcpy(copy, stops, sizeof(copy));
    (void)walk_init(freestyle, pepper, copy, true);
}

bool sb_freestyle_search(struct sb_freestyle *freestyle, const uint8_t hashes[static SB_INIT_BYTES],
                         uint16_t *pepper)
{
    uint32_t stops[SB_INIT_HASHES];
    memcpy(freestyle->init_hashes, hashes, SB_INIT_BYTES);
    if (*pepper < freestyle->peppers && walk_init(freestyle, *pepper, stops, false))
        return true;

    /* The first hash alone rules out all but one wrong pepper in 2,600. */
    struct sb_walks walks = {.state = freestyle->base, .schedule = init_schedule};
    for (uint32_t first = 0; first < freestyle->peppers; first += SB_BATCH) {
        for (uint32_t i = 0; i < SB_BATCH; i++) {
            walks.peppers[i] = first + i;
            walks.ends[i] = sb_get_le16(hashes);
        }
        for (unsigned fits = sb_kernels()->chacha->walk(&walks, NULL, NULL); fits;
             fits &= fits - 1) {
            *pepper = (uint16_t)(first + (unsigned)__builtin_ctz(fits));
            if (walk_init(freestyle, *pepper, stops, false))
                return true;
        }
    }
    return false;
}

unsigned sb_freestyle_blocks(const struct sb_freestyle *freestyle, uint32_t counter,
                             const uint32_t *stops, uint8_t hashes[static 2 * SB_BATCH],
                             uint8_t *out, const uint8_t *in)
{
    struct sb_walks walks = {
        .state = freestyle->working,
        .counter_mask = freestyle->counter_mask,
        .schedule = freestyle->schedule,
        .sealing = stops != NULL,
    };
    for (size_t i = 0; i < SB_BATCH; i++) {
        walks.counters[i] = counter + (uint32_t)i;
        walks.ends[i] = stops ? stops[i] : sb_get_le16(hashes + 2 * i);
    }
    unsigned ended = sb_kernels()->chacha->walk(&walks, out, in);
    for (size_t i = 0; stops && i < SB_BATCH; i++)
        sb_put_le16(hashes + 2 * i, (uint16_t)walks.found[i]);
    return ended;
}

struct state {
    struct sb_freestyle freestyle;
    bool sealing;
    bool initialized;
    uint32_t dice[SB_STATE_WORDS]; /* a ChaCha20 state, seeded anew for every run */
    uint32_t throws[SB_BATCH * SB_STATE_WORDS];
    size_t throws_left;
    /* Peppers seen before, placed by their first init hash. A wrong hint costs one batch of walks.
     */
    uint16_t hints[HINTS];
};

static uint16_t *hint_for(struct state *state, const uint8_t *init_hashes)
{
    return &state->hints[sb_get_le16(init_hashes) % HINTS];
}

/* Uniform to within one part in 2^27, and exactly so for a power of two. */
static uint32_t draw_below(struct state *state, uint32_t limit)
{
    if (state->throws_left == 0) {
        sb_kernels()->chacha->first_blocks((uint8_t *)state->throws, state->dice);
        state->dice[SB_COUNTER_WORD]++;
        state->throws_left = SB_COUNT_OF(state->throws);
    }
    return (uint32_t)((uint64_t)state->throws[--state->throws_left] * limit >> 32);
}

static void draw_stops(struct state *state, uint32_t *stops, size_t count,
                       struct sb_schedule schedule)
{
    uint32_t choices = (schedule.highest - schedule.lowest) / schedule.step + 1;
    for (size_t i = 0; i < count; i++)
        stops[i] = schedule.lowest + schedule.step * draw_below(state, choices);
}

static int begin(void *opaque, const struct sb_cipher *cipher, const uint8_t *key, bool sealing)
{
    struct state *state = opaque;
    sb_freestyle_key(&state->freestyle, cipher->id, key);
    state->sealing = sealing;
    state->initialized = sealing;
    if (!sealing)
        return 0;

    uint8_t seed[SB_KEY_BYTES];
    sb_random(seed, sizeof(seed));
    sb_chacha_state(state->dice, seed, 0);
    sb_wipe(seed, sizeof(seed));
    state->throws_left = 0;

    uint32_t stops[SB_INIT_HASHES];
    draw_stops(state, stops, SB_INIT_HASHES, init_schedule);
    uint32_t pepper = draw_below(state, state->freestyle.peppers);
    sb_freestyle_init(&state->freestyle, pepper, stops);
    *hint_for(state, state->freestyle.init_hashes) = (uint16_t)pepper;
    return 0;
}

/* The tag was right, so hashes that do not fit are a fault of ours, not of the store's: -EIO. */
static int crypt_flake(void *opaque, const struct sb_flake *flake)
{
    struct state *state = opaque;
    struct sb_freestyle *freestyle = &state->freestyle;
    if (state->sealing)
        memcpy(flake->extra, freestyle->init_hashes, SB_INIT_BYTES);
    else if (!state->initialized ||
             memcmp(flake->extra, freestyle->init_hashes, SB_INIT_BYTES) != 0)
        state->initialized =
            sb_freestyle_search(freestyle, flake->extra, hint_for(state, flake->extra));
    if (!state->initialized)
        return -EIO;

    uint32_t counter = sb_get_le32(flake->nonce) * SB_BLOCK_HASHES;
    for (size_t block = 0; block < SB_BLOCK_HASHES; block += SB_BATCH) {
        uint32_t stops[SB_BATCH];
        if (state->sealing)
            draw_stops(state, stops, SB_BATCH, freestyle->schedule);
        size_t at = block * SB_STATE_BYTES;
        unsigned ended = sb_freestyle_blocks(
            freestyle, counter + (uint32_t)block, state->sealing ? stops : NULL,
            flake->extra + SB_INIT_BYTES + 2 * block, flake->out + at, flake->in + at);
        if (ended != (1U << SB_BATCH) - 1)
            return -EIO;
    }
    return 0;
}

const struct sb_cipher_ops sb_freestyle_ops = {
    .state_size = sizeof(struct state),
    .begin = begin,
    .crypt = crypt_flake,
};
