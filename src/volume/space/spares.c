#include "volume/space/spares.h"

#include <assert.h>

#include "format/record.h"

/* Settling runs between these eighths of the spares occupied. */
enum {
    SETTLE_FROM = 6,
    SETTLE_TO = 4,
};
static_assert(SB_MIN_SPARES * (8 - SETTLE_TO) / 8 * SB_NUGGET_FLAKES >=
                  SB_MAX_REGIONS * SB_MAX_LEAF_FLAKES,
              "settling must free enough places to write a whole leaf of every mirror");

struct sb_spares *sb_spares_new(unsigned count)
{
    struct sb_spares *spares = malloc(sizeof(*spares) + count * sizeof(*spares->holders));
    if (spares)
        *spares = (struct sb_spares){.count = count, .filling = SB_NO_SPARE};
    return spares;
}

bool sb_spares_note_write(struct sb_spares *spares, uint64_t flake, uint64_t count)
{
    struct sb_stream *stream = &spares->streams[0];
    for (unsigned i = 1; i < SB_STREAMS && stream->next_flake != flake; i++) {
        struct sb_stream *other = &spares->streams[i];
        if (other->next_flake == flake || other->last_use < stream->last_use)
            stream = other;
    }
    stream->length = count + (stream->next_flake == flake ? stream->length : 0);
    stream->next_flake = flake + count;
    stream->last_use = ++spares->clock;
    return stream->length >= SB_STREAM_FLAKES;
}

static struct sb_bits unavailable(const struct sb_spare *spare)
{
    struct sb_bits held = sb_bits_or(&spare->held.open, &spare->held.flight);
    return sb_bits_or(&held, &spare->taken);
}

static bool is_free(const struct sb_spare *spare)
{
    return !sb_bits_any(&spare->taken) && !sb_held_any(&spare->held);
}

static int first_free_index(const struct sb_spare *spare)
{
    struct sb_bits used = unavailable(spare);
    for (int i = 0; i < SB_BITS_WORDS; i++)
        if (~used.words[i])
            return 64 * i + __builtin_ctzll(~used.words[i]);
    return SB_NO_PLACE;
}

static void withdraw(struct sb_spares *spares, int spare)
{
    sb_bit_put(&spares->lent, (unsigned)spare, false);
    if (spares->filling == spare)
        spares->filling = SB_NO_SPARE;
    spares->stirred = true;
}

int sb_spares_loan(struct sb_spares *spares, uint64_t nugget, bool borrow)
{
    for (int i = 0; sb_bits_any(&spares->lent) && i < (int)spares->count; i++)
        if (sb_bit(&spares->lent, (unsigned)i) && spares->spare[i].borrower == nugget)
            return i;
    for (int i = 0; borrow && i < (int)spares->count; i++) {
        if (is_free(&spares->spare[i])) {
            withdraw(spares, i);
            sb_bit_put(&spares->lent, (unsigned)i, true);
            spares->spare[i].borrower = nugget;
            return i;
        }
    }
    return SB_NO_SPARE;
}

/* The spare with the most free places. A loan is revoked only if no other spare has any. */
static int roomiest(struct sb_spares *spares)
{
    int best = SB_NO_SPARE;
    unsigned best_score = 0;
    for (int i = 0; i < (int)spares->count; i++) {
        struct sb_bits used = unavailable(&spares->spare[i]);
        unsigned room = SB_NUGGET_FLAKES - sb_bits_count(&used);
        unsigned score =
            room == 0 || sb_bit(&spares->lent, (unsigned)i) ? room : room + SB_NUGGET_FLAKES;
        if (score > best_score) {
            best = i;
            best_score = score;
        }
    }
    if (best != SB_NO_SPARE)
        withdraw(spares, best);
    return best;
}

void sb_spares_found(struct sb_spares *spares, unsigned place, uint64_t flake)
{
    struct sb_spare *spare = &spares->spare[sb_place_spare(place)];
    sb_bit_put(&spare->taken, sb_place_index(place), true);
    spares->holders[sb_place_spare(place)][sb_place_index(place)] = flake;
    spare->last_use = ++spares->clock;
}

void sb_spares_forget(struct sb_spares *spares)
{
    for (unsigned i = 0; i < spares->count; i++)
        spares->spare[i] = (struct sb_spare){0};
    spares->lent = (struct sb_bits){0};
    spares->filling = SB_NO_SPARE;
}

static int take(struct sb_spares *spares, int spare, int index, uint64_t flake)
{
    int place = spare * SB_NUGGET_FLAKES + index;
    sb_spares_found(spares, (unsigned)place, flake);
    return place;
}

int sb_spares_take(struct sb_spares *spares, int loan, uint64_t flake)
{
    unsigned own = flake % SB_NUGGET_FLAKES;
    if (loan != SB_NO_SPARE && !sb_bit(&spares->spare[loan].taken, own) &&
        !sb_is_held(&spares->spare[loan].held, own))
        return take(spares, loan, (int)own, flake);

    if (spares->filling == SB_NO_SPARE ||
        first_free_index(&spares->spare[spares->filling]) == SB_NO_PLACE)
        spares->filling = roomiest(spares);
    if (spares->filling == SB_NO_SPARE)
        return SB_NO_PLACE;
    return take(spares, spares->filling, first_free_index(&spares->spare[spares->filling]), flake);
}

void sb_spares_let_go(struct sb_spares *spares, unsigned place, bool hold)
{
    struct sb_spare *spare = &spares->spare[sb_place_spare(place)];
    sb_bit_put(&spare->taken, sb_place_index(place), false);
    if (hold)
        sb_bit_put(&spare->held.open, sb_place_index(place), true);
    if (!sb_bits_any(&spare->taken)) {
        sb_bit_put(&spares->lent, sb_place_spare(place), false);
        spares->stirred = true;
    }
}

bool sb_spares_hold_emptied(struct sb_spares *spares, unsigned spare)
{
    struct sb_spare *it = &spares->spare[spare];
    if (!sb_bits_any(&it->held.flight) || sb_bits_any(&it->held.open) || sb_bits_any(&it->taken))
        return false;
    it->held.flight = SB_ALL_BITS;
    return true;
}

void sb_spares_close_transaction(struct sb_spares *spares)
{
    for (unsigned i = 0; i < spares->count; i++)
        sb_held_close(&spares->spare[i].held);
}

void sb_spares_finish_commit(struct sb_spares *spares)
{
    for (unsigned i = 0; i < spares->count; i++)
        sb_held_finish(&spares->spare[i].held);
}

struct sb_census sb_spares_census(const struct sb_spares *spares)
{
    struct sb_census census = {0};
    for (unsigned i = 0; i < spares->count; i++) {
        if (sb_bits_any(&spares->spare[i].taken))
            census.occupied++;
        else if (sb_held_any(&spares->spare[i].held))
            census.draining++;
        else
            census.free++;
    }
    return census;
}

uint64_t sb_spares_taken(const struct sb_spares *spares)
{
    uint64_t taken = 0;
    for (unsigned i = 0; i < spares->count; i++)
        taken += sb_bits_count(&spares->spare[i].taken);
    return taken;
}

bool sb_spares_any_held(const struct sb_spares *spares)
{
    for (unsigned i = 0; i < spares->count; i++)
        if (sb_held_any(&spares->spare[i].held))
            return true;
    return false;
}

/* One commit is to free all that a round of settling has emptied: each reseals the same pages. */
bool sb_spares_want_commit(const struct sb_spares *spares)
{
    struct sb_census census = sb_spares_census(spares);
    return census.draining > (spares->early ? 0 : spares->count * (SETTLE_FROM - SETTLE_TO) / 8) &&
           census.draining > census.free;
}

bool sb_spares_want_settling(const struct sb_spares *spares, bool under_way)
{
    unsigned eighths = under_way || spares->early ? SETTLE_TO : SETTLE_FROM;
    return sb_spares_census(spares).occupied > spares->count * eighths / 8;
}

int sb_spares_choose_victim(struct sb_spares *spares, const struct sb_bits *skip)
{
    int victim = SB_NO_SPARE;
    for (int i = 0; i < (int)spares->count; i++) {
        const struct sb_spare *spare = &spares->spare[i];
        if (sb_bits_any(&spare->taken) && !sb_bit(skip, (unsigned)i) &&
            (victim == SB_NO_SPARE || spare->last_use < spares->spare[victim].last_use))
            victim = i;
    }
    if (victim != SB_NO_SPARE)
        withdraw(spares, victim);
    return victim;
}

size_t sb_spares_list(const struct sb_spares *spares, unsigned spare,
                      uint64_t flakes[static SB_NUGGET_FLAKES])
{
    size_t count = 0;
    for (unsigned i = 0; i < SB_NUGGET_FLAKES; i++) {
        uint64_t flake = spares->holders[spare][i];
        if (!sb_bit(&spares->spare[spare].taken, i))
            continue;
        size_t at = 0;
        for (size_t step = SB_NUGGET_FLAKES / 2; step > 0; step /= 2)
            at += at + step <= count && flakes[at + step - 1] < flake ? step : 0;
        /* A write in progress has a second place for its flake. */
        if (at < count && flakes[at] == flake)
            continue;
        memmove(flakes + at + 1, flakes + at, (count++ - at) * sizeof(*flakes));
        flakes[at] = flake;
    }
    return count;
}

unsigned sb_spares_in_order(const struct sb_spares *spares, unsigned spare, uint64_t *nugget)
{
    unsigned count = 0;
    for (unsigned i = 0; i < SB_NUGGET_FLAKES; i++) {
        if (!sb_bit(&spares->spare[spare].taken, i))
            continue;
        if (count++ == 0)
            *nugget = spares->holders[spare][i] / SB_NUGGET_FLAKES;
        if (spares->holders[spare][i] != *nugget * SB_NUGGET_FLAKES + i)
            return 0;
    }
    return count;
}

void sb_spares_exchange(struct sb_spares *spares, unsigned spare, uint64_t nugget,
                        const struct sb_bits *taken, const struct sb_bits *held)
{
    withdraw(spares, (int)spare);
    spares->spare[spare].taken = *taken;
    spares->spare[spare].held = (struct sb_held){.open = *held};
    for (unsigned i = 0; i < SB_NUGGET_FLAKES; i++)
        spares->holders[spare][i] = nugget * SB_NUGGET_FLAKES + i;
}
