/* No keystream is used twice, and a destroyed key is gone. Every trial checks the first too. */
#include <string.h>

#include "base/util.h"
#include "crash/sealings.h"
#include "format/record.h"
#include "support/fixture.h"
#include "support/unit.h"

static void the_recorder_notices_a_repeat(void **state)
{
    (void)state;
    static uint8_t bytes[2 * SB_FLAKE_BYTES];
    const uint8_t key[SB_KEY_BYTES] = {1};
    uint8_t tags[2][SB_TAG_BYTES];
    struct sb_error error;
    assert_int_equal(sb_crypto_init(&error), SB_OK);
    struct sb_engine *engine = sb_engine_new();
    sealings_take();
    for (unsigned index = 0; index < 2; index++) {
        struct sb_run run = {key, index, 2, bytes, bytes, tags, NULL};
        assert_int_equal(sb_cipher_seal(engine, sb_cipher_by_id(SB_CHACHA20), &run), 0);
    }
    assert_int_equal(sealings_take().repeats, 1);
    sb_engine_free(engine);
}

/* The same steps each time, so that any counter that starts from stored state would repeat. */
static void overwrite_trim_and_retry(struct fixture *fixture)
{
    fixture_open(fixture);
    for (uint64_t stamp = 1; stamp <= 3; stamp++) {
        fixture_write(fixture, 0, 4, stamp);
        fixture_write(fixture, 1, 1, stamp);
        assert_int_equal(sb_volume_zero(fixture->volume, 0, 2 * SB_FLAKE_BYTES, 100), 0);
        sim_fail(fixture->sim, SIM_WRITE, (struct sim_fault){.effect = SIM_PARTLY});
        assert_int_not_equal(fixture_try_write(fixture, 0, 4, stamp), 0);
        fixture_write(fixture, 0, 4, stamp);
        sim_fail(fixture->sim, SIM_WRITE,
                 (struct sim_fault){.times = SIM_FOREVER, .effect = SIM_PARTLY});
        assert_int_not_equal(sb_volume_flush(fixture->volume), 0);
        sim_heal(fixture->sim);
        fixture_write(fixture, 2, 1, stamp);
        fixture_flush(fixture);
        const struct sb_cipher *next = fixture->format.ciphers[stamp % 2];
        assert_int_equal(sb_volume_set_cipher(fixture->volume, next, &fixture->error), SB_OK);
    }
    fixture_write(fixture, 0, 4, 4);
}

static unsigned format; /* every test runs in both */

static void start(struct fixture *fixture, enum sb_strategy strategy)
{
    fixture_init(fixture, 64 * SB_MIB);
    fixture->format.format = format;
    fixture->format.strategy = strategy;
    fixture->format.regions = strategy == SB_FORWARD ? 1 : 2;
    fixture->format.ciphers[1] = sb_cipher_by_id(SB_AES_256_GCM);
    fixture->format.sizes[1] = strategy == SB_SELECTIVE ? SB_MIB : 0;
    fixture_format(fixture);
}

static void no_key_and_nonce_seal_twice(void **state)
{
    (void)state;
    for (unsigned strategy = 0; sb_strategy_name(strategy); strategy++) {
        struct fixture fixture;
        sealings_take();
        start(&fixture, strategy);
        struct sim *backup = sim_clone(fixture.sim);
        overwrite_trim_and_retry(&fixture);
        fixture_cut(&fixture, strategy);
        overwrite_trim_and_retry(&fixture);
        fixture_close(&fixture);

        sim_restore_store(fixture.sim, backup);
        sim_restore_counters(fixture.sim, backup);
        overwrite_trim_and_retry(&fixture);
        fixture_close(&fixture);

        sim_restore_store(fixture.sim, backup);
        fixture.options.force = true;
        overwrite_trim_and_retry(&fixture);

        struct sealings sealings = sealings_take();
        assert_true(sealings.count > 100);
        assert_int_equal(sealings.repeats, 0);
        sim_free(backup);
        fixture_free(&fixture);
    }
}

/* Whether a record holds a key for the first region, or any block a piece of `wrapped`. */
static bool holds_key(struct sim *sim, const uint8_t *wrapped)
{
    for (uint64_t at = 0; (at = sim_next_block(sim, at)) != UINT64_MAX; at += SB_BLOCK_BYTES) {
        uint8_t bytes[SB_RECORD_MAX_BYTES];
        struct sb_record record;
        sim_peek(sim, bytes, SB_BLOCK_BYTES, at);
        if (sb_is_zero(bytes, SB_BLOCK_BYTES))
            continue;
        sim_peek(sim, bytes, sizeof(bytes), at);
        if (sb_record_length(bytes) && sb_record_decode(&record, bytes, sizeof(bytes), NULL) == 0 &&
            !sb_is_zero(record.region[0].wrapped_key, SB_WRAPPED_BYTES))
            return true;
        for (size_t piece = 0; piece < SB_WRAPPED_BYTES; piece += 8) {
            if (memmem(bytes, SB_BLOCK_BYTES, wrapped + piece, 8))
                return true;
        }
    }
    return false;
}

struct clones {
    struct sim *sims[64];
    size_t count;
};

static void keep_clone(void *context, struct sim *sim, const struct sim_event *event)
{
    struct clones *clones = context;
    if (event->done && clones->count < SB_COUNT_OF(clones->sims))
        clones->sims[clones->count++] = sim_clone(sim);
}

/* Says whether the panic had taken effect. */
static bool check_cut_panic(const struct fixture *from, struct sim *sim, uint64_t seed,
                            const uint8_t *wrapped)
{
    struct fixture fixture;
    fixture_fork(&fixture, from, sim_clone(sim));
    sim_cut(fixture.sim, seed);
    fixture_open(&fixture);
    bool destroyed = fixture_info(&fixture).summary.region[0].destroyed;
    fixture_expect(&fixture, 0, 4, 1);
    fixture_cut(&fixture, seed);
    assert_int_equal(holds_key(fixture.sim, wrapped), !destroyed);
    fixture_free(&fixture);
    return destroyed;
}

/* Whoever has the passphrase can unwrap a key that is on the store, so none of it may be. */
static void a_panic_leaves_no_copy_of_the_key(void **state)
{
    (void)state;
    struct fixture fixture;
    struct sb_record record;
    struct clones clones = {0};
    start(&fixture, SB_MIRRORED);
    fixture_open(&fixture);
    fixture_write(&fixture, 0, 4, 1);
    fixture_flush(&fixture);
    assert_int_equal(sb_record_read(&record, sim_store(fixture.sim), 0, 0, 0, NULL), 0);
    const uint8_t *wrapped = record.region[0].wrapped_key;
    assert_true(holds_key(fixture.sim, wrapped));

    sim_watch(fixture.sim, keep_clone, &clones);
    assert_int_equal(sb_volume_panic(fixture.volume, &fixture.error), SB_OK);
    fixture_kill(&fixture);
    sim_cut_dropping(fixture.sim, 0, SIZE_MAX);
    assert_false(holds_key(fixture.sim, wrapped));

    /* A panic that was cut short has not begun, or the next open completes it. */
    unsigned completed = 0;
    for (size_t i = 0; i < clones.count; i++) {
        for (uint64_t seed = 0; seed < 8; seed++)
            completed += check_cut_panic(&fixture, clones.sims[i], seed, wrapped);
        sim_free(clones.sims[i]);
    }
    assert_in_range(completed, 1, 8 * clones.count - 1);
    fixture_free(&fixture);
}

enum trouble {
    BUMP_UNDONE,
    BUMP_DONE_UNSEEN,
    COUNTER_GOES_AT_THE_PANIC,
    BARRIER_FAILED,
    PAGES_UNWRITABLE,
    TROUBLES,
};

static void cause(struct fixture *fixture, enum trouble trouble)
{
    /* Too much for a delta, where pages are to fail. */
    fixture_write(fixture, 4, trouble == PAGES_UNWRITABLE ? 64 : 1, 2);
    if (trouble == PAGES_UNWRITABLE)
        sim_fail_range(fixture->sim, SIM_WRITE, SB_RESERVE_OFFSET,
                       (uint64_t)SB_RESERVE_BLOCKS * SB_BLOCK_BYTES);
    if (trouble == BARRIER_FAILED)
        sim_fail(fixture->sim, SIM_BARRIER, (struct sim_fault){.effect = SIM_PARTLY});
    else if (trouble == PAGES_UNWRITABLE)
        sim_fail_range(fixture->sim, SIM_WRITE, SB_FRONT_BYTES, 128 * SB_MIB);
    else
        sim_fail(fixture->sim, SIM_BUMP,
                 (struct sim_fault){.times = SIM_FOREVER,
                                    .blinding = true,
                                    .effect = trouble == BUMP_UNDONE ? SIM_NOTHING : SIM_WHOLLY});
    if (trouble != COUNTER_GOES_AT_THE_PANIC)
        assert_int_not_equal(sb_volume_flush(fixture->volume), 0);
}

static void panic_closed(struct fixture *fixture)
{
    assert_int_equal(
        sb_volume_panic_closed(sim_store(fixture->sim), fixture->keyring, &fixture->error), SB_OK);
}

/* Wherever it is cut, the volume opens with no alarm; and a second panic finishes the first. */
static void check_every_cut(const struct fixture *from, struct clones *clones,
                            const uint8_t *wrapped)
{
    assert_in_range(clones->count, 1, SB_COUNT_OF(clones->sims) - 1);
    for (size_t i = 0; i < clones->count; i++) {
        for (uint64_t seed = 0; seed < 3; seed++) {
            struct fixture again;
            check_cut_panic(from, clones->sims[i], seed, wrapped);
            fixture_fork(&again, from, sim_clone(clones->sims[i]));
            sim_cut(again.sim, seed);
            panic_closed(&again);
            assert_false(holds_key(again.sim, wrapped));
            assert_true(check_cut_panic(from, again.sim, seed, wrapped));
            fixture_free(&again);
        }
        sim_free(clones->sims[i]);
    }
}

static void keep_clone_after_write(void *context, struct sim *sim, const struct sim_event *event)
{
    if (event->op == SIM_WRITE || event->op == SIM_BARRIER)
        keep_clone(context, sim, event);
}

static void a_panic_destroys_the_keys_whatever_has_failed(void **state)
{
    (void)state;
    for (unsigned round = 0; round < 2 * TROUBLES; round++) {
        struct fixture fixture;
        struct sb_record record;
        struct clones clones = {0};
        bool closed = round % 2;
        start(&fixture, SB_MIRRORED);
        fixture_open(&fixture);
        fixture_write(&fixture, 0, 4, 1);
        fixture_flush(&fixture);
        assert_int_equal(sb_record_read(&record, sim_store(fixture.sim), 0, 0, 0, NULL), 0);
        const uint8_t *wrapped = record.region[0].wrapped_key;
        cause(&fixture, round / 2);

        if (closed)
            fixture_kill(&fixture);
        sim_watch(fixture.sim, keep_clone_after_write, &clones);
        if (closed)
            panic_closed(&fixture);
        else
            assert_int_equal(sb_volume_panic(fixture.volume, &fixture.error), SB_OK);
        sim_watch(fixture.sim, NULL, NULL);

        struct sim *after = sim_clone(fixture.sim);
        sim_cut_dropping(after, 0, SIZE_MAX);
        assert_false(holds_key(after, wrapped));
        assert_true(check_cut_panic(&fixture, after, 0, wrapped));
        sim_free(after);
        check_every_cut(&fixture, &clones, wrapped);
        fixture_free(&fixture);
    }
}

/* A copy that fails to be read may be of the only record that the counter accepts. */
static void a_panic_that_is_repeated_under_read_errors_raises_no_alarm(void **state)
{
    (void)state;
    struct fixture fixture;
    start(&fixture, SB_MIRRORED);
    fixture_open(&fixture);
    fixture_close(&fixture);
    panic_closed(&fixture);
    for (uint64_t after = 0; after < 40; after++) {
        sim_fail(fixture.sim, SIM_READ, (struct sim_fault){.after = after});
        sb_volume_panic_closed(sim_store(fixture.sim), fixture.keyring, &fixture.error);
    }
    sim_heal(fixture.sim);
    assert_int_equal(fixture_try_open(&fixture), SB_OK);
    fixture_free(&fixture);
}

static void a_panic_with_no_counter_lets_no_old_copy_in(void **state)
{
    (void)state;
    struct fixture fixture;
    start(&fixture, SB_MIRRORED);
    struct sim *old = sim_clone(fixture.sim);
    fixture_open(&fixture);
    fixture_write(&fixture, 0, 1, 1);
    fixture_close(&fixture);
    sim_restore_store(fixture.sim, old);
    panic_closed(&fixture);
    assert_int_equal(fixture_try_open(&fixture), SB_ROLLBACK);
    sim_free(old);
    fixture_free(&fixture);
}

static unsigned newest_place(struct sim *sim)
{
    struct sb_survey survey;
    assert_int_equal(sb_survey_records(&survey, sim_store(sim), NULL, &(struct sb_error){0}),
                     SB_OK);
    return survey.found[0].place;
}

/* Planted in an old copy, the record that the counter names looks like one that never finished. */
static void a_panic_lends_no_old_state_the_name_of_a_newer_record(void **state)
{
    (void)state;
    struct fixture fixture;
    uint8_t newer[SB_RECORD_MAX_BYTES];
    start(&fixture, SB_MIRRORED);
    struct sim *old = sim_clone(fixture.sim);
    fixture_open(&fixture);
    fixture_write(&fixture, 0, 1, 1);
    fixture_flush(&fixture);
    fixture_kill(&fixture);
    sim_peek(fixture.sim, newer, sizeof(newer), sb_record_offset(0, newest_place(fixture.sim), 0));
    sim_poke(old, newer, sizeof(newer), sb_record_offset(0, newest_place(old), 0));
    sim_restore_store(fixture.sim, old);
    panic_closed(&fixture);
    assert_int_equal(fixture_try_open(&fixture), SB_ROLLBACK);
    sim_free(old);
    fixture_free(&fixture);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_recorder_notices_a_repeat),
        cmocka_unit_test(no_key_and_nonce_seal_twice),
        cmocka_unit_test(a_panic_leaves_no_copy_of_the_key),
        cmocka_unit_test(a_panic_destroys_the_keys_whatever_has_failed),
        cmocka_unit_test(a_panic_that_is_repeated_under_read_errors_raises_no_alarm),
        cmocka_unit_test(a_panic_with_no_counter_lets_no_old_copy_in),
        cmocka_unit_test(a_panic_lends_no_old_state_the_name_of_a_newer_record),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    int failed = 0;
    for (format = 1; format <= SB_FORMAT_VERSION; format++)
        failed += cmocka_run_group_tests(tests, NULL, NULL);
    return failed;
}
