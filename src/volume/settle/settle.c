#include "volume/settle/settle.h"

#include <errno.h>

#include "volume/commit/commit.h"
#include "volume/settle/adopt.h"
#include "volume/space/span.h"
#include "volume/space/spares.h"

struct sb_settler {
    uint64_t unread_leaf; /* where the search for parked flakes goes on */
    bool wanted;
};

int sb_settle_new(struct sb_volume *volume)
{
    volume->settler = calloc(1, sizeof(*volume->settler));
    volume->spares = sb_spares_new(volume->layout.spares);
    return volume->settler && volume->spares ? 0 : -ENOMEM;
}

void sb_settle_note_change(struct sb_volume *volume)
{
    bool stirred = sb_spares_were_stirred(volume->spares);
    if (sb_commit_is_heavy(volume) || (stirred && sb_spares_want_commit(volume->spares)))
        sb_wake(volume, SB_COMMITTER);
    if (stirred && !sb_token_is_taken(volume, SB_SETTLER) &&
        sb_spares_want_settling(volume->spares, false)) {
        volume->settler->wanted = true;
        sb_wake(volume, SB_SETTLER);
    }
}

/* One round of settling. */
struct round {
    struct sb_volume *volume;
    struct sb_workspace *work;
    bool optional; /* no writer waits for it, so closing the volume ends it */
    bool progress;
    bool blocked; /* a flake stayed, because a commit still refers to its home place */
    int error;    /* why a flake stayed otherwise */
};

static struct round start_round(struct sb_volume *volume)
{
    sb_token_take(volume, SB_SETTLER);
    return (struct round){.volume = volume, .work = sb_own_workspace(volume, SB_SETTLER)};
}

static int find_parked_in(struct round *round, uint64_t index)
{
    struct sb_volume *volume = round->volume;
    struct sb_page *leaf;
    int rc = sb_tree_get(volume, round->work, 0, index, &leaf);
    if (rc)
        return rc;
    uint64_t first = index * volume->layout.leaf_flakes;
    for (uint64_t flake = first; flake < first + volume->layout.leaf_flakes; flake++) {
        const uint8_t *entry = leaf->data + sb_entry_at(&volume->layout, flake);
        if (sb_state_of(entry) == SB_PARKED)
            sb_spares_found(volume->spares, sb_get_le16(entry + SB_AT_PLACE), flake);
    }
    sb_tree_put(volume, leaf);
    return 0;
}

int sb_settle_find_parked(struct sb_volume *volume)
{
    struct sb_settler *settler = volume->settler;
    struct round round = start_round(volume);
    uint64_t end = sb_level_pages(&volume->layout, volume->record.nuggets, 0);
    int rc = 0;
    while (!volume->spares->known && rc == 0) {
        rc = sb_tree_seek(volume, round.work, SB_PARKED_BELOW, &settler->unread_leaf, end);
        if (rc == 0 && settler->unread_leaf == end)
            sb_spares_set_known(volume->spares, true);
        else if (rc == 0)
            rc = find_parked_in(&round, settler->unread_leaf);
        settler->unread_leaf += rc == 0;
    }
    sb_token_return(volume, SB_SETTLER);

    if (rc && rc != -ENOTCONN && sb_is_news(volume, SB_FRONT_BYTES - 1))
        SB_LOG_UNLOCKED(
            volume, SB_LOG_ERROR, "%s: part of the tree that lists parked flakes %s",
            volume->store->name,
            rc == -EBADMSG
                ? "is damaged, so overwrites will fail; close the volume and run sb-ctl repair"
                : "cannot be read, so overwrites will fail until it can; check the store");
    return rc ? -EIO : 0;
}

int sb_settle_find_parked_anew(struct sb_volume *volume)
{
    sb_spares_forget(volume->spares);
    volume->settler->unread_leaf = 0;
    return sb_settle_find_parked(volume);
}

/* Chooses the span's flakes that are in this spare and can leave it. */
static bool choose_movable(struct round *round, struct sb_span *span, unsigned spare,
                           bool destroyed)
{
    bool any = false;
    for (unsigned i = 0; i < span->count; i++) {
        struct sb_span_flake *flake = &span->flakes[i];
        bool here = flake->entry.state == SB_PARKED && sb_place_spare(flake->entry.place) == spare;
        flake->chosen = here && (destroyed || sb_span_home_is_free(span, i));
        round->blocked |= here && !flake->chosen;
        any |= flake->chosen;
    }
    return any;
}

/*
 * A move authenticates what it copies. Recovery checks moved flakes, and would take a damaged one
 * for the sign of an unfinished commit.
 */
static int copy_home(struct round *round, struct sb_span *span)
{
    struct sb_volume *volume = round->volume;
    sb_unlock(volume);
    int rc = sb_span_fetch(volume, round->work, span, round->work->buffer, false);
    if (rc)
        sb_span_report(volume, span);
    sb_lock(volume);

    for (unsigned i = 0; i < span->count; i++) {
        struct sb_span_flake *flake = &span->flakes[i];
        if (!flake->chosen)
            continue;
        if (flake->error == -EBADMSG) {
            sb_span_give_up(span, i);
        } else if (flake->error) {
            round->error = flake->error; /* It stays parked: the next read may work. */
            flake->chosen = false;
        } else {
            sb_span_send_home(volume, span, i);
        }
    }

    sb_unlock(volume);
    rc = sb_span_write(volume, round->work, span);
    sb_lock(volume);
    return rc;
}

static int settle_span(struct round *round, unsigned spare, uint64_t first, unsigned count)
{
    struct sb_volume *volume = round->volume;
    struct sb_span *span = round->work->spans;
    int rc = sb_span_open(volume, round->work, span, first, count, true);
    if (rc)
        return rc;

    bool destroyed = volume->record.region[span->region].destroyed;
    if (choose_movable(round, span, spare, destroyed) && !destroyed)
        rc = copy_home(round, span);
    for (unsigned i = 0; i < count && rc == 0; i++) {
        if (destroyed)
            sb_span_set_state(span, i, SB_CLEAN);
        volume->statistics.settled_flakes += span->flakes[i].chosen;
        round->progress |= span->flakes[i].chosen;
    }
    if (rc == 0)
        sb_span_install(volume, span);
    sb_span_close(volume, span);
    return rc;
}

/* Moves a spare's flakes, taking together those in a row that share a leaf. */
static int empty_spare(struct round *round, unsigned spare)
{
    struct sb_volume *volume = round->volume;
    const struct sb_bits *taken = &volume->spares->spare[spare].taken;
    const uint64_t *holders = volume->spares->holders[spare];
    uint64_t leaf_mask = ~(uint64_t)(volume->layout.leaf_flakes - 1);

    for (unsigned i = 0; i < SB_NUGGET_FLAKES;) {
        int rc = sb_commit_make_room(volume);
        if (rc)
            return rc;
        uint64_t low = UINT64_MAX;
        uint64_t high = 0;
        for (; i < SB_NUGGET_FLAKES; i++) {
            if (!sb_bit(taken, i))
                continue;
            if (low <= high && (holders[i] & leaf_mask) != (low & leaf_mask))
                break;
            low = SB_MIN(low, holders[i]);
            high = SB_MAX(high, holders[i]);
        }
        rc = low <= high ? settle_span(round, spare, low, (unsigned)(high - low) + 1) : 0;
        round->error = rc ? rc : round->error;
        sb_settle_note_change(volume);
    }
    return 0;
}

static int settle_spare(struct round *round, unsigned spare)
{
    struct sb_volume *volume = round->volume;
    int rc = sb_commit_make_room(volume);
    if (rc)
        return rc;
    sb_adopt(volume, round->work, spare);

    round->blocked = false;
    rc = empty_spare(round, spare);
    if (rc == 0 && round->blocked) {
        rc = sb_commit_changes(volume);
        if (rc == 0)
            rc = empty_spare(round, spare);
    }
    round->progress |= !sb_bits_any(&volume->spares->spare[spare].taken);
    return rc;
}

/* Settles the spares that were least recently written, each once at most. */
static int settle_oldest(struct round *round)
{
    struct sb_volume *volume = round->volume;
    struct sb_bits tried = {0};
    int rc = 0;
    while (rc == 0 && !(round->optional && volume->stopping) &&
           sb_spares_want_settling(volume->spares, true)) {
        int victim = sb_spares_choose_victim(volume->spares, &tried);
        if (victim == SB_NO_SPARE)
            break;
        sb_bit_put(&tried, (unsigned)victim, true);
        rc = settle_spare(round, (unsigned)victim);
        sb_token_announce(volume, SB_SETTLER);
    }
    return rc;
}

uint64_t sb_settle_step(struct sb_volume *volume)
{
    if (!volume->settler->wanted)
        return UINT64_MAX;
    volume->settler->wanted = false;
    struct round round = start_round(volume);
    round.optional = true;
    if (volume->spares->known && sb_spares_want_settling(volume->spares, false))
        settle_oldest(&round);
    sb_token_return(volume, SB_SETTLER);
    return 0;
}

/* Whether a commit is all that is needed, if even that. */
static bool has_empty_spares(const struct sb_volume *volume)
{
    struct sb_census census = sb_spares_census(volume->spares);
    return census.free > 0 || census.draining >= volume->spares->count / 4;
}

int sb_settle_make_room(struct sb_volume *volume)
{
    while (sb_token_is_taken(volume, SB_SETTLER) && !has_empty_spares(volume))
        sb_token_await(volume, SB_SETTLER);

    if (!has_empty_spares(volume) || !sb_spares_any_held(volume->spares)) {
        struct round round = start_round(volume);
        int rc = settle_oldest(&round);
        sb_token_return(volume, SB_SETTLER);
        if (rc)
            return rc;
        if (round.error && !round.progress && !sb_spares_any_held(volume->spares))
            return round.error == -ENOSPC ? -ENOSPC : -EIO;
    }

    return sb_commit_soonest(volume); /* The commit in flight may free enough. */
}

void sb_settle_full_loan(struct sb_volume *volume, uint64_t nugget)
{
    int loan = sb_spares_loan(volume->spares, nugget, false);
    struct sb_workspace *work;
    if (loan == SB_NO_SPARE ||
        sb_bits_count(&volume->spares->spare[loan].taken) < SB_NUGGET_FLAKES ||
        sb_commit_admit(volume, &work) != 0)
        return;
    sb_adopt(volume, work, (unsigned)loan);
    sb_workspace_return(volume, work);
}
