#include "volume/space/spares.h"

#include <assert.h>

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
    if (spares) {
        *spares = (struct sb_spares){.count = count};
        sb_spares_forget(spares);
    }
    return spares;
}

struct sb_spares *sb_spares_enlarge(struct sb_spares *spares, unsigned count)
{
    spares = realloc(spares, sizeof(*spares) + count * sizeof(*spares->holders));
    if (spares)
        spares->count = count;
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
    for (unsigned i = 0; i < SB_MAX_REGIONS; i++)
        if (spares->filling[i] == spare)
            spares->filling[i] = SB_NO_SPARE;
    spares->stirred = true;
}

static unsigned gap_of(const struct sb_spread *spread, int spare)
{
    return spread ? spread->gaps[spare] : SB_FAR;
}

/*
 * Mirrors take the last of equals. In a new volume, the first mirror then has the spares next to
 * its own homes, which the others must avoid.
 */
static bool beats(const struct sb_spread *spread, unsigned score, unsigned best)
{
    return spread ? score >= best : score > best;
}

int sb_spares_loan(struct sb_spares *spares, uint64_t nugget, bool borrow,
                   const struct sb_spread *spread)
{
    for (int i = 0; sb_bits_any(&spares->lent) && i < (int)spares->count; i++)
        if (sb_bit(&spares->lent, (unsigned)i) && spares->spare[i].borrower == nugget)
            return i;

    int best = SB_NO_SPARE;
    for (int i = 0; borrow && i < (int)spares->count; i++)
        if ((best == SB_NO_SPARE || beats(spread, gap_of(spread, i), gap_of(spread, best))) &&
            is_free(&spares->spare[i]))
            best = i;
    if (best != SB_NO_SPARE) {
        withdraw(spares, best);
        sb_bit_put(&spares->lent, (unsigned)best, true);
        spares->spare[best].borrower = nugget;
    }
    return best;
}

/*
 * The spare for scattered writes: the farthest from other mirrors, and of those the one that is
 * being filled, or else the roomiest. A loan is revoked only if no other spare has any room.
 */
static int choose_filling(struct sb_spares *spares, int filling, const struct sb_spread *spread)
{
    int best = SB_NO_SPARE;
    unsigned best_score = 0;
    for (int i = 0; i < (int)spares->count; i++) {
        struct sb_bits used = unavailable(&spares->spare[i]);
        unsigned room = SB_NUGGET_FLAKES - sb_bits_count(&used);
        unsigned rank = gap_of(spread, i) + (sb_bit(&spares->lent, (unsigned)i) ? 0 : SB_FAR + 1);
        unsigned score = (2 * rank + (i == filling)) * SB_NUGGET_FLAKES + room;
        if (room > 0 && beats(spread, score, best_score)) {
            best = i;
            best_score = score;
        }
    }
    if (best != SB_NO_SPARE && best != filling)
        withdraw(spares, best);
    return best;
}

static void occupy(struct sb_spares *spares, unsigned place, uint64_t flake)
{
    struct sb_spare *spare = &spares->spare[sb_place_spare(place)];
    sb_bit_put(&spare->taken, sb_place_index(place), true);
    spares->holders[sb_place_spare(place)][sb_place_index(place)] = flake;
    spare->last_use = ++spares->clock;
}

void sb_spares_found(struct sb_spares *spares, unsigned place, uint64_t flake)
{
    occupy(spares, place, flake);
    sb_bit_put(&spares->spare[sb_place_spare(place)].parked, sb_place_index(place), true);
    sb_bit_put(&spares->changed, sb_place_spare(place), true);
}

bool sb_spares_take_change(struct sb_spares *spares, unsigned spare)
{
    bool changed = sb_bit(&spares->changed, spare);
    sb_bit_put(&spares->changed, spare, false);
    return changed;
}

void sb_spares_forget(struct sb_spares *spares)
{
    for (unsigned i = 0; i < spares->count; i++)
        spares->spare[i] = (struct sb_spare){0};
    spares->lent = (struct sb_bits){0};
    spares->changed = SB_ALL_BITS;
    for (unsigned i = 0; i < SB_MAX_REGIONS; i++)
        spares->filling[i] = SB_NO_SPARE;
}

static int take(struct sb_spares *spares, int spare, int index, uint64_t flake)
{
    int place = spare * SB_NUGGET_FLAKES + index;
    occupy(spares, (unsigned)place, flake);
    return place;
}

int sb_spares_take(struct sb_spares *spares, int loan, uint64_t flake,
                   const struct sb_spread *spread)
{
    unsigned own = flake % SB_NUGGET_FLAKES;
    if (loan != SB_NO_SPARE && !sb_bit(&spares->spare[loan].taken, own) &&
        !sb_is_held(&spares->spare[loan].held, own))
        return take(spares, loan, (int)own, flake);

    int *filling = &spares->filling[spread ? spread->region : 0];
    if (*filling == SB_NO_SPARE || gap_of(spread, *filling) < SB_FAR ||
        first_free_index(&spares->spare[*filling]) == SB_NO_PLACE)
        *filling = choose_filling(spares, *filling, spread);
    if (*filling == SB_NO_SPARE)
        return SB_NO_PLACE;
    return take(spares, *filling, first_free_index(&spares->spare[*filling]), flake);
}

void sb_spares_let_go(struct sb_spares *spares, unsigned place, bool hold)
{
    struct sb_spare *spare = &spares->spare[sb_place_spare(place)];
    sb_bit_put(&spare->taken, sb_place_index(place), false);
    sb_bit_put(&spare->parked, sb_place_index(place), false);
    sb_bit_put(&spares->changed, sb_place_spare(place), true);
    if (hold)
        sb_bit_put(&spare->held.open, sb_place_index(place), true);
    if (!sb_bits_any(&spare->taken)) {
        sb_bit_put(&spares->lent, sb_place_spare(place), false);
        spares->stirred = true;
    }
}

void sb_spares_let_go_of(struct sb_spares *spares, uint64_t first, unsigned count)
{
    for (unsigned spare = 0; spare < spares->count; spare++)
        for (unsigned i = 0; i < SB_NUGGET_FLAKES; i++)
            if (sb_bit(&spares->spare[spare].taken, i) && spares->holders[spare][i] - first < count)
                sb_spares_let_go(spares, spare * SB_NUGGET_FLAKES + i, true);
}

void sb_spares_let_go_of_flakes(struct sb_spares *spares, uint64_t first, uint64_t count)
{
    for (unsigned spare = 0; spare < spares->count; spare++)
        for (unsigned i = 0; i < SB_NUGGET_FLAKES; i++)
            if (sb_bit(&spares->spare[spare].parked, i) &&
                spares->holders[spare][i] - first < count)
                sb_spares_let_go(spares, spare * SB_NUGGET_FLAKES + i, true);
}

bool sb_spares_hold_emptied(struct sb_spares *spares, unsigned spare)
{
    struct sb_spare *it = &spares->spare[spare];
    /* While a leaf is unread, a spare that seems empty may hold its flakes. */
    if (!spares->known || !sb_bits_any(&it->held.flight) || sb_bits_any(&it->held.open) ||
        sb_bits_any(&it->taken))
        return false;
    it->held.flight = SB_ALL_BITS;
    return true;
}

struct sb_bits sb_spares_hold_free(struct sb_spares *spares, unsigned spare)
{
    struct sb_spare *it = &spares->spare[spare];
    struct sb_bits places = unavailable(it);
    for (unsigned i = 0; i < SB_BITS_WORDS; i++)
        places.words[i] = ~places.words[i];
    it->held.flight = sb_bits_or(&it->held.flight, &places);
    return places;
}

void sb_spares_end_hold(struct sb_spares *spares, unsigned spare, const struct sb_bits *places)
{
    for (unsigned i = 0; i < SB_BITS_WORDS; i++)
        spares->spare[spare].held.flight.words[i] &= ~places->words[i];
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

/* A Shell sort: qsort() may allocate, which nothing on the way to the store does. */
static void sort(uint64_t *flakes, size_t count)
{
    static const size_t gaps[] = {3937, 1750, 701, 301, 132, 57, 23, 10, 4, 1};
    for (const size_t *gap = gaps; gap < gaps + SB_COUNT_OF(gaps); gap++) {
        for (size_t i = *gap; i < count; i++) {
            uint64_t flake = flakes[i];
            size_t at = i;
            for (; at >= *gap && flakes[at - *gap] > flake; at -= *gap)
                flakes[at] = flakes[at - *gap];
            flakes[at] = flake;
        }
    }
}

size_t sb_spares_list(const struct sb_spares *spares, const struct sb_bits *which, uint64_t *flakes)
{
    size_t count = 0;
    for (unsigned spare = 0; spare < spares->count; spare++)
        for (unsigned i = 0; sb_bit(which, spare) && i < SB_NUGGET_FLAKES; i++)
            if (sb_bit(&spares->spare[spare].parked, i))
                flakes[count++] = spares->holders[spare][i];
    sort(flakes, count);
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
    spares->spare[spare].taken = spares->spare[spare].parked = *taken;
    sb_bit_put(&spares->changed, spare, true);
    spares->spare[spare].held = (struct sb_held){.open = *held};
    for (unsigned i = 0; i < SB_NUGGET_FLAKES; i++)
        spares->holders[spare][i] = nugget * SB_NUGGET_FLAKES + i;
}
