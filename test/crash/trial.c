#include "crash/trial.h"

#include <errno.h>
#include <inttypes.h>
#include <malloc.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "base/bytes.h"
#include "base/log.h"
#include "base/util.h"
#include "crash/allocations.h"
#include "crash/judge.h"
#include "crash/sealings.h"
#include "support/image.h"
#include "support/random.h"

const char *const counter_specs[COUNTER_SPECS] = {"none", SIM_COUNTER, "file:/sim/second",
                                                  "file:/sim/third"};

enum {
    CUTS_BEFORE_BARRIER = 6
};

static char replay[200];
static _Atomic uint64_t judged_moment, unfinished_commits;

/* A failed assertion in the volume deserves its seed too. */
static void print_replay(int signal)
{
    (void)signal;
    (void)!write(STDERR_FILENO, replay, strlen(replay));
}

void trial_describe(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(replay, sizeof(replay), format, arguments);
    va_end(arguments);
}

void trial_fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (judged_moment)
        fprintf(stderr, "after a crash at moment %" PRIu64 ": ", judged_moment);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    abort();
}

static void hear_log(enum sb_level level, const char *line)
{
    (void)level;
    unfinished_commits += strstr(line, "never finished") != NULL;
    if (getenv("SB_TEST_LOG"))
        fprintf(stderr, "log: %s\n", line);
}

static void keep_for_cuts(struct trial *trial, struct sim *sim, uint64_t number, size_t cuts)
{
    struct moment moment = {.number = number, .cuts = cuts};
    /* Other threads go on: ask only for what was promised before, and allow all begun after. */
    moment.flakes.settled = trial->flushed;
    moment.facts.settled = model_now(trial->model);
    moment.sim = sim_clone(sim);
    moment.flakes.latest = moment.facts.latest = model_now(trial->model);
    moments_add(&trial->moments, moment);
}

static void sample(struct trial *trial, struct sim *sim, size_t cuts)
{
    uint64_t number = ++trial->moment_number;
    uint64_t random = ~trial->seed << 24 ^ number;
    if (random_percent(&random, trial->percent))
        keep_for_cuts(trial, sim, number, cuts);
}

static void keep_moment(struct trial *trial, struct sim *sim)
{
    sample(trial, sim, 1);
}

/* Just before a barrier, there are the most ways to lose blocks, and the hardest to notice. */
static void watch(void *context, struct sim *sim, const struct sim_event *event)
{
    struct trial *trial = context;
    if (is_moment(event)) {
        keep_moment(trial, sim);
    } else if (event->op == SIM_BARRIER && trial->cut_after_fault && sim_counts(sim).failures) {
        trial->cut_after_fault = false;
        keep_for_cuts(trial, sim, ++trial->moment_number, 1);
    } else if (event->op == SIM_BARRIER) {
        sample(trial, sim, SB_MIN(sim_pending_blocks(sim), CUTS_BEFORE_BARRIER));
    }
}

void trial_watch(struct trial *trial)
{
    sim_watch(trial->fixture.sim, watch, trial);
}

static void judge_all(struct trial *trial)
{
    allocations_excuse(true);
    for (size_t i = 0; i < trial->moments.count; i++) {
        judged_moment = trial->moments.kept[i].number;
        judge_moment(trial, trial->moments.kept[i]);
    }
    judged_moment = 0;
    allocations_excuse(false);
}

void trial_init(struct trial *trial, const struct scenario *scenario, uint64_t seed,
                struct tally *tally)
{
    static const unsigned bumps[] = {SB_BUMP_FLUSH, 3600, SB_BUMP_DEFAULT, SB_BUMP_WRITE};
    *trial = (struct trial){
        .scenario = scenario,
        .seed = seed,
        .random = seed,
        .tally = tally,
        .model = model_new(),
        .percent = scenario->percent,
        .moments = {.lock = PTHREAD_MUTEX_INITIALIZER},
    };
    struct fixture *fixture = &trial->fixture;
    fixture_init(fixture, random_percent(&trial->random, 50) ? 32 * SB_MIB : 1024 * SB_GIB);
    fixture->format.format = (seed + (uint64_t)(scenario - scenarios)) % 3 == 0 ? 1 : 2;
    fixture->options.bump = bumps[seed % SB_COUNT_OF(bumps)];
    fixture->format.counter.spec = fixture->options.bump == SB_BUMP_DEFAULT ? "none" : SIM_COUNTER;
    if (random_percent(&trial->random, 50))
        fixture->format.ciphers[0] = sb_cipher_by_id(SB_AES_256_GCM);
    fixture->format.wide = random_percent(&trial->random, 15);
    fixture->options.cache_bytes = random_percent(&trial->random, 50) ? 1 : SB_MIB;
    fixture->options.discard = random_percent(&trial->random, 30);
    fixture->options.no_threads = !scenario->threaded;
    trial_watch(trial);

    trial_describe("to run this again: test-crash --seed %" PRIu64 " %s\n", seed, scenario->name);
    /* Each cut opens a volume. Keep its memory, rather than fault it in again for the next. */
    mallopt(M_MMAP_THRESHOLD, 16 << 20);
    mallopt(M_TRIM_THRESHOLD, 256 << 20);
    signal(SIGABRT, print_replay);
    sb_log_to(hear_log);
    sealings_take();
}

static void take_stock(struct trial *trial)
{
    struct sb_volume_info info = fixture_info(&trial->fixture);
    struct sb_statistics statistics = info.statistics;
    if (info.failure[0] && !trial->fatal)
        trial_fail("the volume turned read-only: %s", info.failure);
    trial->tally->adoptions += statistics.adoptions;
    trial->tally->settled_flakes += statistics.settled_flakes;
    trial->tally->converted_flakes += statistics.converted_flakes;
}

void trial_run(struct trial *trial)
{
    trial->scenario->run(trial);
    keep_for_cuts(trial, trial->fixture.sim, ++trial->moment_number, 1);
    if (trial->fixture.volume)
        trial_close(trial);
    judge_all(trial);

    struct sealings sealings = sealings_take();
    if (sealings.repeats > 0)
        trial_fail("%" PRIu64 " sealings repeated a key and nonce", sealings.repeats);
    trial->tally->trials++;
    trial->tally->sealings += sealings.count;
    trial->tally->unfinished_commits += unfinished_commits;
    unfinished_commits = 0;
}

void trial_free(struct trial *trial)
{
    fixture_free(&trial->fixture);
    model_free(trial->model);
    free(trial->moments.kept);
    replay[0] = '\0';
}

bool trial_passed(struct trial *trial, enum sb_status status, const char *what)
{
    bool alarm = status == SB_INTEGRITY || status == SB_ROLLBACK || status == SB_DENIED;
    if (status != SB_OK && (!trial->faulty || alarm))
        trial_fail("%s fails with status %d: %s", what, status, trial->fixture.error.message);
    return status == SB_OK;
}

static bool io_passed(struct trial *trial, int result, const char *what)
{
    if (result != 0 && (!trial->faulty || result == -EBADMSG))
        trial_fail("%s fails: %s", what, strerror(-result));
    return result == 0;
}

size_t trial_begin_fact(struct trial *trial, enum fact fact, uint64_t value)
{
    return model_begin(trial->model, MODEL_FACT(fact), 1, value);
}

bool trial_end_fact(struct trial *trial, size_t change, enum sb_status status, const char *what)
{
    model_end(trial->model, change, trial_passed(trial, status, what));
    keep_moment(trial, trial->fixture.sim);
    return status == SB_OK;
}

struct sb_passphrase trial_passphrase(unsigned key)
{
    static const char letters[MAX_KEYS + 1] = "abcdefghijklmnop";
    if (key > MAX_KEYS)
        trial_fail("the scenario has used too many passphrases");
    return (struct sb_passphrase){letters, key};
}

/* The changes to every flake of the trial so far, for model_end(). */
struct zeroing {
    size_t first, end;
};

static struct zeroing begin_zeroing(struct model *model)
{
    struct zeroing zeroing = {SIZE_MAX, 0};
    size_t count;
    for (uint64_t key = 0; (count = model_next_run(model, &key, SIZE_MAX)); key += count) {
        zeroing.end = model_begin(model, key, count, 0) + 1;
        zeroing.first = SB_MIN(zeroing.first, zeroing.end - 1);
    }
    return zeroing;
}

static void end_zeroing(struct model *model, struct zeroing zeroing, bool succeeded)
{
    for (size_t change = zeroing.first; change < zeroing.end; change++)
        model_end(model, change, succeeded);
}

struct filling {
    struct trial *trial;
    void (*fill)(struct trial *trial);
};

static enum sb_status fill_volume(void *context, struct sb_volume *volume, struct sb_error *error)
{
    struct filling *filling = context;
    struct trial *trial = filling->trial;
    (void)error;
    trial->fixture.volume = volume;
    filling->fill(trial);
    trial->fixture.volume = NULL;
    trial->formats[trial->keys].filled = model_now(trial->model);
    return SB_OK;
}

void trial_set_fact(struct trial *trial, enum fact fact, uint64_t value)
{
    model_end(trial->model, trial_begin_fact(trial, fact, value), true);
}

static bool try_format(struct trial *trial, void (*fill)(struct trial *trial))
{
    struct sb_format_options *format = &trial->fixture.format;
    struct filling filling = {trial, fill};
    format->passphrase = trial_passphrase(++trial->keys);
    trial->formats[trial->keys].before = (struct window){trial->flushed, model_now(trial->model)};
    format->fill = fill ? fill_volume : NULL;
    format->context = &filling;

    unsigned counter = 0;
    while (strcmp(counter_specs[counter], format->counter.spec) != 0)
        counter++;
    trial_set_fact(trial, FACT_COUNTER, counter);
    trial_set_fact(trial, FACT_SIZE, format->sizes[0]);
    trial_set_fact(trial, FACT_CIPHER, format->ciphers[0]->id);
    end_zeroing(trial->model, begin_zeroing(trial->model), true);
    trial->formats[trial->keys].filled = model_now(trial->model);

    model_end(trial->model, trial_begin_fact(trial, FACT_KEY, 0), false);
    size_t change = trial_begin_fact(trial, FACT_KEY, trial->keys);
    bool made = trial_end_fact(trial, change, fixture_try_format(&trial->fixture), "format");
    format->context = NULL;
    trial->flushed = model_now(trial->model);
    return made;
}

void trial_format(struct trial *trial, void (*fill)(struct trial *trial))
{
    if (try_format(trial, fill))
        return;
    sim_heal(trial->fixture.sim);
    trial->fixture.format.counter.force = true;
    if (!try_format(trial, fill))
        trial_fail("format fails again: %s", trial->fixture.error.message);
}

void trial_open(struct trial *trial)
{
    if (!trial_passed(trial, open_as_owner(trial, &trial->fixture), "open")) {
        sim_heal(trial->fixture.sim);
        if (open_as_owner(trial, &trial->fixture) != SB_OK)
            trial_fail("open fails again: %s", trial->fixture.error.message);
    }
    allocations_excuse(true);
    judge_survivor(trial);
    allocations_excuse(false);
    sim_use(trial->fixture.sim);
}

static void promise(struct trial *trial, uint64_t time)
{
    uint64_t known = trial->flushed;
    while (known < time && !atomic_compare_exchange_weak(&trial->flushed, &known, time))
        continue;
    keep_moment(trial, trial->fixture.sim);
}

void trial_close(struct trial *trial)
{
    uint64_t began = model_now(trial->model);
    take_stock(trial);
    if (trial_passed(trial, fixture_try_close(&trial->fixture), "close"))
        promise(trial, began);
}

void trial_crash(struct trial *trial)
{
    struct sim *ailing = sim_new();
    take_stock(trial);
    sim_copy_faults(ailing, trial->fixture.sim);
    allocations_excuse(true);
    fixture_kill(&trial->fixture);
    allocations_excuse(false);
    if (random_percent(&trial->random, 75))
        sim_cut(trial->fixture.sim, random_next(&trial->random));
    sim_copy_faults(trial->fixture.sim, ailing);
    sim_free(ailing);
    trial_watch(trial);
    trial_open(trial);
}

void trial_flush(struct trial *trial)
{
    uint64_t began = model_now(trial->model);
    if (io_passed(trial, sb_volume_flush(trial->fixture.volume), "a flush"))
        promise(trial, began);
}

static void end_change(struct trial *trial, size_t change, int result, const char *what)
{
    model_end(trial->model, change, io_passed(trial, result, what));
    if (result == 0 && sb_volume_flushes_every_write(trial->fixture.volume))
        trial_flush(trial);
}

void trial_write(struct trial *trial, unsigned disk, uint64_t flake, size_t count)
{
    uint64_t stamp = ++trial->stamps;
    SB_AUTO_FREE uint8_t *bytes = must_resize(NULL, count, SB_FLAKE_BYTES);
    for (size_t i = 0; i < count; i++)
        stamp_flake(bytes + i * SB_FLAKE_BYTES, flake + i, stamp);
    size_t change = model_begin(trial->model, MODEL_FLAKE(disk, flake), count, stamp);
    int result = sb_volume_write(trial->fixture.volume, disk, bytes, count * SB_FLAKE_BYTES,
                                 flake * SB_FLAKE_BYTES);
    end_change(trial, change, result, "a write");
}

void trial_patch(struct trial *trial, unsigned disk, uint64_t flake)
{
    uint64_t stamp = ++trial->stamps;
    uint8_t bytes[8];
    sb_put_le64(bytes, stamp);
    size_t change = model_begin(trial->model, MODEL_FLAKE(disk, flake), 1, stamp);
    int result = sb_volume_write(trial->fixture.volume, disk, bytes, sizeof(bytes),
                                 flake * SB_FLAKE_BYTES + PATCH_OFFSET);
    end_change(trial, change, result, "a short write");
}

void trial_zero(struct trial *trial, unsigned disk, uint64_t flake, size_t count)
{
    size_t change = model_begin(trial->model, MODEL_FLAKE(disk, flake), count, 0);
    int result =
        sb_volume_zero(trial->fixture.volume, disk, count * SB_FLAKE_BYTES, flake * SB_FLAKE_BYTES);
    end_change(trial, change, result, "a trim");
}

void trial_zero_all(struct trial *trial)
{
    struct sb_volume *volume = trial->fixture.volume;
    struct zeroing zeroing = begin_zeroing(trial->model);
    int result = 0;
    for (unsigned disk = 0; disk < sb_volume_disks(volume) && result == 0; disk++)
        result = sb_volume_zero(volume, disk, sb_volume_size(volume, disk), 0);
    end_zeroing(trial->model, zeroing, io_passed(trial, result, "a trim"));
}

void trial_lose(struct trial *trial, uint64_t flake, size_t count)
{
    model_end(trial->model, model_begin(trial->model, MODEL_FLAKE(0, flake), count, LOST), true);
    trial->flushed = model_now(trial->model);
}

void trial_read(struct trial *trial, unsigned disk, uint64_t flake, size_t count)
{
    SB_AUTO_FREE uint8_t *bytes = must_resize(NULL, count, SB_FLAKE_BYTES);
    struct window window = {.settled = model_now(trial->model)};
    int result = sb_volume_read(trial->fixture.volume, disk, bytes, count * SB_FLAKE_BYTES,
                                flake * SB_FLAKE_BYTES);
    window.latest = model_now(trial->model);
    if (io_passed(trial, result, "a read"))
        judge_flakes(trial, MODEL_FLAKE(disk, flake), bytes, count, window);
}
