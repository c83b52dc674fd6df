#include "volume/commit/replay.h"

#include <errno.h>
#include <inttypes.h>

#include "superblocks/log.h"
#include "volume/commit/commit.h"
#include "volume/commit/recover.h"
#include "volume/core/keys.h"
#include "volume/core/outage.h"
#include "volume/space/span.h"
#include "volume/space/spares.h"

struct replay {
    struct sb_volume *volume;
    struct sb_workspace *work;
    bool force;
};

/* A writable open gives a page up for good, so no one outage may be the reason. */
static int get_page(const struct replay *replay, unsigned level, uint64_t index,
                    struct sb_page **page)
{
    struct sb_volume *volume = replay->volume;
    int rc = sb_tree_get(volume, replay->work, level, index, page);
    if (rc == 0 || volume->read_only)
        return rc;
    sb_unlock(volume);
    rc = sb_await_store(volume);
    sb_lock(volume);
    return rc ? -ENOTCONN : sb_tree_get(volume, replay->work, level, index, page);
}

/*
 * Pins a leaf. A page on its path that is damaged is given up: were it passed over, and to come
 * back, it would show flakes as they were before a flush.
 */
static int reach_leaf(const struct replay *replay, uint64_t leaf, struct sb_page **page)
{
    struct sb_volume *volume = replay->volume;
    unsigned level = sb_tree_top(volume) + 1;
    int rc = sb_tree_get(volume, replay->work, level, 0, page);
    while (rc == 0 && level-- > 0) {
        struct sb_page *parent = *page;
        uint64_t index = sb_page_above(level, leaf);
        rc = get_page(replay, level, index, page);
        if (rc == -EBADMSG || (rc == -EIO && replay->force)) {
            sb_tree_give_up(volume, parent, index);
            uint64_t flakes = sb_first_leaf(level, 1) * volume->layout.leaf_flakes;
            sb_spares_let_go_of_flakes(volume->spares, index * flakes, flakes);
            rc = sb_tree_get(volume, replay->work, level, index, page);
        }
        sb_tree_put(volume, parent);
    }
    return rc;
}

/*
 * Makes the workspace's span what the run says, choosing the flakes that it changes. False if they
 * have no known home, and so stay lost.
 */
static bool overlay(const struct replay *replay, struct sb_page *leaf,
                    const struct sb_delta_run *run)
{
    struct sb_volume *volume = replay->volume;
    const struct sb_layout *layout = &volume->layout;
    struct sb_span *span = replay->work->spans;
    size_t at = sb_entry_at(layout, run->first);
    size_t length = (size_t)run->count * layout->entry_bytes;
    uint8_t *entries = replay->work->block + at;
    if (run->entries)
        memcpy(entries, run->entries, length);
    else
        memset(entries, 0, length);

    uint32_t home = sb_link_decode(sb_page_link(leaf)).home;
    span->leaf = leaf;
    sb_span_decode(span, layout, &volume->record, replay->work->block, home, run->first,
                   run->count);
    /* A flake that changed twice is listed twice. */
    for (size_t i = 0; i < run->count; i++)
        span->flakes[i].chosen =
            memcmp(entries + i * layout->entry_bytes, leaf->data + at + i * layout->entry_bytes,
                   layout->entry_bytes) != 0;
    return home != SB_UNKNOWN_HOME;
}

/* 0 if the flakes are on the store, -EBADMSG if one is not, or a read error. */
static int check_span(const struct replay *replay)
{
    struct sb_volume *volume = replay->volume;
    struct sb_span *span = replay->work->spans;
    if (volume->record.region[span->region].destroyed)
        return 0;
    for (unsigned i = 0; i < span->count; i++)
        span->flakes[i].chosen &= sb_holds_data(&span->flakes[i].entry);
    sb_unlock(volume);
    int rc = sb_span_fetch(volume, replay->work, span, replay->work->buffer, false);
    sb_lock(volume);
    for (unsigned i = 0; i < span->count; i++)
        rc = span->flakes[i].error == -EBADMSG ? -EBADMSG : rc;
    return rc == -EIO && replay->force ? 0 : rc;
}

/* Checks or installs each run. -ENOTSUP if the delta says what no writer would. */
static int visit_runs(const struct replay *replay, const struct sb_delta *delta, bool install)
{
    struct sb_volume *volume = replay->volume;
    struct sb_delta_run run;
    int rc = 0;
    for (size_t at = 0; at < delta->length && rc == 0;) {
        struct sb_tree_load load = sb_tree_load(volume);
        if (!sb_delta_next(delta, &volume->layout, &at, &run) ||
            run.first >= volume->record.nuggets * SB_NUGGET_FLAKES ||
            load.dirty > SB_MAX_LOGGED_PAGES)
            return -ENOTSUP;

        struct sb_page *leaf;
        rc = reach_leaf(replay, run.first / volume->layout.leaf_flakes, &leaf);
        if (rc)
            return rc;
        bool housed = overlay(replay, leaf, &run);
        if (housed && install)
            sb_span_install(volume, replay->work->spans);
        else if (housed)
            rc = check_span(replay);
        sb_tree_put(volume, leaf);
    }
    return rc;
}

/* Rule 4. A delta is written only after the barrier of the one before: only the last is in doubt.
 */
static int replay_log(const struct replay *replay, struct sb_record *record, bool last_finished)
{
    struct sb_volume *volume = replay->volume;
    for (unsigned index = 0; index < record->deltas; index++) {
        struct sb_delta delta;
        sb_unlock(volume);
        int rc = sb_log_read(&delta, &volume->watched, volume->layout.end, record, index,
                             sb_master(volume));
        sb_lock(volume);
        if (rc || !sb_equal(delta.hash, record->delta_hashes[index], SB_HASH_BYTES))
            return -EIO;

        if (index + 1 == record->deltas && !last_finished)
            rc = visit_runs(replay, &delta, false);
        if (rc == -EBADMSG) {
            SB_LOG_UNLOCKED(volume, SB_LOG_WARNING,
                            "%s: commit %" PRIu64 " never finished; taking the one before",
                            volume->store->name, delta.version);
            record->deltas--;
            return 0;
        }
        rc = rc ? rc : visit_runs(replay, &delta, true);
        if (rc)
            return rc;
    }
    return 0;
}

enum sb_status sb_replay(struct sb_volume *volume, const struct sb_counter_value *anchor,
                         bool force, struct sb_error *error)
{
    const struct sb_last_commit *last = sb_commit_last(volume);
    sb_commit_load_table(volume);
    if (last->record.deltas == 0)
        return SB_OK;

    SB_AUTO(sb_record_wipe) struct sb_record record = last->record;
    bool finished = sb_anchor_names(anchor, &record, sb_master(volume)) ||
                    sb_recover_is_marked(volume, &record);
    const struct replay replay = {volume, sb_own_workspace(volume, SB_COMMITTER), force};
    SB_LOCKED(&volume->lock);
    volume->logged = true; /* Rule 1: the deltas refer to every place that they let go of. */
    int rc = replay_log(&replay, &record, finished);
    sb_commit_follow(volume, &record, last->place, true);
    if (rc == -ENOTSUP)
        return sb_fail(error, SB_IO, "the log of %s is too new; upgrade StrongBox",
                       volume->store->name);
    if (rc)
        return sb_fail(error, SB_IO,
                       "cannot read all that the log of %s refers to; check the store, and only if "
                       "the fault stays, %s gives up what cannot be read",
                       volume->store->name, sb_term(FORCE));
    return SB_OK;
}
