#include "volume/commit.h"

#include <errno.h>

#include "base/clock.h"
#include "base/log.h"
#include "volume/anchor.h"
#include "volume/discard.h"
#include "volume/keeper.h"
#include "volume/page.h"
#include "volume/state.h"

int sb_commit_init(struct sb_volume *volume)
{
    struct sb_commit *commit = &volume->commit;
    size_t pages = volume->tree.dirty_capacity;
    commit->open = 1;
    if (volume->read_only)
        return 0;
    commit->pages = calloc(pages, sizeof(struct sb_page *));
    commit->links = calloc(pages, sizeof(*commit->links));
    commit->snapshots = aligned_alloc(SB_BLOCK_BYTES, pages * SB_BLOCK_BYTES);
    commit->ios = calloc(2 * pages, sizeof(*commit->ios));
    return commit->pages && commit->links && commit->snapshots && commit->ios ? 0 : -ENOMEM;
}

void sb_commit_destroy(struct sb_volume *volume)
{
    free(volume->commit.pages);
    free(volume->commit.links);
    free(volume->commit.snapshots);
    free(volume->commit.ios);
}

void sb_commit_take_token(struct sb_volume *volume)
{
    while (volume->commit.running)
        pthread_cond_wait(&volume->commit.idle, &volume->lock);
    volume->commit.running = true;
}

void sb_commit_return_token(struct sb_volume *volume)
{
    sb_work_rest(volume->workshop.committer);
    volume->commit.running = false;
    pthread_cond_broadcast(&volume->commit.idle);
}

void sb_commit_note_change(struct sb_volume *volume)
{
    struct sb_commit *commit = &volume->commit;
    if (commit->changed_at)
        return;
    commit->changed_at = sb_now_ms();
    if (!commit->unbumped_at && volume->bump <= SB_BUMP_MAX_SECONDS && !volume->counter->absent) {
        commit->unbumped_at = commit->changed_at;
        pthread_cond_signal(&commit->wake); /* Its next deadline may be after this one. */
    }
}

static void take_snapshot(struct sb_volume *volume, struct sb_page *page)
{
    struct sb_commit *commit = &volume->commit;
    page->snapshot = commit->snapshots + commit->page_count * SB_BLOCK_BYTES;
    commit->pages[commit->page_count++] = page;
    memcpy(page->snapshot, page->data, SB_BLOCK_BYTES);
    if (page->level == 0)
        sb_clear_journal(page->data, SB_BLOCK_BYTES, volume->layout.record_bytes);
    sb_held_close(&page->held);
    page->dirty = false; /* Its pin passes to the commit. */
}

/* Step 1. */
static void close_transaction(struct sb_volume *volume)
{
    struct sb_commit *commit = &volume->commit;
    struct sb_tree *tree = &volume->tree;

    commit->page_count = 0;
    for (unsigned level = 0; level <= tree->top; level++)
        for (size_t i = 0; i < tree->dirty_count; i++)
            if (tree->dirty[i]->level == level)
                take_snapshot(volume, tree->dirty[i]);
    tree->dirty_count = 0;
    sb_spares_close_transaction(&volume->spares);

    commit->record = volume->record;
    commit->record.version = commit->highest_version + 1;
    commit->record.base = commit->anchor;
    tree->root.snapshot = commit->record.roots;

    commit->bumps =
        !volume->counter->absent && (volume->bump > SB_BUMP_MAX_SECONDS || commit->must_bump ||
                                     sb_keeper_bump_deadline(volume) <= sb_now_ms());
    if (commit->bumps)
        commit->unbumped_at = 0;
    commit->must_bump = false;
    commit->changed_at = 0;
    commit->open_bytes = 0;
    commit->open++;
    commit->in_flight = true;
    commit->sealed = commit->durable = false;
}

static uint8_t *link_in_snapshot(const struct sb_page *page)
{
    return page->parent->snapshot + sb_link_at(page->index);
}

/* Seals each page and records it in its parent's snapshot, up to the commit record. */
static int seal(struct sb_volume *volume)
{
    struct sb_commit *commit = &volume->commit;
    commit->io_count = 0;
    for (size_t i = 0; i < commit->page_count; i++) {
        const struct sb_page *page = commit->pages[i];
        struct sb_link *link = &commit->links[i];
        *link = sb_link_decode(link_in_snapshot(page));
        int rc = sb_page_seal(volume, volume->workshop.committer, page->level, page->index,
                              page->snapshot, link);
        if (rc) {
            struct sb_error why;
            sb_fail_errno(&why, rc, "cannot seal the tree");
            sb_give_up(volume, &why);
            return -EIO;
        }
        sb_link_encode(link_in_snapshot(page), link);

        unsigned twin = (link->flags & SB_TWIN) != 0;
        for (unsigned copy = 0; copy < sb_page_copies(page->level); copy++)
            sb_io_append(commit->ios, &commit->io_count, page->snapshot,
                         sb_page_offset(&volume->layout, page->level, page->index, twin, copy));
    }
    commit->encoded_length = sb_record_encode(commit->encoded, &commit->record, sb_master(volume));
    commit->sealed = true;
    return 0;
}

/* A record that is still on its way when this process dies must find the next open waiting. */
static int unmark(struct sb_volume *volume)
{
    if (volume->commit.unmarked || volume->store->fence_ms == 0 ||
        sb_record_has_journal(&volume->commit.last))
        return 0;
    uint8_t *zeros = memset(volume->workshop.committer->block, 0, SB_BLOCK_BYTES);
    int rc = sb_save(volume, &(struct sb_io){zeros, SB_BLOCK_BYTES, SB_MARK_OFFSET}, 1);
    volume->commit.unmarked = rc == 0;
    return rc;
}

/* Step 2. A retry writes the same bytes to the same places. */
static int write_out(struct sb_volume *volume)
{
    struct sb_commit *commit = &volume->commit;
    bool is_retry = commit->sealed;
    int rc = is_retry ? 0 : seal(volume);
    if (rc)
        return rc;

    struct sb_io records[SB_RECORD_COPIES];
    for (unsigned copy = 0; copy < SB_RECORD_COPIES; copy++)
        records[copy] = (struct sb_io){commit->encoded, commit->encoded_length,
                                       sb_record_offset(!commit->last_place, copy)};
    rc = unmark(volume);
    if (rc == 0)
        rc = sb_save(volume, commit->ios, commit->io_count);
    if (rc == 0)
        rc = sb_save(volume, records, SB_RECORD_COPIES);
    if (rc && rc != -ENOTCONN && !is_retry)
        sb_log(SB_LOG_ERROR, "%s: a commit failed, and will be retried: %s", volume->store->name,
               strerror(-rc));
    return rc;
}

void sb_commit_mark(struct sb_volume *volume, const struct sb_record *record)
{
    uint8_t *mark = volume->workshop.committer->block;
    sb_mark_encode(mark, record->hash, sb_master(volume));
    /* Without the mark, the next open checks this commit instead: it is no loss. */
    sb_save(volume, &(struct sb_io){mark, SB_BLOCK_BYTES, SB_MARK_OFFSET}, 1);
}

void sb_commit_mark_closed(struct sb_volume *volume)
{
    sb_commit_mark(volume, &volume->commit.last);
}

/* Rule 2: no later record while the counter is in doubt. So no change is taken until it is not. */
static void note_doubt(struct sb_volume *volume, enum sb_status status, const struct sb_error *why)
{
    SB_LOCKED(&volume->lock);
    if (status != SB_OK && volume->failure.status == SB_OK) {
        volume->failure = *why;
        volume->failure_may_pass = true;
        pthread_cond_signal(&volume->commit.wake);
        SB_LOG_UNLOCKED(volume, SB_LOG_ERROR, "%s; %s is read-only until its counter answers",
                        why->message, volume->store->name);
    } else if (status == SB_OK && volume->failure_may_pass) {
        volume->failure = (struct sb_error){0};
        volume->failure_may_pass = false;
        SB_LOG_UNLOCKED(volume, SB_LOG_WARNING, "the counter has answered; %s takes writes again",
                        volume->store->name);
    }
}

/* Step 4. Only the first try backs off: later ones fail at once, and come again. */
static int confirm(struct sb_volume *volume, struct sb_counter_value *anchor)
{
    struct sb_commit *commit = &volume->commit;
    if (!commit->bumps) {
        if (commit->page_count > 0)
            sb_commit_mark(volume, &commit->record);
        return 0;
    }

    struct sb_error why;
    sb_anchor_name(anchor, &commit->record, sb_master(volume));
    enum sb_status status = (commit->durable ? sb_counter_bump_once : sb_counter_bump)(
        volume->counter, &commit->record.base, anchor, &why);
    if (status != SB_OK || commit->durable)
        note_doubt(volume, status, &why);
    commit->durable = true;
    return status == SB_OK ? 0 : -EIO;
}

/* Step 5. */
static void finish(struct sb_volume *volume, const struct sb_counter_value *anchor)
{
    struct sb_commit *commit = &volume->commit;
    if (volume->discard)
        sb_discard_freed(volume);
    for (size_t i = 0; i < commit->page_count; i++) {
        struct sb_page *page = commit->pages[i];
        struct sb_link link = commit->links[i];
        link.flags &= (uint8_t)~SB_JOURNAL;
        link.home = sb_link_decode(sb_page_link(page)).home; /* It may have adopted since. */
        sb_link_encode(sb_page_link(page), &link);
        sb_held_finish(&page->held);
        sb_tree_put(volume, page);
    }
    sb_spares_finish_commit(&volume->spares);

    commit->last = commit->record;
    commit->last_place = !commit->last_place;
    commit->last_confirmed = true;
    commit->last_wants_mark = commit->bumps && commit->page_count > 0;
    commit->highest_version = commit->record.version;
    commit->anchor = *anchor;
    commit->finished = commit->open - 1;
    commit->in_flight = false;
    volume->statistics.commits++;
    volume->statistics.bumps += commit->bumps;
}

static int run_commit(struct sb_volume *volume)
{
    struct sb_commit *commit = &volume->commit;
    uint64_t start = sb_now_ns();
    if (!commit->in_flight)
        close_transaction(volume);
    struct sb_counter_value anchor = commit->anchor;

    sb_unlock(volume);
    /* A record that the counter may name is not written again: a cut could tear it. */
    int rc = commit->durable ? 0 : write_out(volume);
    if (rc == 0 && !commit->durable)
        rc = sb_barrier(volume); /* Step 3. */
    if (rc == 0)
        rc = confirm(volume, &anchor);
    sb_lock(volume);

    if (rc == 0)
        finish(volume, &anchor);
    commit->last_duration_ns = sb_now_ns() - start;
    return rc;
}

void sb_commit_answer(struct sb_volume *volume, int failure)
{
    uint64_t finished = volume->commit.finished;
    struct sb_flush *ready = NULL;
    for (struct sb_flush **at = &volume->commit.waiters; *at;) {
        struct sb_flush *flush = *at;
        if (failure || flush->transaction <= finished) {
            *at = flush->next;
            flush->next = ready;
            ready = flush;
        } else {
            at = &flush->next;
        }
    }
    if (!ready)
        return;

    sb_unlock(volume);
    while (ready) {
        struct sb_flush *flush = ready;
        ready = flush->next;
        flush->done(flush, flush->transaction <= finished ? 0 : failure);
    }
    sb_lock(volume);
}

int sb_commit_through(struct sb_volume *volume, uint64_t transaction)
{
    struct sb_commit *commit = &volume->commit;
    while (commit->finished < transaction) {
        if (commit->running) {
            pthread_cond_wait(&commit->idle, &volume->lock);
            continue;
        }
        sb_commit_take_token(volume);
        int rc = sb_is_writable(volume) || volume->failure_may_pass ? run_commit(volume) : -EIO;
        sb_commit_return_token(volume);
        sb_commit_answer(volume, rc);
        if (rc)
            return rc;
    }
    return 0;
}

int sb_commit_changes(struct sb_volume *volume)
{
    return sb_commit_through(volume, volume->commit.open - !volume->commit.changed_at);
}

enum sb_status sb_commit_catch_up(struct sb_volume *volume, struct sb_error *error)
{
    struct sb_commit *commit = &volume->commit;
    struct sb_counter_value name;
    sb_anchor_name(&name, &commit->last, sb_master(volume));
    if (sb_equal(&name, &commit->anchor, sizeof(name)))
        return SB_OK;
    SB_TRY(sb_counter_bump(volume->counter, &commit->anchor, &name, error));
    commit->anchor = name;
    volume->statistics.bumps++;
    return SB_OK;
}

enum sb_status sb_commit_and_bump(struct sb_volume *volume, struct sb_error *error)
{
    SB_TRY(sb_need_writable(volume, error));
    sb_commit_note_change(volume);
    volume->commit.must_bump = true;
    int rc = sb_commit_changes(volume);
    if (rc == 0)
        return SB_OK;
    if (volume->failure.status == SB_OK)
        return sb_fail_errno(error, rc, "cannot commit to %s", volume->store->name);
    return sb_fail(error, volume->failure.status, "cannot commit to %s: %s", volume->store->name,
                   volume->failure.message);
}

int sb_commit_make_room(struct sb_volume *volume)
{
    int rc = 0;
    while (rc == 0 && volume->tree.dirty_count >= volume->tree.dirty_limit)
        rc = sb_commit_changes(volume);
    return rc == 0 && !sb_is_writable(volume) ? -EROFS : rc;
}

int sb_commit_admit(struct sb_volume *volume, struct sb_work **work)
{
    for (;;) {
        int rc = sb_commit_make_room(volume);
        if (rc)
            return rc;
        *work = sb_work_take(volume);
        if (volume->tree.dirty_count < volume->tree.dirty_limit)
            return 0;
        sb_work_return(volume, *work);
    }
}

int sb_volume_flush(struct sb_volume *volume)
{
    SB_LOCKED(&volume->lock);
    return sb_commit_through(volume, volume->commit.last_client);
}

bool sb_volume_flush_is_quick(struct sb_volume *volume)
{
    enum {
        QUICK_NS = 150000,
        FEW_PAGES = 16
    };
    SB_LOCKED(&volume->lock);
    return !volume->commit.running && volume->commit.last_duration_ns < QUICK_NS &&
           volume->tree.dirty_count <= FEW_PAGES;
}

void sb_volume_flush_async(struct sb_volume *volume, struct sb_flush *flush)
{
    struct sb_commit *commit = &volume->commit;
    sb_lock(volume);
    bool queued = commit->has_thread && commit->finished < commit->last_client;
    int rc = 0;
    if (queued) {
        flush->transaction = commit->last_client;
        flush->next = commit->waiters;
        commit->waiters = flush;
    } else {
        rc = sb_commit_through(volume, commit->last_client);
    }
    sb_unlock(volume);

    if (queued)
        pthread_cond_signal(&commit->wake);
    else
        flush->done(flush, rc);
}

bool sb_volume_flushes_every_write(const struct sb_volume *volume)
{
    return volume->bump == SB_BUMP_WRITE;
}
