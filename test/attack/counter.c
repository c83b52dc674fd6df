/* Every way that a counter can stand against a volume, and what an owner can do about each. */
#include <inttypes.h>

#include "attack/victim.h"

#define OTHER_COUNTER "file:/sim/other"

enum {
    FORCE = 1,
    KEEP_OLD = 2,
};

static struct sb_counter_report show(void)
{
    struct sb_counter_report report;
    sim_use(victim.sim);
    assert_succeeds(sb_volume_show_counter(sim_store(victim.sim), victim.keyring, &victim.options,
                                           &report, &victim.error),
                    &victim.error);
    return report;
}

static enum sb_status try_set(const char *spec, unsigned flags)
{
    struct sb_volume_info after;
    sim_use(victim.sim);
    return sb_volume_set_counter(sim_store(victim.sim), victim.keyring, &victim.options,
                                 &(struct sb_binding){.spec = spec, .force = flags & FORCE},
                                 flags & KEEP_OLD, &after, &victim.error);
}

static void set(const char *spec, unsigned flags)
{
    assert_succeeds(try_set(spec, flags), &victim.error);
    assert_string_equal(show().address, spec);
}

/* `counter show` foretells the refusal, which gives both versions and the next step. */
static void expect_standing(enum sb_standing standing, enum sb_status status, const char *next_step)
{
    struct sb_counter_report report = show();
    assert_string_equal(sb_standing_name(report.standing), sb_standing_name(standing));
    assert_int_equal(report.verdict.status, status);

    expect_refusal(status, next_step);
    if (status == SB_ROLLBACK) {
        expect_refusal(status, host_text("version %" PRIu64, report.volume_version));
        if (standing != SB_STANDING_FOREIGN)
            expect_refusal(status, host_text("version %" PRIu64, report.counter_version));
    }
}

/* --read-only --force reads anything authentic, and leaves the counter alone. */
static void expect_rescue(uint64_t stamp)
{
    struct sim_counts before = sim_counts(victim.sim);
    victim.options.read_only = victim.options.force = true;
    fixture_open(&victim);
    assert_false(fixture_info(&victim).anchored);
    fixture_expect(&victim, 0, FLAKES, stamp);
    fixture_close(&victim);
    victim.options.read_only = victim.options.force = false;

    struct sim_counts after = sim_counts(victim.sim);
    assert_int_equal(after.calls[SIM_WRITE], before.calls[SIM_WRITE]);
    assert_int_equal(after.calls[SIM_COUNTER_READ], before.calls[SIM_COUNTER_READ]);
    assert_int_equal(after.calls[SIM_BUMP], before.calls[SIM_BUMP]);
}

static void expect_force_accepts(uint64_t stamp)
{
    struct sb_counter_report before = show();
    victim.options.force = true;
    fixture_open(&victim);
    uint64_t version = fixture_info(&victim).summary.version;
    assert_true(version > before.counter_version && version > before.volume_version);
    fixture_close(&victim);
    victim.options.force = false;
    expect_opens_with(stamp);
}

static void counter_names_the_record(void **state)
{
    (void)state;
    struct sb_counter_report report = show();
    assert_int_equal(report.standing, SB_STANDING_CURRENT);
    assert_int_equal(report.verdict.status, SB_OK);
    assert_int_equal(report.counter_version, report.volume_version);
    expect_opens_with(OLD);
}

static void counter_names_the_base(void **state)
{
    (void)state;
    fixture_open(&victim);
    struct sim *base = snapshot();
    fixture_write(&victim, 0, FLAKES, NEW);
    fixture_flush(&victim);
    fixture_kill(&victim);
    sim_restore_counters(victim.sim, base);

    struct sb_counter_report report = show();
    assert_int_equal(report.standing, SB_STANDING_CURRENT);
    assert_int_equal(report.counter_version + 1, report.volume_version);
    expect_opens_with(NEW);
}

static void restore_a_backup(void)
{
    struct sim *backup = snapshot();
    rewrite(NEW);
    sim_restore_store(victim.sim, backup);
}

static void counter_is_ahead(void **state)
{
    (void)state;
    restore_a_backup();
    expect_standing(SB_STANDING_AHEAD, SB_ROLLBACK, sb_term(FORCE));
    expect_rescue(OLD);
    expect_force_accepts(OLD);
}

static void counter_follows_another_history(void **state)
{
    (void)state;
    struct sim *fork = snapshot();
    rewrite(NEW);
    struct sim *first = snapshot();
    sim_restore_store(victim.sim, fork);
    sim_restore_counters(victim.sim, fork);
    rewrite(NEWER);

    sim_restore_store(victim.sim, first);
    assert_int_equal(show().counter_version, show().volume_version);
    expect_standing(SB_STANDING_FORKED, SB_ROLLBACK, sb_term(FORCE));
    expect_force_accepts(NEW);
}

static void counter_is_retired(void **state)
{
    (void)state;
    struct sim *before = snapshot();
    set(OTHER_COUNTER, 0);
    sim_restore_store(victim.sim, before);
    expect_standing(SB_STANDING_RETIRED, SB_ROLLBACK, sb_term(FORCE));
    expect_force_accepts(OLD);
}

static void counter_is_behind(void **state)
{
    (void)state;
    struct sim *old = snapshot();
    rewrite(NEW);
    rewrite(NEWER);
    sim_restore_counters(victim.sim, old);
    expect_standing(SB_STANDING_BEHIND, SB_ROLLBACK, "counter set");
    expect_firm_refusal(SB_ROLLBACK, "counter set");
    expect_rescue(NEWER);
    set(SIM_COUNTER, 0);
    expect_opens_with(NEWER);
}

static void counter_is_another_volumes(void **state)
{
    (void)state;
    struct fixture other;
    struct sb_counter_value theirs;
    fixture_init(&other, VICTIM_BYTES);
    fixture_format(&other);
    assert_true(sim_get_counter(other.sim, SIM_COUNTER, &theirs));
    fixture_free(&other);
    sim_set_counter(victim.sim, SIM_COUNTER, &theirs);

    expect_standing(SB_STANDING_FOREIGN, SB_ROLLBACK, "the right disk");
    expect_firm_refusal(SB_ROLLBACK, "the right disk");
    assert_null(strstr(victim.error.message, "counter set"));
    assert_int_equal(try_set(SIM_COUNTER, 0), SB_BUSY);
    set(OTHER_COUNTER, 0);
    expect_opens_with(OLD);

    struct sb_counter_value now;
    assert_true(sim_get_counter(victim.sim, SIM_COUNTER, &now));
    assert_memory_equal(&now, &theirs, sizeof(now));
}

static void counter_is_missing_empty_or_forged(void **state)
{
    (void)state;
    struct sb_counter_value forged;
    assert_true(sim_get_counter(victim.sim, SIM_COUNTER, &forged));
    forged.bytes[SB_COUNTER_VALUE_BYTES - 1] ^= 1;

    const struct sb_counter_value *values[] = {&forged, &(struct sb_counter_value){{0}}, NULL};
    for (size_t i = 0; i < 3; i++) {
        sim_set_counter(victim.sim, SIM_COUNTER, values[i]);
        expect_standing(SB_STANDING_UNREACHABLE, SB_UNREACHABLE, "counter set");
        expect_firm_refusal(SB_UNREACHABLE, "counter set");
        expect_rescue(OLD);
        set(SIM_COUNTER, 0);
        expect_opens_with(OLD);
    }
}

static void counter_cannot_be_read(void **state)
{
    (void)state;
    sim_fail(victim.sim, SIM_COUNTER_READ, (struct sim_fault){.times = SIM_FOREVER});
    expect_standing(SB_STANDING_UNREACHABLE, SB_UNREACHABLE, "counter");
    expect_firm_refusal(SB_UNREACHABLE, "counter");
    sim_heal(victim.sim);
    expect_opens_with(OLD);
}

static void counter_is_locked_by_a_copy(void **state)
{
    (void)state;
    struct sb_counter *held;
    struct sb_counter_request request = {SIM_COUNTER, SB_COUNTER_READ, victim.keyring->header.uuid,
                                         .secret = NULL};
    assert_succeeds(sim_open_counter(&held, &request, &victim.error), &victim.error);
    expect_firm_refusal(SB_BUSY, "");
    assert_int_equal(try_set(OTHER_COUNTER, FORCE), SB_BUSY);
    expect_rescue(OLD);
    sb_counter_close(held);
}

static void volume_says_none(void **state)
{
    (void)state;
    struct sim *anchored = snapshot();
    set("none", 0);
    assert_int_equal(show().standing, SB_STANDING_NONE);
    expect_firm_refusal(SB_UNREACHABLE, sb_term(NO_COUNTER));
    victim.options.counter = "none";
    rewrite(NEW);
    expect_opens_with(NEW);

    victim.options.counter = NULL;
    sim_restore_store(victim.sim, anchored);
    expect_refusal(SB_ROLLBACK, "retired");
}

static void copy_from_before_it_had_a_counter(void **state)
{
    (void)state;
    set("none", 0);
    struct sim *unanchored = snapshot();
    set(OTHER_COUNTER, 0);
    rewrite(NEW);

    sim_restore_store(victim.sim, unanchored);
    expect_refusal(SB_UNREACHABLE, sb_term(NO_COUNTER));
    victim.options.counter = OTHER_COUNTER;
    expect_refusal(SB_ROLLBACK, "rollback");
}

static void counter_none_does_not_switch_a_counter_off(void **state)
{
    (void)state;
    restore_a_backup();
    victim.options.counter = "none";
    assert_int_not_equal(fixture_try_open(&victim), SB_OK);
}

static void set_does_not_launder_a_rollback(void **state)
{
    (void)state;
    restore_a_backup();
    const char *const specs[] = {OTHER_COUNTER, SIM_COUNTER, "none"};
    for (size_t i = 0; i < 3; i++) {
        assert_fails(try_set(specs[i], 0), SB_ROLLBACK, &victim.error, sb_term(FORCE));
        assert_int_equal(try_set(specs[i], KEEP_OLD), SB_ROLLBACK);
    }
    expect_refusal(SB_ROLLBACK, "rollback");
    set(OTHER_COUNTER, FORCE);
    expect_opens_with(OLD);
}

static void set_sees_a_rollback_in_the_new_counter(void **state)
{
    (void)state;
    struct sim *before = snapshot();
    set(OTHER_COUNTER, KEEP_OLD);
    rewrite(NEW);
    uint64_t newest = show().counter_version;

    sim_restore_store(victim.sim, before);
    assert_int_equal(try_set(OTHER_COUNTER, 0), SB_ROLLBACK);
    set(OTHER_COUNTER, FORCE);
    assert_true(show().volume_version > newest);
}

static void set_with_keep_old_makes_a_copy_independent(void **state)
{
    (void)state;
    struct sim *original = snapshot();
    set(OTHER_COUNTER, KEEP_OLD);
    rewrite(NEW);
    struct sim *copy = snapshot();

    sim_restore_store(victim.sim, original);
    expect_opens_with(OLD);
    sim_restore_store(victim.sim, copy);
    expect_opens_with(NEW);
}

static void set_moves_a_volume_to_another_machine_and_back(void **state)
{
    (void)state;
    struct sim *home = snapshot();
    sim_set_counter(victim.sim, SIM_COUNTER, NULL);
    expect_refusal(SB_UNREACHABLE, "counter set");
    set(OTHER_COUNTER, 0);
    rewrite(NEW);

    sim_restore_counters(victim.sim, home);
    expect_refusal(SB_UNREACHABLE, "counter set");
    set(SIM_COUNTER, 0);
    expect_opens_with(NEW);
    sim_restore_store(victim.sim, home);
    expect_refusal(SB_ROLLBACK, "rollback");
}

/* Binding a copy to the counter that it shares would make the original a rollback. */
static void set_with_keep_old_refuses_the_same_counter(void **state)
{
    (void)state;
    struct sim *original = snapshot();
    assert_fails(try_set(SIM_COUNTER, KEEP_OLD | FORCE), SB_USAGE, &victim.error, "already");
    sim_restore_store(victim.sim, original);
    expect_opens_with(OLD);
}

static void set_is_not_fooled_by_a_few_failed_reads(void **state)
{
    (void)state;
    restore_a_backup();
    sim_fail(victim.sim, SIM_COUNTER_READ, (struct sim_fault){.times = 2});
    assert_fails(try_set(OTHER_COUNTER, 0), SB_ROLLBACK, &victim.error, "is ahead");
    assert_string_equal(show().address, SIM_COUNTER);
}

static void set_does_not_retire_a_counter_that_comes_back_ahead(void **state)
{
    (void)state;
    restore_a_backup();
    struct sb_counter_value before;
    struct sb_counter_value after;
    sim_get_counter(victim.sim, SIM_COUNTER, &before);
    sim_fail(victim.sim, SIM_COUNTER_READ, (struct sim_fault){.times = 3});
    assert_fails(try_set(OTHER_COUNTER, 0), SB_ROLLBACK, &victim.error, "is ahead");
    sim_get_counter(victim.sim, SIM_COUNTER, &after);
    assert_memory_equal(&before, &after, sizeof(after));
}

/* Whichever call fails, success means that the volume opens and that an old copy does not. */
static void set_succeeds_only_when_it_is_done(void **state)
{
    (void)state;
    struct sim *start = snapshot();
    for (uint64_t after = 0; after < 6; after++) {
        sim_restore_store(victim.sim, start);
        sim_restore_counters(victim.sim, start);
        sim_fail(victim.sim, SIM_BUMP, (struct sim_fault){.after = after, .times = SIM_FOREVER});
        enum sb_status status = try_set(OTHER_COUNTER, 0);
        sim_heal(victim.sim);
        expect_opens_with(OLD);
        sim_restore_store(victim.sim, start);
        if (status == SB_OK)
            expect_refusal(SB_ROLLBACK, "retired");
    }
}

static void set_keeps_the_old_counter_until_the_new_one_reads_back(void **state)
{
    (void)state;
    struct sim *start = snapshot();
    sim_fail(victim.sim, SIM_COUNTER_READ, (struct sim_fault){.after = 2, .times = 1});
    assert_fails(try_set(OTHER_COUNTER, 0), SB_UNREACHABLE, &victim.error, OTHER_COUNTER);
    sim_restore_store(victim.sim, start);
    expect_opens_with(OLD);
}

static const enum sim_op set_calls[] = {SIM_WRITE, SIM_BARRIER, SIM_BUMP};
static const size_t call_kinds = SB_COUNT_OF(set_calls);

/* Fails a call of a set, and cuts the power then. False if the set makes no such call. */
static bool cut_a_set(struct sim *start, enum sim_op op, uint64_t after, unsigned flags)
{
    struct sim *clone = sim_clone(start);
    sim_free(victim.sim);
    victim.sim = clone;
    sim_fail(victim.sim, op, (struct sim_fault){.after = after, .times = SIM_FOREVER});
    try_set(OTHER_COUNTER, flags);
    bool failed = sim_counts(victim.sim).failures > 0;
    assert_true(failed || after > 0);
    sim_heal(victim.sim);
    sim_cut(victim.sim, after);
    return failed;
}

static void set_can_be_cut_and_run_again(void **state)
{
    (void)state;
    struct sim *start = snapshot();
    for (size_t i = 0; i < call_kinds; i++) {
        for (uint64_t after = 0; cut_a_set(start, set_calls[i], after, 0); after++) {
            expect_opens_with(OLD);
            set(OTHER_COUNTER, 0);
            expect_opens_with(OLD);
        }
    }
}

static void set_retires_the_old_counter_after_two_cuts(void **state)
{
    (void)state;
    struct sim *start = snapshot();
    for (size_t i = 0; i < call_kinds * call_kinds; i++) {
        enum sim_op first_call = set_calls[i / call_kinds];
        enum sim_op second_call = set_calls[i % call_kinds];
        for (uint64_t first = 0; cut_a_set(start, first_call, first, 0); first++) {
            struct sim *once = sim_clone(victim.sim);
            for (uint64_t second = 0; cut_a_set(once, second_call, second, 0); second++) {
                set(OTHER_COUNTER, 0);
                expect_opens_with(OLD);
                sim_restore_store(victim.sim, start);
                expect_refusal(SB_ROLLBACK, "retired");
            }
            sim_free(once);
        }
    }
}

static void set_with_keep_old_can_be_cut_and_run_again(void **state)
{
    (void)state;
    struct sim *original = snapshot();
    for (size_t i = 0; i < call_kinds; i++) {
        for (uint64_t after = 0; cut_a_set(original, set_calls[i], after, KEEP_OLD); after++) {
            enum sb_status status = try_set(OTHER_COUNTER, KEEP_OLD);
            if (status != SB_OK)
                assert_fails(status, SB_USAGE, &victim.error, "already answers to " OTHER_COUNTER);
            set("file:/sim/third", 0); /* This must not find the original's counter. */
            expect_opens_with(OLD);
            sim_restore_store(victim.sim, original);
            expect_opens_with(OLD);
        }
    }
}

static void set_run_again_sees_that_the_old_counter_went_on(void **state)
{
    (void)state;
    struct sim *start = snapshot();
    assert_true(cut_a_set(start, SIM_BUMP, 1, 0));
    assert_string_equal(show().address, OTHER_COUNTER);
    struct sim *half_moved = snapshot();
    sim_restore_store(victim.sim, start);
    rewrite(NEW);
    struct sim *newer = snapshot();

    sim_restore_store(victim.sim, half_moved);
    assert_fails(try_set(OTHER_COUNTER, 0), SB_ROLLBACK, &victim.error, "is ahead");
    sim_restore_store(victim.sim, newer);
    expect_opens_with(NEW);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        victim_test(counter_names_the_record),
        victim_test(counter_names_the_base),
        victim_test(counter_is_ahead),
        victim_test(counter_follows_another_history),
        victim_test(counter_is_retired),
        victim_test(counter_is_behind),
        victim_test(counter_is_another_volumes),
        victim_test(counter_is_missing_empty_or_forged),
        victim_test(counter_cannot_be_read),
        victim_test(counter_is_locked_by_a_copy),
        victim_test(volume_says_none),
        victim_test(copy_from_before_it_had_a_counter),
        victim_test(counter_none_does_not_switch_a_counter_off),
        victim_test(set_does_not_launder_a_rollback),
        victim_test(set_sees_a_rollback_in_the_new_counter),
        victim_test(set_with_keep_old_makes_a_copy_independent),
        victim_test(set_moves_a_volume_to_another_machine_and_back),
        victim_test(set_with_keep_old_refuses_the_same_counter),
        victim_test(set_is_not_fooled_by_a_few_failed_reads),
        victim_test(set_does_not_retire_a_counter_that_comes_back_ahead),
        victim_test(set_succeeds_only_when_it_is_done),
        victim_test(set_keeps_the_old_counter_until_the_new_one_reads_back),
        victim_test(set_can_be_cut_and_run_again),
        victim_test(set_retires_the_old_counter_after_two_cuts),
        victim_test(set_with_keep_old_can_be_cut_and_run_again),
        victim_test(set_run_again_sees_that_the_old_counter_went_on),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
