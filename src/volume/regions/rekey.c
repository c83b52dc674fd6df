#include "volume/regions/rekey.h"

#include <errno.h>
#include <inttypes.h>

#include "base/clock.h"
#include "volume/commit/changeover.h"
#include "volume/commit/commit.h"
#include "volume/commit/copies.h"
#include "volume/core/keys.h"
#include "volume/core/store_io.h"
#include "volume/io/change.h"
#include "volume/regions/convert.h"
#include "volume/regions/scrub.h"

enum {
    CLIENT_SHARE =
        3, /* while clients are busy, each step is followed by this many times its length */
    MAX_PAUSE_MS = 250,
    REPORT_MS = 20,
    SAVE_STEPS = 4096, /* of scrubbing, which a crash may undo */
};

/* One thread takes the steps: the converter, or if there is none, the caller who waits. */
struct sb_rekeyer {
    bool begun; /* this pass has taken up from where the record says */
    uint64_t leaf;
    int missed; /* why a flake or page still has the old keys */
    struct sb_scrub scrub;
    unsigned unsaved_steps;

    bool stepping;
    struct sb_error outcome; /* after a failure, no step is taken until somebody asks again */
    uint64_t client_bytes, resume_ns;
};

int sb_rekey_new(struct sb_volume *volume)
{
    volume->rekeyer = calloc(1, sizeof(*volume->rekeyer));
    return volume->rekeyer ? 0 : -ENOMEM;
}

static uint64_t leaf_count(const struct sb_volume *volume)
{
    return sb_level_pages(&volume->layout, volume->record.nuggets, 0);
}

/*
 * Has the old pages on the way down to a leaf written again. `level` becomes that of the last one
 * looked at. -ENOENT if that is not on the store.
 */
static int renew_path(struct sb_volume *volume, struct sb_workspace *work, uint64_t leaf,
                      unsigned *level)
{
    struct sb_page *page;
    *level = sb_tree_top(volume) + 1;
    int rc = sb_tree_get(volume, work, *level, 0, &page);
    while (rc == 0 && *level > 0) {
        struct sb_page *parent = page;
        uint64_t index = sb_page_above(--*level, leaf);
        uint8_t flags = parent->data[sb_link_at(index) + SB_AT_FLAGS];
        rc = flags & SB_WRITTEN ? sb_tree_get(volume, work, *level, index, &page) : -ENOENT;
        if (rc == 0 && sb_generation_of(flags) != sb_generation(volume))
            sb_tree_dirty(volume, page);
        sb_tree_put(volume, parent);
    }
    if (rc == 0)
        sb_tree_put(volume, page);
    return rc;
}

static int renew_flakes(struct sb_volume *volume, uint64_t leaf, int *missed)
{
    unsigned count = volume->layout.leaf_flakes;
    unsigned number = sb_region_of(&volume->record, leaf * count);
    const struct sb_region *region = &volume->record.region[number];
    uint64_t first = leaf * count - sb_region_first_flake(region);
    int rc = region->destroyed ? 0 : sb_convert_flakes(volume, number, first, count, missed);
    /* A copy of the store from before the panic has their key, so their places are scrubbed too. */
    return region->destroyed ? sb_change_clean(volume, 1U << number, first, count) : rc;
}

/* What cannot be read is passed over, and keeps the old keys alive: it may yet come back. */
static int renew_next(struct sb_volume *volume)
{
    struct sb_rekeyer *rekeyer = volume->rekeyer;
    struct sb_workspace *work;
    int rc = sb_commit_admit(volume, &work);
    if (rc)
        return rc;
    unsigned level;
    int missed = renew_path(volume, work, rekeyer->leaf, &level);
    sb_workspace_return(volume, work);
    rc = missed ? 0 : renew_flakes(volume, rekeyer->leaf, &missed);
    if (rc)
        return rc;

    if (missed && missed != -ENOENT)
        rekeyer->missed = missed;
    uint64_t next = sb_first_leaf(level, sb_page_above(level, rekeyer->leaf) + 1);
    rekeyer->leaf = SB_MIN(next, leaf_count(volume));
    if (!rekeyer->missed)
        volume->record.rekey.leaf = rekeyer->leaf;
    return 0;
}

static enum sb_status fail_to_go_on(const struct sb_volume *volume, int rc, struct sb_error *error)
{
    SB_TRY(sb_need_writable(volume, error));
    if (rc == -EBADMSG)
        return sb_fail(error, SB_INTEGRITY,
                       "part of %s is damaged, so its rekey is not finished; run sb-ctl repair, "
                       "and then sb-ctl rekey",
                       volume->store->name);
    enum sb_status status =
        sb_fail_errno(error, rc, "cannot finish the rekey of %s", volume->store->name);
    return sb_fail(error, status, "%s; check the store, and sb-ctl rekey resumes", error->message);
}

static enum sb_status drop_old_keys(struct sb_volume *volume, struct sb_error *error)
{
    if (volume->rekeyer->missed)
        return fail_to_go_on(volume, volume->rekeyer->missed, error);
    SB_TRY(sb_commit_and_bump(volume, error));
    sb_keys_drop_old(volume);
    sb_workspaces_forget(volume);
    volume->record.rekey.stage = SB_REKEY_SCRUBBING;
    volume->record.rekey.leaf = volume->rekeyer->scrub.position = 0;
    return sb_commit_to_both_places(volume, error);
}

/* A record can outlast a cut that the writes beside it do not, and recovery checks no zeros. */
static int save_scrubbing(struct sb_volume *volume)
{
    struct sb_rekeyer *rekeyer = volume->rekeyer;
    sb_unlock(volume);
    int rc = sb_barrier(volume);
    sb_lock(volume);
    if (rc == 0 && rekeyer->scrub.unwritable == 0) {
        volume->record.rekey.leaf = SB_MIN(rekeyer->scrub.position, leaf_count(volume));
        sb_note_change(volume);
    }
    rekeyer->unsaved_steps = 0;
    return rc;
}

static enum sb_status conclude(struct sb_volume *volume, struct sb_error *error)
{
    int rc = save_scrubbing(volume);
    if (rc)
        return fail_to_go_on(volume, rc, error);
    volume->record.rekey.stage = SB_REKEY_DONE;
    volume->record.rekey.leaf = 0;
    SB_TRY(sb_overwrite_old_records(volume, error));
    SB_TRY(sb_heal_headers(volume, error));
    if (volume->rekeyer->scrub.unwritable)
        return sb_fail(error, SB_IO,
                       "%s is rekeyed, but %" PRIu64 " free blocks could not be overwritten, and "
                       "may hold data that the old keys open; check the store",
                       volume->store->name, volume->rekeyer->scrub.unwritable);
    SB_LOG_UNLOCKED(volume, SB_LOG_INFO, "the rekey of %s is finished", volume->store->name);
    return SB_OK;
}

static enum sb_status advance(struct sb_volume *volume, struct sb_error *error)
{
    struct sb_rekeyer *rekeyer = volume->rekeyer;
    if (!rekeyer->begun) {
        rekeyer->begun = true;
        rekeyer->leaf = SB_MIN(volume->record.rekey.leaf, leaf_count(volume));
        rekeyer->scrub = (struct sb_scrub){.position = rekeyer->leaf};
        rekeyer->missed = 0;
    }

    int rc;
    if (volume->record.rekey.stage == SB_REKEY_SEALING) {
        if (rekeyer->leaf == leaf_count(volume))
            return drop_old_keys(volume, error);
        rc = renew_next(volume);
    } else {
        if (rekeyer->scrub.position == sb_scrub_end(volume))
            return conclude(volume, error);
        rc = ++rekeyer->unsaved_steps == SAVE_STEPS ? save_scrubbing(volume)
                                                    : sb_scrub_step(volume, &rekeyer->scrub);
    }
    return rc ? fail_to_go_on(volume, rc, error) : SB_OK;
}

static bool has_work(const struct sb_volume *volume)
{
    return volume->record.rekey.stage != SB_REKEY_DONE && volume->rekeyer->outcome.status == SB_OK;
}

static enum sb_status take_step(struct sb_volume *volume, struct sb_error *error)
{
    struct sb_rekeyer *rekeyer = volume->rekeyer;
    rekeyer->stepping = true;
    enum sb_status status = advance(volume, error);
    rekeyer->stepping = false;
    rekeyer->begun = status == SB_OK && volume->record.rekey.stage != SB_REKEY_DONE;
    if (status != SB_OK)
        rekeyer->outcome = *error;
    return status;
}

uint64_t sb_rekey_step(struct sb_volume *volume)
{
    struct sb_rekeyer *rekeyer = volume->rekeyer;
    if (!has_work(volume))
        return UINT64_MAX;
    uint64_t start = sb_now_ns();
    if (rekeyer->resume_ns > start)
        return sb_div_up(rekeyer->resume_ns, 1000000);

    struct sb_error error;
    if (take_step(volume, &error) != SB_OK)
        SB_LOG_UNLOCKED(volume, SB_LOG_WARNING, "%s", error.message);

    /* Pauses are in whole milliseconds, so what one overshoots is credited to the next steps. */
    const struct sb_statistics *statistics = &volume->statistics;
    uint64_t client_bytes = statistics->client_read_bytes + statistics->client_written_bytes;
    uint64_t spent = SB_MIN(sb_now_ns() - start, UINT64_C(1000000) * MAX_PAUSE_MS / CLIENT_SHARE);
    if (client_bytes != rekeyer->client_bytes)
        rekeyer->resume_ns =
            SB_MAX(rekeyer->resume_ns, start - 1000000) + (CLIENT_SHARE + 1) * spent;
    rekeyer->client_bytes = client_bytes;

    /* Cached pages need no I/O, and a long run of them would keep everybody else out. */
    sb_unlock(volume);
    sb_lock(volume);
    return 0;
}

enum sb_status sb_volume_begin_rekey(struct sb_volume *volume,
                                     const struct sb_succession *succession, struct sb_error *error)
{
    SB_LOCKED(&volume->lock);
    if (volume->rekeyer->stepping)
        return sb_fail(error, SB_BUSY, "%s is being rekeyed already", volume->store->name);
    volume->rekeyer->outcome = (struct sb_error){0};
    enum sb_status status = sb_change_over(volume, succession, error);
    sb_wake(volume, SB_CONVERTER);
    return status;
}

/* Each of the two passes counts for half of the volume. */
static bool report(struct sb_volume *volume, const struct sb_progress *progress)
{
    const struct sb_rekeyer *rekeyer = volume->rekeyer;
    uint64_t leaves = leaf_count(volume);
    uint64_t half_leaf = (uint64_t)volume->layout.leaf_flakes * SB_FLAKE_BYTES / 2;
    uint64_t done = volume->record.rekey.stage == SB_REKEY_SEALING ? 0 : leaves;
    if (volume->record.rekey.stage == SB_REKEY_DONE)
        done += leaves;
    else if (rekeyer->begun)
        done += done ? SB_MIN(rekeyer->scrub.position, leaves) : rekeyer->leaf;
    else
        done += SB_MIN(volume->record.rekey.leaf, leaves);

    sb_unlock(volume);
    bool go_on = !progress || !progress->report ||
                 progress->report(progress->context, done * half_leaf, 2 * leaves * half_leaf);
    sb_lock(volume);
    return go_on;
}

enum sb_status sb_volume_finish_rekey(struct sb_volume *volume, const struct sb_progress *progress,
                                      struct sb_error *error)
{
    struct sb_rekeyer *rekeyer = volume->rekeyer;
    SB_LOCKED(&volume->lock);
    SB_TRY(sb_need_writable(volume, error));
    if (volume->record.rekey.stage != SB_REKEY_DONE)
        rekeyer->outcome = (struct sb_error){0};
    sb_wake(volume, SB_CONVERTER);

    while (has_work(volume) || rekeyer->stepping) {
        if (volume->in_background || rekeyer->stepping) {
            sb_unlock(volume);
            sb_sleep_ms(REPORT_MS);
            sb_lock(volume);
        } else {
            SB_TRY(take_step(volume, error));
        }
        if (!report(volume, progress) && has_work(volume))
            return sb_fail(error, SB_IO,
                           "the rekey of %s was interrupted; it goes on while the volume is open",
                           volume->store->name);
    }
    return (*error = rekeyer->outcome).status;
}
