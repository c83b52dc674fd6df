#include "volume/keeper.h"

#include "base/clock.h"
#include "volume/state.h"

#define COMMIT_BYTES (256 * SB_MIB)

enum {
    COMMIT_MS = 5000,
    RETRY_MS = 1000,
    PATROL_MS = 3000,
    BUMP_LEAD_MS = 2000, /* a bump takes time, and is to be done when its window ends */
};

uint64_t sb_keeper_bump_deadline(const struct sb_volume *volume)
{
    uint64_t window = volume->bump * UINT64_C(1000);
    uint64_t since = volume->commit.unbumped_at;
    return since ? since + window - SB_MIN(window / 4, BUMP_LEAD_MS) : UINT64_MAX;
}

static bool is_heavy(const struct sb_volume *volume)
{
    return volume->commit.open_bytes >= COMMIT_BYTES ||
           volume->tree.dirty_count >= volume->tree.dirty_limit * 3 / 4;
}

void sb_keeper_nudge(struct sb_volume *volume)
{
    bool stirred = volume->spares.stirred;
    volume->spares.stirred = false;
    if (is_heavy(volume) || (stirred && sb_spares_want_commit(&volume->spares)))
        pthread_cond_signal(&volume->commit.wake);
    if (stirred && !volume->settler.running && sb_spares_want_settling(&volume->spares, false)) {
        volume->settler.wanted = true;
        pthread_cond_signal(&volume->settler.wake);
    }
}

/* When a commit that no client waits for must start. */
static uint64_t commit_deadline(const struct sb_volume *volume)
{
    const struct sb_commit *commit = &volume->commit;
    if (!sb_is_writable(volume))
        return volume->failure_may_pass ? 0 : UINT64_MAX;
    if (commit->in_flight ||
        (commit->changed_at && (is_heavy(volume) || sb_spares_want_commit(&volume->spares))))
        return 0;
    uint64_t by_age = commit->changed_at ? commit->changed_at + COMMIT_MS : UINT64_MAX;
    uint64_t by_bump = sb_keeper_bump_deadline(volume);
    return SB_MIN(by_age, by_bump);
}

static void *run_committer(void *argument)
{
    struct sb_volume *volume = argument;
    struct sb_commit *commit = &volume->commit;
    uint64_t next_patrol = sb_now_ms() + PATROL_MS;
    uint64_t next_retry = 0;

    SB_LOCKED(&volume->lock);
    while (!volume->stopping || commit->waiters) {
        if (commit->running) {
            pthread_cond_wait(&commit->idle, &volume->lock);
            continue;
        }
        uint64_t now = sb_now_ms();
        uint64_t due = commit_deadline(volume);
        due = commit->waiters ? 0 : SB_MAX(due, next_retry);
        if (now >= next_patrol) {
            sb_unlock(volume);
            sb_volume_patrol(volume);
            sb_lock(volume);
            next_patrol = sb_now_ms() + PATROL_MS;
        } else if (now >= due) {
            if (sb_commit_through(volume, commit->finished + 1) != 0)
                next_retry = sb_now_ms() + RETRY_MS;
        } else {
            sb_cond_wait_until(&commit->wake, &volume->lock, SB_MIN(due, next_patrol));
        }
    }
    return NULL;
}

static void *run_settler(void *argument)
{
    struct sb_volume *volume = argument;
    SB_LOCKED(&volume->lock);
    while (!volume->stopping) {
        if (volume->settler.wanted) {
            volume->settler.wanted = false;
            sb_settle_ahead(volume);
        } else {
            pthread_cond_wait(&volume->settler.wake, &volume->lock);
        }
    }
    return NULL;
}

static void *run_converter(void *argument)
{
    struct sb_volume *volume = argument;
    SB_LOCKED(&volume->lock);
    while (!volume->stopping) {
        uint64_t next = sb_convert_step(volume);
        if (next == UINT64_MAX)
            pthread_cond_wait(&volume->converter.wake, &volume->lock);
        else if (next > 0)
            sb_cond_wait_until(&volume->converter.wake, &volume->lock, next);
    }
    return NULL;
}

enum sb_status sb_keeper_start(struct sb_volume *volume, struct sb_error *error)
{
    if (!volume->threads)
        return SB_OK;

    SB_LOCKED(&volume->lock);
    int rc = sb_thread_start(&volume->commit.thread, "sb-commit", run_committer, volume);
    volume->commit.has_thread = rc == 0;
    if (rc == 0 && !volume->read_only) {
        rc = sb_thread_start(&volume->settler.thread, "sb-settle", run_settler, volume);
        volume->settler.has_thread = rc == 0;
    }
    if (rc == 0 && !volume->read_only) {
        rc = sb_thread_start(&volume->converter.thread, "sb-convert", run_converter, volume);
        volume->converter.has_thread = rc == 0;
    }
    return rc ? sb_fail_errno(error, rc, "cannot start a thread") : SB_OK;
}

static void join(struct sb_volume *volume, pthread_t thread, bool *has_thread, pthread_cond_t *wake)
{
    if (!*has_thread)
        return;
    *has_thread = false;
    pthread_cond_signal(wake);
    sb_unlock(volume);
    pthread_join(thread, NULL);
    sb_lock(volume);
}

void sb_keeper_stop(struct sb_volume *volume)
{
    SB_LOCKED(&volume->lock);
    volume->stopping = true;
    join(volume, volume->converter.thread, &volume->converter.has_thread, &volume->converter.wake);
    join(volume, volume->settler.thread, &volume->settler.has_thread, &volume->settler.wake);
    join(volume, volume->commit.thread, &volume->commit.has_thread, &volume->commit.wake);
    volume->stopping = false;
}
