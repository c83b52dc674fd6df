/*
 * A small flush in format 2: one delta to both copies of the log, the barrier, the bump. The pages
 * stay changed, and the places that were let go of stay held, until the next checkpoint.
 */
#include <errno.h>

#include "base/clock.h"
#include "volume/commit/private.h"
#include "volume/core/keys.h"
#include "volume/core/store_io.h"
#include "volume/space/changes.h"

enum {
    LOG_TRIES = 2 /* in a row, after which the log ends before that block until the next open */
};

bool sb_delta_close(struct sb_volume *volume)
{
    struct sb_commit *commit = volume->commit;
    const struct sb_record *last = &commit->last.record;
    if (commit->log_failures[last->deltas % SB_LOG_BLOCKS] >= LOG_TRIES)
        return false;
    /* Until a checkpoint of its own has finished, an open has not shut out other histories. */
    if (commit->in_flight || commit->finished == 0 || last->deltas == SB_LOG_BLOCKS ||
        !sb_changes_describe(volume, &commit->delta))
        return false;

    commit->delta.version = sb_tip_version(last) + 1;
    sb_commit_skip_past(volume, commit->delta.version);
    memcpy(commit->delta.previous, sb_tip_hash(last), SB_HASH_BYTES);
    commit->is_delta = volume->logged = true;
    commit->logged_at = commit->logged_at ? commit->logged_at : sb_now_ms();
    sb_commit_close(volume);
    return true;
}

static int write_delta(struct sb_volume *volume)
{
    struct sb_commit *commit = volume->commit;
    sb_next_keycount(volume, commit->delta.keycount);
    sb_delta_encode(commit->encoded, &commit->delta, sb_master(volume));
    struct sb_io copies[SB_RECORD_COPIES];
    for (unsigned copy = 0; copy < SB_RECORD_COPIES; copy++)
        copies[copy] =
            (struct sb_io){commit->encoded, SB_BLOCK_BYTES,
                           sb_log_offset(volume->layout.end, commit->last.record.deltas, copy)};
    int rc = sb_commit_unmark(volume);
    rc = rc ? rc : sb_save(volume, copies, SB_RECORD_COPIES);
    uint8_t *failures = &commit->log_failures[commit->last.record.deltas];
    *failures = rc == -EIO ? *failures + 1 : 0;
    return rc;
}

int sb_delta_run(struct sb_volume *volume)
{
    struct sb_commit *commit = volume->commit;
    struct sb_counter_value anchor = commit->anchor;
    uint64_t start = sb_now_ns();
    sb_unlock(volume);
    int rc = 0;
    if (!commit->durable)
        rc = write_delta(volume) != 0 ? -EAGAIN : sb_barrier(volume);
    if (rc == 0)
        rc = sb_commit_confirm(volume, commit->delta.version, commit->delta.hash, true, &anchor);
    sb_lock(volume);

    commit->last_duration_ns = sb_now_ns() - start;
    if (rc == -EAGAIN) {
        /* Its block is not written again, since it may be there after all. */
        commit->in_flight = false;
        commit->must_bump |= commit->bumps;
        sb_note_change(volume);
    }
    if (rc)
        return rc;

    struct sb_record *last = &commit->last.record;
    memcpy(last->delta_hashes[last->deltas++], commit->delta.hash, SB_HASH_BYTES);
    commit->anchor = anchor;
    commit->flushed = commit->open - 1;
    commit->in_flight = false;
    commit->last_wants_mark = commit->bumps;
    volume->statistics.commits++;
    volume->statistics.bumps += commit->bumps;
    return 0;
}
