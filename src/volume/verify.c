#include "volume/verify.h"

#include <errno.h>

#include "base/clock.h"
#include "volume/change.h"
#include "volume/page.h"
#include "volume/patrol.h"
#include "volume/state.h"
#include "volume/strategy.h"

enum {
    MAX_HELPERS = 15
};

/* Guarded by the volume's lock. */
struct check {
    struct sb_volume *volume;
    unsigned disk; /* these two: where the next leaf is to be looked for */
    uint64_t flake;
    bool seeking;
    pthread_cond_t sought;
    struct sb_findings *findings;
    struct sb_list ranges, *suspects;
    int error;
};

static void add_suspect(struct check *check, struct sb_suspect suspect)
{
    if (check->suspects && !sb_list_add(check->suspects, &suspect, sizeof(suspect)))
        check->error = -ENOMEM;
}

static bool absorb(struct sb_bad_range *range, const struct sb_bad_range *next)
{
    bool joins = range->disk == next->disk && range->damage == next->damage &&
                 range->offset + range->length == next->offset;
    range->length += joins ? next->length : 0;
    return joins;
}

static void add_bad_flake(struct check *check, unsigned disk, uint64_t flake, int damage)
{
    struct sb_bad_range bad = {disk, (enum sb_damage)damage, flake * SB_FLAKE_BYTES,
                               SB_FLAKE_BYTES};
    struct sb_bad_range *ranges = check->ranges.items;
    check->findings->bad_bytes += SB_FLAKE_BYTES;
    if (!(check->ranges.count > 0 && absorb(&ranges[check->ranges.count - 1], &bad)) &&
        !sb_list_add(&check->ranges, &bad, sizeof(bad)))
        check->error = -ENOMEM;
}

static int damage_of(int error)
{
    return error == 0 ? SB_WHOLE : error == -EBADMSG ? SB_DAMAGE_CORRUPT : SB_DAMAGE_UNREADABLE;
}

unsigned sb_verify_leaf(struct sb_volume *volume, struct sb_work *work, uint64_t first,
                        unsigned count, int *damage)
{
    struct sb_span *span = work->spans;
    int rc = sb_span_open(volume, work, span, first, count, false);
    for (unsigned i = 0; i < count; i++)
        damage[i] = damage_of(rc);
    if (rc)
        return 0;

    /* A panic may have come while the claim was awaited. */
    if (!volume->record.region[span->region].destroyed) {
        sb_unlock(volume);
        sb_span_fetch(volume, work, span, work->buffer, false);
        sb_lock(volume);
    }
    unsigned with_data = 0;
    for (unsigned i = 0; i < count; i++) {
        const struct sb_span_flake *flake = &span->flakes[i];
        damage[i] = flake->record.state == SB_LOST ? SB_DAMAGE_LOST : damage_of(flake->error);
        with_data += sb_holds_data(&flake->record);
    }
    sb_span_close(volume, span);
    return with_data;
}

/* A flake is bad for clients only if it is bad in every region of its disk. */
static void check_leaf(struct check *check, struct sb_work *work, unsigned disk, uint64_t first,
                       unsigned count)
{
    struct sb_volume *volume = check->volume;
    unsigned copies = 0;
    unsigned bad_copies[SB_MAX_LEAF_FLAKES] = {0};
    int damage[SB_MAX_LEAF_FLAKES] = {0};
    for (unsigned number = 0; number < volume->record.regions; number++) {
        const struct sb_region *region = &volume->record.region[number];
        if (!(sb_disk_regions(volume, disk) >> number & 1) || region->destroyed)
            continue;
        uint64_t flakes =
            sb_verify_leaf(volume, work, sb_region_first_flake(region) + first, count, damage);
        check->findings->checked_bytes += flakes * SB_FLAKE_BYTES;
        copies++;
        for (unsigned i = 0; i < count; i++)
            bad_copies[i] += damage[i] != SB_WHOLE;
    }

    bool any = false;
    for (unsigned i = 0; i < count; i++) {
        if (bad_copies[i] == copies)
            add_bad_flake(check, disk, first + i, damage[i]);
        else
            check->findings->damaged_copies += bad_copies[i];
        any |= bad_copies[i] > 0;
    }
    if (any)
        add_suspect(check, (struct sb_suspect){0, disk, first});
}

/* Checks the next written leaf. False when there is none left. */
static bool check_next(struct check *check)
{
    struct sb_volume *volume = check->volume;
    SB_LOCKED(&volume->lock);
    struct sb_work *work = sb_work_take(volume);
    while (check->seeking)
        pthread_cond_wait(&check->sought, &volume->lock);

    check->seeking = true;
    unsigned count = 0;
    while (count == 0 && check->error == 0 && check->disk < sb_volume_disks(volume)) {
        uint64_t end = sb_volume_size(volume, check->disk) / SB_FLAKE_BYTES;
        sb_seek_written(volume, work, sb_disk_regions(volume, check->disk), &check->flake, end);
        count = sb_leaf_part(volume, check->flake, end - check->flake);
        check->flake = count ? check->flake + count : 0;
        check->disk += count == 0;
    }
    check->seeking = false;
    pthread_cond_broadcast(&check->sought);

    if (count)
        check_leaf(check, work, check->disk, check->flake - count, count);
    sb_work_return(volume, work);
    return count > 0;
}

static void *run_helper(void *check)
{
    while (check_next(check))
        continue;
    return NULL;
}

static uint64_t data_bytes(const struct sb_record *record)
{
    uint64_t flakes = 0;
    for (unsigned i = 0; i < record->regions; i++)
        for (unsigned cipher = 0; cipher < SB_CIPHER_COUNT; cipher++)
            flakes += record->region[i].destroyed ? 0 : record->region[i].flakes[cipher];
    return flakes * SB_FLAKE_BYTES;
}

static void report_progress(struct check *check, const struct sb_progress *progress)
{
    if (!progress || !progress->report)
        return;
    sb_lock(check->volume);
    uint64_t done = check->findings->checked_bytes;
    uint64_t total = data_bytes(&check->volume->record);
    sb_unlock(check->volume);
    if (!progress->report(progress->context, done, SB_MAX(done, total))) {
        SB_LOCKED(&check->volume->lock);
        check->error = -ECANCELED;
    }
}

static void check_leaves(struct check *check, const struct sb_progress *progress)
{
    pthread_t helpers[MAX_HELPERS];
    unsigned wanted = check->volume->threads ? sb_processors() - 1 : 0;
    unsigned started = 0;
    while (started < SB_MIN(wanted, MAX_HELPERS) &&
           sb_thread_start(&helpers[started], "sb-verify", run_helper, check) == 0)
        started++;
    while (check_next(check))
        report_progress(check, progress);
    while (started > 0)
        pthread_join(helpers[--started], NULL);
    report_progress(check, progress);
}

static int check_upper_page(void *context, const struct sb_visit *page)
{
    struct check *check = context;
    if (page->errors[0] || page->errors[1]) {
        check->findings->damaged_copies += page->data != NULL;
        add_suspect(check, (struct sb_suspect){page->level, 0, page->index});
    }
    return check->error;
}

/* What is kept twice is read through one copy only, so each is checked here. */
static void check_second_copies(struct check *check)
{
    struct sb_volume *volume = check->volume;
    sb_lock(volume);
    sb_commit_take_token(volume);
    sb_tree_forget(volume); /* The store is to be checked, not the cache. */
    sb_unlock(volume);

    struct sb_copies copies = sb_inspect_copies(volume);
    unsigned bad = (copies.foreign & ~copies.benign) | copies.unread;
    check->findings->damaged_copies += (unsigned)__builtin_popcount(bad);

    struct sb_walk walk = {&volume->commit.last, SB_WRITTEN, 1, check_upper_page, check};
    sb_page_walk(volume, volume->workshop.committer, &walk);

    SB_LOCKED(&volume->lock);
    sb_commit_return_token(volume);
}

static int compare_ranges(const void *left, const void *right)
{
    const struct sb_bad_range *a = left;
    const struct sb_bad_range *b = right;
    if (a->disk != b->disk)
        return a->disk < b->disk ? -1 : 1;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

static void merge_ranges(struct sb_findings *findings, const struct sb_list *list)
{
    struct sb_bad_range *ranges = findings->ranges = list->items;
    if (list->count > 0)
        qsort(ranges, list->count, sizeof(*ranges), compare_ranges);
    for (size_t i = 0; i < list->count; i++)
        if (findings->count == 0 || !absorb(&ranges[findings->count - 1], &ranges[i]))
            ranges[findings->count++] = ranges[i];
}

enum sb_status sb_verify(struct sb_volume *volume, const struct sb_progress *progress,
                         struct sb_findings *findings, struct sb_list *suspects,
                         struct sb_error *error)
{
    *findings = (struct sb_findings){0};
    struct check check = {.volume = volume, .findings = findings, .suspects = suspects};
    sb_cond_init(&check.sought);
    check_second_copies(&check);
    check_leaves(&check, progress);
    pthread_cond_destroy(&check.sought);

    SB_LOCKED(&volume->lock);
    if (check.error == 0 && volume->failure.status == SB_IO && findings->bad_bytes > 0)
        check.error = -EIO; /* With the store gone, all would seem bad. */
    if (check.error) {
        free(check.ranges.items);
        return sb_fail_errno(error, check.error, "cannot verify %s", volume->store->name);
    }
    merge_ranges(findings, &check.ranges);
    return SB_OK;
}

enum sb_status sb_volume_verify(struct sb_volume *volume, const struct sb_progress *progress,
                                struct sb_findings *findings, struct sb_error *error)
{
    return sb_verify(volume, progress, findings, NULL, error);
}
