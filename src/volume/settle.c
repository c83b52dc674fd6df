#include "volume/settle.h"

#include <errno.h>

#include "base/log.h"
#include "volume/adopt.h"
#include "volume/keeper.h"
#include "volume/state.h"

/* One round of settling. */
struct round {
    struct sb_volume *volume;
    struct sb_work *work;
    bool optional; /* no writer waits for it, so closing the volume ends it */
    bool progress;
    bool blocked; /* a flake stayed, because a commit still refers to its home place */
    int error;    /* why a flake stayed otherwise */
};

static struct round start_round(struct sb_volume *volume)
{
    while (volume->settler.running)
        pthread_cond_wait(&volume->settler.idle, &volume->lock);
    volume->settler.running = true;
    return (struct round){.volume = volume, .work = volume->workshop.settler};
}

static void end_round(const struct round *round)
{
    sb_work_rest(round->work);
    round->volume->settler.running = false;
    pthread_cond_broadcast(&round->volume->settler.idle);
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
        const uint8_t *record = leaf->data + sb_flake_at(&volume->layout, flake);
        if (sb_state_of(record) == SB_PARKED)
            sb_spares_found(&volume->spares, sb_get_le16(record + SB_AT_PLACE), flake);
    }
    sb_tree_put(volume, leaf);
    return 0;
}

int sb_settle_find_parked(struct sb_volume *volume)
{
    struct sb_settler *settler = &volume->settler;
    struct round round = start_round(volume);
    uint64_t end = sb_level_pages(&volume->layout, volume->record.nuggets, 0);
    int rc = 0;
    while (settler->blind && rc == 0) {
        rc = sb_tree_seek(volume, round.work, SB_PARKED_BELOW, &settler->unread_leaf, end);
        if (rc == 0 && settler->unread_leaf == end)
            settler->blind = false;
        else if (rc == 0)
            rc = find_parked_in(&round, settler->unread_leaf);
        settler->unread_leaf += rc == 0;
    }
    end_round(&round);

    if (rc && rc != -ENOTCONN && sb_is_news(volume, SB_FRONT_BYTES - 1))
        SB_LOG_UNLOCKED(
            volume, SB_LOG_ERROR, "%s: part of the tree that lists parked flakes %s",
            volume->store->name,
            rc == -EBADMSG
                ? "is damaged, so overwrites will fail; close the volume and run sb-ctl repair"
                : "cannot be read, so overwrites will fail until it can; check the store");
    return rc ? -EIO : 0;
}

/* Chooses the span's flakes that are in this spare and can leave it. */
static bool choose_movable(struct round *round, struct sb_span *span, unsigned spare,
                           bool destroyed)
{
    bool any = false;
    for (unsigned i = 0; i < span->count; i++) {
        struct sb_span_flake *flake = &span->flakes[i];
        bool here =
            flake->record.state == SB_PARKED && sb_place_spare(flake->record.place) == spare;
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
    const struct sb_bits *taken = &volume->spares.spare[spare].taken;
    const uint64_t *holders = volume->spares.holders[spare];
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
        sb_keeper_nudge(volume);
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
    round->progress |= !sb_bits_any(&volume->spares.spare[spare].taken);
    return rc;
}

/* Settles the spares that were least recently written, each once at most. */
static int settle_oldest(struct round *round)
{
    struct sb_volume *volume = round->volume;
    struct sb_bits tried = {0};
    int rc = 0;
    while (rc == 0 && !(round->optional && volume->stopping) &&
           sb_spares_want_settling(&volume->spares, true)) {
        int victim = sb_spares_choose_victim(&volume->spares, &tried);
        if (victim == SB_NO_SPARE)
            break;
        sb_bit_put(&tried, (unsigned)victim, true);
        rc = settle_spare(round, (unsigned)victim);
        pthread_cond_broadcast(&volume->settler.idle);
    }
    return rc;
}

void sb_settle_ahead(struct sb_volume *volume)
{
    struct round round = start_round(volume);
    round.optional = true;
    if (!volume->settler.blind && sb_spares_want_settling(&volume->spares, false))
        settle_oldest(&round);
    end_round(&round);
}

/* Whether a commit is all that is needed, if even that. */
static bool has_empty_spares(const struct sb_volume *volume)
{
    struct sb_census census = sb_spares_census(&volume->spares);
    return census.free > 0 || census.draining >= volume->spares.count / 4;
}

int sb_settle_make_room(struct sb_volume *volume)
{
    while (volume->settler.running && !has_empty_spares(volume))
        pthread_cond_wait(&volume->settler.idle, &volume->lock);

    if (!has_empty_spares(volume) || !sb_spares_any_held(&volume->spares)) {
        struct round round = start_round(volume);
        int rc = settle_oldest(&round);
        end_round(&round);
        if (rc)
            return rc;
        if (round.error && !round.progress && !sb_spares_any_held(&volume->spares))
            return round.error == -ENOSPC ? -ENOSPC : -EIO;
    }

    /* The commit in flight may free enough. */
    const struct sb_commit *commit = &volume->commit;
    return commit->in_flight ? sb_commit_through(volume, commit->open - 1)
                             : sb_commit_changes(volume);
}

void sb_settle_full_loan(struct sb_volume *volume, uint64_t nugget)
{
    int loan = sb_spares_loan(&volume->spares, nugget, false);
    struct sb_work *work;
    if (loan == SB_NO_SPARE ||
        sb_bits_count(&volume->spares.spare[loan].taken) < SB_NUGGET_FLAKES ||
        sb_commit_admit(volume, &work) != 0)
        return;
    sb_adopt(volume, work, (unsigned)loan);
    sb_work_return(volume, work);
}
