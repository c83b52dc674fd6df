#include "volume/regions/convert.h"

#include <errno.h>
#include <inttypes.h>

#include "base/clock.h"
#include "volume/commit/commit.h"
#include "volume/core/keys.h"
#include "volume/io/change.h"

enum {
    QUEUE = 2048,
    LULL_MS = 20,     /* without I/O, after which touched nuggets are converted */
    CLIENT_SHARE = 4, /* until then, one byte is for each this many that clients move */
};

struct sb_converter {
    unsigned forward;
    bool mixed; /* some flake may be under another cipher */
    uint64_t last_touch;
    uint64_t credit;       /* bytes that may be converted with no lull */
    uint64_t queue[QUEUE]; /* of nuggets */
    unsigned head, queued;
    uint64_t seen[QUEUE]; /* 1 + a nugget that is queued or done, at its remainder */

    uint64_t switches;   /* of the active cipher */
    uint64_t sweep;      /* the next flake of a conversion of everything */
    unsigned sweepers;   /* threads that are in one */
    bool sweep_is_stuck; /* it is not resumed in the background again */
};

static const struct sb_region *the_region(const struct sb_volume *volume)
{
    return &volume->record.region[0];
}

static uint64_t flakes_to_convert(const struct sb_region *region)
{
    uint64_t flakes = 0;
    for (unsigned cipher = 0; cipher < SB_CIPHER_COUNT; cipher++)
        flakes += cipher == region->cipher ? 0 : region->flakes[cipher];
    return flakes;
}

void sb_convert_restart(struct sb_volume *volume)
{
    struct sb_converter *converter = volume->converter;
    converter->mixed = !volume->read_only && flakes_to_convert(the_region(volume)) > 0;
    converter->queued = 0;
    converter->sweep = 0;
    converter->switches++;
    memset(converter->seen, 0, sizeof(converter->seen));
}

int sb_convert_new(struct sb_volume *volume, unsigned forward)
{
    volume->converter = calloc(1, sizeof(*volume->converter));
    if (!volume->converter)
        return -ENOMEM;
    volume->converter->forward = forward;
    sb_convert_restart(volume);
    return 0;
}

struct recipher {
    struct sb_change change;
    unsigned flakes;
    int missed; /* why one of the old key generation could not be read */
};

/* A flake that cannot be read stays as it is. */
static int prepare_recipher(struct sb_volume *volume, struct sb_workspace *work,
                            struct sb_change *change)
{
    struct recipher *recipher = SB_CONTAINER_OF(change, struct recipher, change);
    struct sb_span *span = work->spans;
    bool destroyed = volume->record.region[span->region].destroyed; /* while this was waiting */
    for (unsigned i = 0; i < span->count; i++) {
        const struct sb_entry *entry = &span->flakes[i].entry;
        span->flakes[i].chosen = !destroyed && sb_holds_data(entry) &&
                                 (entry->cipher != volume->record.region[span->region].cipher ||
                                  entry->generation != sb_generation(volume));
    }

    sb_unlock(volume);
    int rc = sb_span_fetch(volume, work, span, work->buffer, true);
    if (rc)
        sb_span_report(volume, span);
    sb_lock(volume);

    recipher->flakes = 0;
    recipher->missed = 0;
    for (unsigned i = 0; i < span->count; i++) {
        if (span->flakes[i].error && span->flakes[i].entry.generation != sb_generation(volume))
            recipher->missed = span->flakes[i].error;
        span->flakes[i].chosen &= span->flakes[i].error == 0;
        recipher->flakes += span->flakes[i].chosen;
    }
    change->plaintext = recipher->flakes ? work->buffer : NULL;
    return 0;
}

int sb_convert_flakes(struct sb_volume *volume, unsigned region, uint64_t first, unsigned count,
                      int *missed)
{
    struct recipher recipher = {
        .change = {1U << region, first, count, true, .prepare = prepare_recipher}};
    int rc = sb_change_apply(volume, &recipher.change);
    volume->statistics.converted_flakes += rc ? 0 : recipher.flakes;
    volume->converter->mixed = flakes_to_convert(the_region(volume)) > 0;
    *missed = recipher.missed;
    return rc;
}

/* Converts the next written leaf in [*flake, end), and steps past it. */
static int convert_leaf(struct sb_volume *volume, uint64_t *flake, uint64_t end)
{
    struct sb_workspace *work = sb_workspace_take(volume);
    sb_seek_written(volume, work, 1, flake, end);
    sb_workspace_return(volume, work);
    if (*flake == end)
        return 0;

    unsigned count = sb_leaf_part(volume, *flake, end - *flake);
    int rc = sb_convert_flakes(volume, 0, *flake, count, &(int){0});
    *flake += count;
    volume->converter->credit -=
        SB_MIN(volume->converter->credit, (uint64_t)count * SB_FLAKE_BYTES);
    return rc == -EBADMSG ? 0 : rc; /* A damaged leaf is logged, and is for repair. */
}

static void convert_oldest(struct sb_volume *volume)
{
    struct sb_converter *converter = volume->converter;
    uint64_t nugget = converter->queue[converter->head];
    converter->head = (converter->head + 1) % QUEUE;
    converter->queued--;

    uint64_t flake = nugget * SB_NUGGET_FLAKES;
    uint64_t end = SB_MIN(flake + SB_NUGGET_FLAKES, sb_region_flakes(the_region(volume)));
    int rc = 0;
    while (converter->mixed && flake < end && rc == 0)
        rc = convert_leaf(volume, &flake, end);
    if (rc)
        converter->seen[nugget % QUEUE] = 0; /* The next touch tries again. */
}

void sb_convert_drain(struct sb_volume *volume, uint64_t deadline)
{
    while (volume->converter->queued > 0 && sb_now_ms() < deadline)
        convert_oldest(volume);
}

void sb_convert_touch(struct sb_volume *volume, uint64_t length, uint64_t offset, bool is_read)
{
    struct sb_converter *converter = volume->converter;
    if (!converter->mixed || length == 0 || !sb_is_writable(volume))
        return;

    uint64_t end = sb_div_up(offset + length, SB_NUGGET_BYTES) + (is_read ? converter->forward : 0);
    end = SB_MIN(end, volume->record.nuggets);
    converter->last_touch = sb_now_ms();
    converter->credit = SB_MIN(converter->credit + length / CLIENT_SHARE, 4 * SB_NUGGET_BYTES);
    for (uint64_t nugget = offset / SB_NUGGET_BYTES; nugget < end; nugget++) {
        /* A nugget that finds the queue full waits for its next touch. */
        if (converter->seen[nugget % QUEUE] == nugget + 1 || converter->queued == QUEUE)
            continue;
        converter->seen[nugget % QUEUE] = nugget + 1;
        converter->queue[(converter->head + converter->queued++) % QUEUE] = nugget;
        if (!volume->in_background)
            sb_convert_drain(volume, UINT64_MAX);
        else if (converter->queued == 1)
            sb_wake(volume, SB_CONVERTER);
    }
}

/* Clients come first. When converting may go on: now, which is 0, or a time. */
static uint64_t next_turn(const struct sb_volume *volume)
{
    const struct sb_converter *converter = volume->converter;
    uint64_t lull = converter->last_touch + LULL_MS;
    return !volume->in_background || converter->credit >= SB_NUGGET_BYTES || lull <= sb_now_ms()
               ? 0
               : lull;
}

static bool sweep_is_done(const struct sb_volume *volume)
{
    return !volume->converter->mixed ||
           volume->converter->sweep == sb_region_flakes(the_region(volume));
}

static int sweep_one_leaf(struct sb_volume *volume)
{
    struct sb_converter *converter = volume->converter;
    uint64_t switches = converter->switches;
    uint64_t flake = converter->sweep;
    int rc = convert_leaf(volume, &flake, sb_region_flakes(the_region(volume)));
    if (rc == 0 && converter->switches == switches)
        converter->sweep = SB_MAX(converter->sweep, flake);
    return rc;
}

static void set_converting(struct sb_volume *volume, bool converting)
{
    volume->record.converting = converting;
    volume->converter->sweep_is_stuck = false;
    sb_note_change(volume);
}

uint64_t sb_convert_step(struct sb_volume *volume)
{
    struct sb_converter *converter = volume->converter;
    bool sweeping =
        volume->record.converting && converter->sweepers == 0 && !converter->sweep_is_stuck;
    if (!sweeping && converter->queued == 0)
        return UINT64_MAX;
    uint64_t turn = next_turn(volume);
    if (turn)
        return turn;

    if (sweeping) {
        int rc = 0;
        if (sweep_is_done(volume))
            set_converting(volume, false);
        else
            rc = sweep_one_leaf(volume);
        converter->sweep_is_stuck = rc != 0;
        if (rc)
            SB_LOG_UNLOCKED(volume, SB_LOG_WARNING,
                            "%s: converting has stopped (%s); sb-ctl cipher convert resumes",
                            volume->store->name, strerror(-rc));
        return 0;
    }

    convert_oldest(volume);
    return 0;
}

static enum sb_status sweep(struct sb_volume *volume, const struct sb_progress *progress,
                            struct sb_error *error)
{
    uint64_t total = flakes_to_convert(the_region(volume));
    while (!sweep_is_done(volume)) {
        int rc = sweep_one_leaf(volume);
        if (rc)
            return sb_fail_errno(error, rc, "cannot convert %s", volume->store->name);
        if (!progress || !progress->report)
            continue;

        uint64_t left = flakes_to_convert(the_region(volume));
        total = SB_MAX(total, left);
        sb_unlock(volume);
        bool go_on = progress->report(progress->context, (total - left) * SB_FLAKE_BYTES,
                                      total * SB_FLAKE_BYTES);
        sb_lock(volume);
        if (!go_on)
            return sb_fail(error, SB_IO,
                           "converting %s was interrupted; it goes on while the "
                           "volume is open",
                           volume->store->name);
    }
    return SB_OK;
}

enum sb_status sb_volume_convert(struct sb_volume *volume, const struct sb_progress *progress,
                                 struct sb_error *error)
{
    struct sb_converter *converter = volume->converter;
    SB_LOCKED(&volume->lock);
    if (volume->record.strategy != SB_FORWARD)
        return sb_fail(error, SB_USAGE, "%s is %s: each region keeps its cipher",
                       volume->store->name, sb_strategy_name(volume->record.strategy));
    SB_TRY(sb_need_writable(volume, error));

    converter->sweepers++;
    converter->sweep = 0;
    set_converting(volume, true);
    enum sb_status status = sb_commit_and_bump(volume, error);
    if (status == SB_OK)
        status = sweep(volume, progress, error);
    converter->sweepers--;
    sb_wake(volume, SB_CONVERTER);
    SB_TRY(status);

    uint64_t left = flakes_to_convert(the_region(volume));
    set_converting(volume, false);
    SB_TRY(sb_commit_and_bump(volume, error));
    if (left)
        return sb_fail(error, SB_INTEGRITY,
                       "%" PRIu64 " bytes of %s are damaged, and were not converted; see sb-ctl "
                       "verify",
                       left * SB_FLAKE_BYTES, volume->store->name);
    return SB_OK;
}
