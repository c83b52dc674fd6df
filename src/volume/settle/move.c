/*
 * A batch is read at once, checked, and written in the order of its homes. It shares its claim with
 * readers until it installs, so no read waits for its I/O.
 *
 * A move authenticates what it copies. Recovery checks moved flakes, and would take a damaged one
 * for the sign of an unfinished commit.
 */
#include "volume/settle/move.h"

#include <errno.h>

#include "volume/commit/commit.h"
#include "volume/core/store_io.h"
#include "volume/space/span.h"
#include "volume/space/spares.h"

enum {
    DENSE = 4 /* a spare is read in one piece if one place in this many is wanted */
};

/* Neighbouring flakes of one leaf, in neighbouring places. */
struct run {
    struct sb_page *leaf;
    uint64_t first;
    unsigned count;
    unsigned index;    /* in the buffer */
    uint64_t from, to; /* on the store */
};

struct batch {
    struct sb_volume *volume;
    struct sb_workspace *work;
    const struct sb_bits *spares;
    bool one_spare; /* which the buffer then mirrors */
    uint8_t *buffer;
    struct sb_moved *moved;
    bool destroyed; /* its region is: the flakes are dropped */
    unsigned count, flakes;
    struct run runs[SB_NUGGET_FLAKES];
    int errors[SB_NUGGET_FLAKES]; /* by index in the buffer */
};

static uint8_t *buffer_at(const struct batch *batch, unsigned index)
{
    return batch->buffer + (size_t)index * SB_FLAKE_BYTES;
}

/* Adds a claimed flake, if it is still in one of the spares and can leave it. Each run pins its
 * leaf. */
static void add_flake(struct batch *batch, uint64_t flake)
{
    struct sb_volume *volume = batch->volume;
    struct sb_span *span = batch->work->spans;
    struct sb_page *leaf;
    int rc = sb_tree_get(volume, batch->work, 0, flake / volume->layout.leaf_flakes, &leaf);
    if (rc) {
        batch->moved->error = rc;
        return;
    }
    sb_span_view(volume, span, leaf, flake, 1);
    const struct sb_span_flake it = span->flakes[0];
    bool here =
        it.entry.state == SB_PARKED && sb_bit(batch->spares, sb_place_spare(it.entry.place));
    bool movable = here && (batch->destroyed || sb_span_home_is_free(span, 0));
    batch->moved->blocked |= here && !movable;
    unsigned index = batch->one_spare ? sb_place_index(it.entry.place) : batch->flakes;
    batch->flakes += movable;
    struct run *last = batch->count ? &batch->runs[batch->count - 1] : NULL;
    if (movable && !(last && last->leaf == leaf && last->first + last->count == flake &&
                     last->from + (uint64_t)last->count * SB_FLAKE_BYTES == it.offset)) {
        sb_span_send_home(volume, span, 0);
        batch->runs[batch->count++] =
            (struct run){leaf, flake, 1, index, it.offset, span->flakes[0].offset};
        return;
    }
    if (movable)
        last->count++;
    sb_tree_put(volume, leaf);
}

static int read_runs(const struct batch *batch)
{
    struct sb_io ios[SB_NUGGET_FLAKES];
    const struct run *lowest = batch->runs;
    unsigned end = 0;
    for (const struct run *run = batch->runs; run < batch->runs + batch->count; run++) {
        ios[run - batch->runs] = (struct sb_io){buffer_at(batch, run->index),
                                                (size_t)run->count * SB_FLAKE_BYTES, run->from};
        lowest = run->index < lowest->index ? run : lowest;
        end = SB_MAX(end, run->index + run->count);
    }
    if (!batch->one_spare || batch->flakes * DENSE < end - lowest->index)
        return sb_load(batch->volume, ios, batch->count);
    size_t length = (size_t)(end - lowest->index) * SB_FLAKE_BYTES;
    return sb_load(batch->volume,
                   &(struct sb_io){buffer_at(batch, lowest->index), length, lowest->from}, 1);
}

/* Whatever the one read did not bring whole is fetched again, with all the care of a client's read.
 */
static void check_run(struct batch *batch, const struct run *run, bool was_read)
{
    struct sb_volume *volume = batch->volume;
    struct sb_span *span = batch->work->spans;
    uint8_t *buffer = buffer_at(batch, run->index);
    sb_lock(volume);
    sb_span_view(volume, span, run->leaf, run->first, run->count);
    sb_unlock(volume);
    if (!(was_read && sb_span_is_authentic(volume, batch->work, span, buffer)) &&
        sb_span_fetch(volume, batch->work, span, buffer, false) != 0)
        sb_span_report(volume, span);
    for (unsigned i = 0; i < run->count; i++)
        batch->errors[run->index + i] = span->flakes[i].error;
}

static int write_runs(const struct batch *batch, const struct run *runs, unsigned count)
{
    struct sb_io ios[SB_NUGGET_FLAKES];
    size_t io_count = 0;
    for (const struct run *run = runs; run < runs + count; run++)
        for (unsigned i = 0; i < run->count; i++)
            if (batch->errors[run->index + i] == 0)
                sb_io_append(ios, &io_count, buffer_at(batch, run->index + i),
                             run->to + (uint64_t)i * SB_FLAKE_BYTES);
    return batch->volume->missing_ballast ? -ENOSPC
                                          : sb_save_or_remap(batch->volume, ios, io_count);
}

/* Without the lock. After a failed write it goes run by run, so that one bad place stops no other.
 */
static void copy(struct batch *batch)
{
    bool was_read = read_runs(batch) == 0;
    for (unsigned i = 0; i < batch->count; i++)
        check_run(batch, &batch->runs[i], was_read);
    int failure = write_runs(batch, batch->runs, batch->count);
    for (const struct run *run = batch->runs; failure && run < batch->runs + batch->count; run++) {
        int rc = batch->count == 1 ? failure : write_runs(batch, run, 1);
        for (unsigned i = 0; rc && i < run->count; i++)
            batch->errors[run->index + i] = rc;
    }
}

static void install_run(struct batch *batch, const struct run *run)
{
    struct sb_volume *volume = batch->volume;
    struct sb_span *span = batch->work->spans;
    sb_span_view(volume, span, run->leaf, run->first, run->count);
    for (unsigned i = 0; i < run->count; i++) {
        int error = batch->errors[run->index + i];
        if (batch->destroyed) {
            sb_span_set_state(span, i, SB_CLEAN);
        } else if (error == -EBADMSG) {
            sb_span_give_up(span, i);
        } else if (error) {
            batch->moved->error = error; /* It stays parked: the next try may work. */
            span->flakes[i].chosen = false;
        } else {
            sb_span_send_home(volume, span, i);
        }
        batch->moved->flakes += span->flakes[i].chosen;
        volume->statistics.settled_flakes += span->flakes[i].chosen;
    }
    sb_span_install(volume, span);
    sb_tree_put(volume, run->leaf);
}

static void move_batch(struct batch *batch, const uint64_t *flakes, size_t count)
{
    struct sb_volume *volume = batch->volume;
    struct sb_claim claim;
    sb_claim_take_scattered(&volume->claims, &volume->lock, &claim, flakes, count);
    batch->destroyed = volume->record.region[sb_region_of(&volume->record, flakes[0])].destroyed;
    batch->count = batch->flakes = 0;
    for (size_t i = 0; i < count; i++)
        add_flake(batch, flakes[i]);

    if (batch->count > 0 && !batch->destroyed) {
        sb_unlock(volume);
        copy(batch);
        sb_lock(volume);
    }
    sb_claim_upgrade(&volume->claims, &volume->lock, &claim);
    for (unsigned i = 0; i < batch->count; i++)
        install_run(batch, &batch->runs[i]);
    sb_claim_drop(&volume->claims, &claim);
}

/* Lists the leaves of the first flakes that one batch can take, and says how many flakes those are.
 */
static size_t plan_batch(const struct sb_volume *volume, const uint64_t *flakes, size_t count,
                         uint64_t *leaves, size_t *leaf_count)
{
    unsigned region = sb_region_of(&volume->record, flakes[0]);
    size_t most = sb_tree_load(volume).batch;
    size_t taken = *leaf_count = 0;
    count = SB_MIN(count, SB_NUGGET_FLAKES);
    for (; taken < count && sb_region_of(&volume->record, flakes[taken]) == region; taken++) {
        uint64_t leaf = flakes[taken] / volume->layout.leaf_flakes;
        if (taken > 0 && leaf == leaves[*leaf_count - 1])
            continue;
        if (*leaf_count == most)
            break;
        leaves[(*leaf_count)++] = leaf;
    }
    return taken;
}

int sb_move_home(struct sb_volume *volume, const struct sb_bits *spares,
                 struct sb_move_memory *memory, struct sb_moved *moved)
{
    struct batch batch = {volume,         sb_own_workspace(volume, SB_SETTLER),
                          spares,         sb_bits_count(spares) == 1,
                          memory->buffer, .moved = moved};
    uint64_t *flakes = memory->flakes;
    size_t count = sb_spares_list(volume->spares, spares, flakes);
    for (size_t done = 0; done < count;) {
        uint64_t leaves[SB_MAX_BATCH];
        size_t leaf_count;
        size_t taken = plan_batch(volume, flakes + done, count - done, leaves, &leaf_count);
        sb_tree_prefetch(volume, batch.work, 0, leaves, leaf_count);
        int rc = sb_commit_make_room(volume);
        if (rc)
            return rc;
        move_batch(&batch, flakes + done, taken);
        done += taken;
        if (!batch.one_spare && sb_commit_is_heavy(volume))
            sb_wake(volume, SB_COMMITTER);
    }
    return 0;
}
