#include "crash/judge.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/bytes.h"
#include "base/util.h"
#include "support/image.h"
#include "support/random.h"

enum {
    RUN = 32,      /* flakes to read at once */
    MAX_DEPTH = 2, /* cuts during the recovery from a cut during recovery */
};

/* One look at a machine. */
struct hearing {
    struct trial *trial;
    struct fixture fixture;
    struct moment moment;
    bool learn; /* what is found becomes the model's truth */
    struct moments recovery;
};

void moments_add(struct moments *moments, struct moment moment)
{
    SB_LOCKED(&moments->lock);
    moments->kept = must_resize(moments->kept, moments->count + 1, sizeof(moment));
    moments->kept[moments->count++] = moment;
}

bool is_moment(const struct sim_event *event)
{
    return event->done && event->op != SIM_READ && event->op != SIM_COUNTER_READ &&
           event->op != SIM_DROP_CACHE;
}

static void judge_value(struct trial *trial, uint64_t key, uint64_t value, struct window window)
{
    if (model_allows(trial->model, key, value, window))
        return;
    model_print(trial->model, key, window);
    if (key >= MODEL_FACT(0))
        trial_fail("fact %" PRIu64 " is %" PRIu64, MODEL_FLAKE_OF(key), value);
    if (value >= LOST)
        trial_fail("flake %" PRIu64 " of disk %u %s", MODEL_FLAKE_OF(key), MODEL_DISK_OF(key),
                   value == LOST ? "does not authenticate" : "holds what was never written");
    trial_fail("flake %" PRIu64 " of disk %u holds stamp %" PRIu64, MODEL_FLAKE_OF(key),
               MODEL_DISK_OF(key), value);
}

/* The stamp of the whole flake, or of the patch on it. */
static uint64_t value_of(const uint8_t *bytes, uint64_t key)
{
    const uint8_t *patch = bytes + PATCH_OFFSET;
    if (memcmp(patch, patch + 8, 8) == 0)
        return stamp_of(bytes, MODEL_FLAKE_OF(key));
    uint8_t unpatched[SB_FLAKE_BYTES];
    memcpy(unpatched, bytes, sizeof(unpatched));
    memcpy(unpatched + PATCH_OFFSET, patch + 8, 8);
    return stamp_of(unpatched, MODEL_FLAKE_OF(key)) == NO_STAMP ? NO_STAMP : sb_get_le64(patch);
}

void judge_flakes(struct trial *trial, uint64_t key, const uint8_t *bytes, size_t count,
                  struct window window)
{
    for (size_t i = 0; i < count; i++)
        judge_value(trial, key + i, value_of(bytes + i * SB_FLAKE_BYTES, key + i), window);
}

static void observe(struct hearing *hearing, uint64_t key, uint64_t value)
{
    struct model *model = hearing->trial->model;
    const struct moment *moment = &hearing->moment;
    judge_value(hearing->trial, key, value, key >= MODEL_FACT(0) ? moment->facts : moment->flakes);
    if (hearing->learn)
        model_end(model, model_begin(model, key, 1, value), true);
}

static void read_values(struct sb_volume *volume, uint64_t key, size_t count, uint64_t *values)
{
    static uint8_t bytes[RUN * SB_FLAKE_BYTES];
    int result = sb_volume_read(volume, MODEL_DISK_OF(key), bytes, count * SB_FLAKE_BYTES,
                                MODEL_FLAKE_OF(key) * SB_FLAKE_BYTES);
    if (result != 0 && result != -EBADMSG)
        trial_fail("reading flake %" PRIu64 ": %s", MODEL_FLAKE_OF(key), strerror(-result));
    for (size_t i = 0; i < count; i++) {
        if (result == 0)
            values[i] = value_of(bytes + i * SB_FLAKE_BYTES, key + i);
        else if (count > 1)
            read_values(volume, key + i, 1, &values[i]);
        else
            values[i] = LOST;
    }
}

struct content {
    uint64_t digest;
    uint64_t lost_bytes;
};

/* Reads every flake that the trial ever changed, as far as the disk reaches at this moment. */
static struct content observe_flakes(struct hearing *hearing)
{
    struct sb_volume *volume = hearing->fixture.volume;
    struct content content = {0};
    size_t count;
    for (uint64_t key = 0; (count = model_next_run(hearing->trial->model, &key, RUN));
         key += count) {
        uint64_t flakes = sb_volume_size(volume, MODEL_DISK_OF(key)) / SB_FLAKE_BYTES;
        if (MODEL_FLAKE_OF(key) >= flakes)
            continue;
        count = (size_t)SB_MIN(count, flakes - MODEL_FLAKE_OF(key));
        uint64_t values[RUN];
        read_values(volume, key, count, values);
        for (size_t i = 0; i < count; i++) {
            observe(hearing, key + i, values[i]);
            content.digest = random_next(&content.digest) ^ values[i];
            content.lost_bytes += values[i] == LOST ? SB_FLAKE_BYTES : 0;
        }
    }
    return content;
}

/* No data may appear where the trial never wrote. */
static void check_holes(struct hearing *hearing, unsigned disk)
{
    struct sb_volume *volume = hearing->fixture.volume;
    uint64_t size = sb_volume_size(volume, disk);
    for (uint64_t offset = 0, length; offset < size; offset += length) {
        bool is_data;
        int result = sb_volume_extent(volume, disk, size - offset, offset, &length, &is_data);
        if (result != 0)
            trial_fail("mapping offset %" PRIu64 ": %s", offset, strerror(-result));
        uint64_t first = MODEL_FLAKE(disk, offset / SB_FLAKE_BYTES);
        uint64_t key = first;
        size_t count = (size_t)(length / SB_FLAKE_BYTES);
        if (is_data && (model_next_run(hearing->trial->model, &key, count) < count || key != first))
            trial_fail("disk %u has data at offset %" PRIu64 " that nobody wrote", disk, offset);
    }
}

static void observe_facts(struct hearing *hearing, const struct sb_summary *summary)
{
    unsigned counter = 0;
    while (counter < COUNTER_SPECS && strcmp(counter_specs[counter], summary->counter) != 0)
        counter++;
    observe(hearing, MODEL_FACT(FACT_COUNTER), counter);
    observe(hearing, MODEL_FACT(FACT_SIZE), sb_volume_size(hearing->fixture.volume, 0));
    observe(hearing, MODEL_FACT(FACT_CIPHER), summary->region[summary->active].cipher->id);
    for (unsigned i = 0; i + 1 < summary->regions; i++)
        observe(hearing, MODEL_FACT(FACT_PANICKED), summary->region[i].destroyed);
}

static struct content observe_volume(struct hearing *hearing)
{
    struct sb_volume_info info = fixture_info(&hearing->fixture);
    observe_facts(hearing, &info.summary);
    struct content content = observe_flakes(hearing);
    if (content.lost_bytes > 0)
        return content;
    for (unsigned disk = 0; disk < sb_volume_disks(hearing->fixture.volume); disk++)
        check_holes(hearing, disk);
    return content;
}

static void check_verify(struct hearing *hearing, struct content content)
{
    struct fixture *fixture = &hearing->fixture;
    struct sb_findings findings = {0};
    if (sb_volume_verify(fixture->volume, NULL, &findings, &fixture->error) != SB_OK)
        trial_fail("verify: %s", fixture->error.message);
    free(findings.ranges);
    if (findings.bad_bytes != content.lost_bytes)
        trial_fail("verify finds %" PRIu64 " bad bytes, and reads find %" PRIu64,
                   findings.bad_bytes, content.lost_bytes);
    bool spoiled =
        model_allows(hearing->trial->model, MODEL_FACT(FACT_DAMAGED), true, hearing->moment.facts);
    if (findings.damaged_copies > 0 && !spoiled)
        trial_fail("verify finds %" PRIu64 " damaged copies", findings.damaged_copies);
    if (fixture_info(fixture).statistics.integrity_errors > 0 && !content.lost_bytes && !spoiled)
        trial_fail("the volume counts an integrity error");
}

static void check_mirrors(struct hearing *hearing, struct content content)
{
    struct fixture *fixture = &hearing->fixture;
    struct sb_summary summary = fixture_info(fixture).summary;
    for (unsigned i = 0; summary.strategy == SB_MIRRORED && i < summary.regions; i++) {
        if (i == summary.active || summary.region[i].destroyed)
            continue;
        if (sb_volume_set_cipher(fixture->volume, summary.region[i].cipher, &fixture->error))
            trial_fail("switching mirrors: %s", fixture->error.message);
        if (observe_flakes(hearing).digest != content.digest)
            trial_fail("mirrors %u and %u differ", summary.active, i);
    }
}

static enum sb_status unlock(struct fixture *fixture, unsigned key)
{
    fixture->format.passphrase = trial_passphrase(key);
    return fixture_try_unlock(fixture);
}

/* A volume that says `none` must be told so. Nothing else gets a flag. */
static enum sb_status open_unlocked(struct fixture *fixture)
{
    fixture->options.counter = NULL;
    enum sb_status status = fixture_try_open(fixture);
    if (status != SB_UNREACHABLE)
        return status;
    struct sb_error first = fixture->error;
    fixture->options.counter = "none";
    if (fixture_try_open(fixture) == SB_OK)
        return SB_OK;
    fixture->error = first;
    return status;
}

enum sb_status open_as_owner(const struct trial *trial, struct fixture *fixture)
{
    enum sb_status status = SB_DENIED;
    for (unsigned key = trial->keys; key > 0 && status == SB_DENIED; key--)
        status = unlock(fixture, key);
    return status == SB_OK ? open_unlocked(fixture) : status;
}

/* Every passphrase that works must be allowed to. Leaves the newest unlocked, and returns it. */
static unsigned observe_keys(struct hearing *hearing)
{
    unsigned newest = 0;
    for (unsigned key = 1; key <= hearing->trial->keys; key++) {
        if (unlock(&hearing->fixture, key) == SB_OK) {
            judge_value(hearing->trial, MODEL_FACT(FACT_KEY), key, hearing->moment.facts);
            newest = key;
        }
    }
    if (newest == 0)
        judge_value(hearing->trial, MODEL_FACT(FACT_KEY), 0, hearing->moment.facts);
    else if (!hearing->fixture.keyring)
        unlock(&hearing->fixture, newest);
    return newest;
}

/* A format leaves all of the new volume, or all of the old. */
static void narrow_to_volume(const struct trial *trial, unsigned key, struct window *window)
{
    unsigned own = key;
    unsigned next = key + 1;
    while (!trial->formats[own].filled)
        own--;
    while (next <= trial->keys && !trial->formats[next].filled)
        next++;
    if (next <= trial->keys) {
        window->settled = SB_MIN(window->settled, trial->formats[next].before.settled);
        window->latest = SB_MIN(window->latest, trial->formats[next].before.latest);
    }
    window->settled = SB_MAX(window->settled, trial->formats[own].filled);
}

static void must_open(struct hearing *hearing, bool read_only)
{
    hearing->fixture.options.read_only = read_only;
    enum sb_status status = open_unlocked(&hearing->fixture);
    if (status != SB_OK)
        trial_fail("the open fails with status %d: %s", status, hearing->fixture.error.message);
}

static struct content look_read_only(struct hearing *hearing)
{
    struct sim *sim = hearing->fixture.sim;
    struct sim_counts before = sim_counts(sim);
    must_open(hearing, true);
    struct content content = observe_volume(hearing);
    if (fixture_try_close(&hearing->fixture) != SB_OK)
        trial_fail("closing: %s", hearing->fixture.error.message);
    static const enum sim_op changes[] = {SIM_WRITE, SIM_DISCARD, SIM_EXTEND, SIM_BUMP};
    for (size_t i = 0; i < SB_COUNT_OF(changes); i++) {
        if (sim_counts(sim).calls[changes[i]] != before.calls[changes[i]])
            trial_fail("a read-only open made a change of kind %d", changes[i]);
    }
    return content;
}

static void keep_recovery(void *context, struct sim *sim, const struct sim_event *event)
{
    struct hearing *hearing = context;
    struct moment moment = hearing->moment;
    if (is_moment(event)) {
        moment.sim = sim_clone(sim);
        moments_add(&hearing->recovery, moment);
    }
}

/* What an open has shown to a client must outlast the next cut. */
static void check_lasting(struct hearing *hearing, struct content content, uint64_t seed)
{
    struct hearing again = {.trial = hearing->trial, .moment = hearing->moment};
    fixture_fork(&again.fixture, &hearing->fixture, sim_clone(hearing->fixture.sim));
    sim_cut(again.fixture.sim, seed);
    if (look_read_only(&again).digest != content.digest)
        trial_fail("the volume shows other data after a second cut");
    fixture_free(&again.fixture);
}

static void recover(struct hearing *hearing, bool watch, uint64_t *random)
{
    if (random_percent(random, 10))
        look_read_only(hearing);
    sim_watch(hearing->fixture.sim, watch ? keep_recovery : NULL, hearing);
    must_open(hearing, false);
    sim_watch(hearing->fixture.sim, NULL, NULL);

    struct content content = observe_volume(hearing);
    check_verify(hearing, content);
    if (random_percent(random, 10))
        check_lasting(hearing, content, random_next(random));
    check_mirrors(hearing, content);
    if (fixture_try_close(&hearing->fixture) != SB_OK)
        trial_fail("closing: %s", hearing->fixture.error.message);
}

static void begin_hearing(struct hearing *hearing, struct trial *trial, struct moment moment)
{
    *hearing = (struct hearing){
        .trial = trial,
        .fixture = {.sim = moment.sim, .options = trial->fixture.options},
        .moment = moment,
        .recovery = {.lock = PTHREAD_MUTEX_INITIALIZER},
    };
    hearing->fixture.options.no_threads = true;
}

static void hear(struct trial *trial, struct moment moment, unsigned depth, uint64_t *random)
{
    struct hearing hearing;
    begin_hearing(&hearing, trial, moment);
    bool killed = depth == 0 && sim_pending_blocks(moment.sim) > 0 && random_percent(random, 3);
    if (!killed)
        sim_cut(moment.sim, random_next(random));
    trial->tally->kills += killed;
    trial->tally->cuts += !killed;
    trial->tally->cuts_in_recovery += depth > 0;

    unsigned key = observe_keys(&hearing);
    if (key > 0) {
        narrow_to_volume(trial, key, &hearing.moment.flakes);
        narrow_to_volume(trial, key, &hearing.moment.facts);
        recover(&hearing, killed || (depth < MAX_DEPTH && random_percent(random, 3)), random);
    }
    fixture_free(&hearing.fixture);
    for (size_t i = 0; i < hearing.recovery.count; i++) {
        hearing.recovery.kept[i].facts = moment.facts;
        hear(trial, hearing.recovery.kept[i], depth + 1, random);
    }
    free(hearing.recovery.kept);
}

void judge_moment(struct trial *trial, struct moment moment)
{
    uint64_t random = trial->seed << 24 ^ moment.number;
    for (size_t i = 0; i < moment.cuts; i++) {
        struct moment copy = moment;
        copy.sim = sim_clone(moment.sim);
        hear(trial, copy, 0, &random);
    }
    sim_free(moment.sim);
}

void judge_survivor(struct trial *trial)
{
    uint64_t now = model_now(trial->model);
    struct moment moment = {
        .sim = sim_clone(trial->fixture.sim), .flakes = {trial->flushed, now}, .facts = {now, now}};
    struct hearing hearing;
    begin_hearing(&hearing, trial, moment);
    hearing.learn = true;
    observe_keys(&hearing);
    look_read_only(&hearing);
    fixture_free(&hearing.fixture);
    trial->flushed = model_now(trial->model);
}
