/* Where the rules are easy to break. tools/mutate shows that each test fails without its guard. */
#include <errno.h>

#include "crash/stage.h"
#include "format/layout.h"

enum {
    NUGGET = SB_NUGGET_FLAKES,
    SPARES = SB_MIN_SPARES,
    NEXT = 20 * NUGGET, /* where the stream that finds no spare goes */
};

/* Lends every spare that is left, so that the next stream makes the oldest ones settle. */
static void lend_spares(struct fixture *fixture, uint64_t first_nugget)
{
    for (uint64_t nugget = first_nugget; nugget < SPARES; nugget++)
        stage_stall(fixture, nugget);
    fixture_write(fixture, NEXT, 32, 1);
    fixture_flush(fixture);
}

static int force_settling(struct fixture *fixture)
{
    return fixture_try_write(fixture, NEXT, 32, 2);
}

/* Nugget 0 has 200 flakes of stamp 2 in a spare, and 4 of stamp 1 at home. */
static void prepare_adoption(struct fixture *fixture)
{
    fixture_write(fixture, 0, 204, 1);
    fixture_flush(fixture);
    fixture_write(fixture, 0, 200, 2);
    lend_spares(fixture, 1);
}

static void a_flake_copied_into_an_adopted_slot_is_journalled(void **state)
{
    struct fixture *fixture = *state;
    struct sim *sim = NULL;
    prepare_adoption(fixture);
    uint64_t old_home = fixture_locate(fixture, 203);
    sim_watch(fixture->sim, stage_clone_at_barrier, (void *)&sim);
    assert_int_equal(force_settling(fixture), 0);
    assert_int_equal(fixture_info(fixture).statistics.adoptions, 1);
    assert_int_equal(fixture_locate(fixture, 203), fixture_locate(fixture, 0) + 203 * 4096);
    assert_int_not_equal(fixture_locate(fixture, 203), old_home);

    /* The oldest spare settles first, so its copies are the first blocks of that commit. */
    for (size_t dropped = 0; dropped < 4; dropped++) {
        struct fixture after;
        stage_open_cut(&after, fixture, sim, dropped, 1);
        fixture_expect(&after, 0, 200, 2);
        fixture_expect(&after, 200, 4, 1);
        assert_true(stage_logged("never finished"));
        fixture_free(&after);
    }
    sim_free(sim);
}

static int overwrite_first_flake(struct fixture *fixture)
{
    return fixture_try_write(fixture, 0, 1, 3);
}

static void overwrite_during_a_move(struct fixture *fixture, bool while_writing)
{
    struct task settler;
    struct task client;
    lend_spares(fixture, 0);
    struct sim_pause after_reading = {SIM_READ, true, fixture_locate(fixture, 0), SB_BLOCK_BYTES};
    task_start_paused(&settler, fixture, force_settling,
                      while_writing ? (struct sim_pause){.op = SIM_WRITE} : after_reading);
    task_start(&client, fixture, overwrite_first_flake);
    task_let_run(&client);
    sim_resume(fixture->sim);
    task_expect_success(&settler);
    task_expect_success(&client);
    fixture_expect(fixture, 0, 1, 3);
}

static void a_move_never_installs_a_stale_entry(void **state)
{
    overwrite_during_a_move(*state, true);
}

static void a_move_never_copies_a_stale_flake(void **state)
{
    overwrite_during_a_move(*state, false);
}

static int write_last_flake(struct fixture *fixture)
{
    return fixture_try_write(fixture, NUGGET - 1, 1, 3);
}

static void adoption_waits_for_its_nuggets_writes(void **state)
{
    struct fixture *fixture = *state;
    struct task client;
    struct task settler;
    prepare_adoption(fixture);
    task_start_paused(&client, fixture, write_last_flake, (struct sim_pause){.op = SIM_WRITE});
    task_start(&settler, fixture, force_settling);
    task_let_run(&settler);
    sim_resume(fixture->sim);
    task_expect_success(&client);
    task_expect_success(&settler);
    assert_int_equal(fixture_info(fixture).statistics.adoptions, 1);
    fixture_expect(fixture, NUGGET - 1, 1, 3);
}

static int read_first_flake(struct fixture *fixture)
{
    uint64_t stamp;
    int result = fixture_try_read(fixture, 0, &stamp);
    return result ? result : stamp != 1;
}

static int leave_home_and_come_back(struct fixture *fixture)
{
    return fixture_try_write(fixture, 0, 1, 2) || sb_volume_flush(fixture->volume) ||
           fixture_try_write(fixture, 0, 1, 3);
}

static void a_slow_readers_place_is_not_reused(void **state)
{
    struct fixture *fixture = *state;
    struct task reader;
    struct task writer;
    fixture_write(fixture, 0, 1, 1);
    fixture_flush(fixture);
    task_start_paused(&reader, fixture, read_first_flake, (struct sim_pause){.op = SIM_READ});
    task_start(&writer, fixture, leave_home_and_come_back);
    task_let_run(&writer);
    sim_resume(fixture->sim);
    task_expect_success(&writer);
    task_expect_success(&reader);
}

/* More than all the spares hold, in one request, twice. */
static void overwrite_a_lot(struct fixture *fixture)
{
    for (uint64_t stamp = 5; stamp <= 6; stamp++) {
        fixture_write(fixture, NEXT, (SPARES + 2) * NUGGET, stamp);
        fixture_flush(fixture);
    }
    fixture_expect(fixture, NEXT, (SPARES + 2) * NUGGET, 6);
}

static void stalled_streams_give_their_spares_back(void **state)
{
    struct fixture *fixture = *state;
    lend_spares(fixture, 0);
    assert_int_equal(fixture_info(fixture).parked_flakes, SPARES * 32);
    fixture_write(fixture, NEXT + 5, 1, 2);
    overwrite_a_lot(fixture);
    for (uint64_t nugget = 0; nugget < SPARES; nugget++)
        fixture_expect(fixture, nugget * NUGGET, 32, 2);
}

static void an_unreadable_parked_flake_neither_wedges_nor_is_lost(void **state)
{
    struct fixture *fixture = *state;
    lend_spares(fixture, 0);
    for (uint64_t nugget = 0; nugget < SPARES; nugget++)
        sim_fail_range(fixture->sim, SIM_READ, fixture_locate(fixture, nugget * NUGGET + 7), 1);
    overwrite_a_lot(fixture);
    sim_heal(fixture->sim);
    for (uint64_t nugget = 0; nugget < SPARES; nugget++)
        fixture_expect(fixture, nugget * NUGGET, 32, 2);
}

/* Copied as it is, it would make the next recovery take its commit for an unfinished one. */
static void a_parked_flake_with_a_bad_tag_is_marked_lost(void **state)
{
    struct fixture *fixture = *state;
    struct sb_findings findings = {0};
    lend_spares(fixture, 0);
    sim_flip(fixture->sim, fixture_locate(fixture, 7));
    assert_int_equal(force_settling(fixture), 0);
    fixture_flush(fixture);
    assert_int_equal(sb_volume_verify(fixture->volume, NULL, &findings, &fixture->error), SB_OK);
    assert_int_equal(findings.bad_bytes, SB_FLAKE_BYTES);
    assert_int_equal(findings.ranges[0].offset, 7 * SB_FLAKE_BYTES);
    assert_int_equal(findings.ranges[0].damage, SB_DAMAGE_LOST);
    free(findings.ranges);
}

static void reopen_with_first_leaf_unreadable(struct fixture *fixture)
{
    const struct sb_layout layout = sb_layout_of(SB_NARROW_ENTRY, SPARES);
    fixture_close(fixture);
    for (unsigned twin = 0; twin < 2; twin++)
        sim_fail_range(fixture->sim, SIM_READ, sb_page_offset(&layout, 0, 0, twin, 0), 1);
    fixture_open(fixture);
}

static void no_spare_place_is_given_out_while_a_leaf_is_unread(void **state)
{
    struct fixture *fixture = *state;
    stage_stall(fixture, 0);
    reopen_with_first_leaf_unreadable(fixture);
    fixture_write(fixture, NEXT, 32, 1);
    fixture_flush(fixture);
    assert_int_equal(force_settling(fixture), -EIO);
    assert_true(stage_logged("check the store"));

    sim_heal(fixture->sim);
    assert_int_equal(force_settling(fixture), 0);
    fixture_expect(fixture, 0, 32, 2);

    reopen_with_first_leaf_unreadable(fixture);
    fixture_repair(fixture, true);
    overwrite_a_lot(fixture);
}

static void no_spare_is_discarded_while_a_leaf_is_unread(void **state)
{
    struct fixture *fixture = *state;
    for (uint64_t stamp = 1; stamp <= 2; stamp++) {
        fixture_write(fixture, 0, 1, stamp);
        fixture_write(fixture, NEXT, 1, stamp);
        fixture_flush(fixture);
    }
    fixture->options.discard = true;
    reopen_with_first_leaf_unreadable(fixture);
    assert_int_equal(
        sb_volume_zero(fixture->volume, 0, SB_FLAKE_BYTES, (uint64_t)NEXT * SB_FLAKE_BYTES), 0);
    fixture_flush(fixture);
    sim_heal(fixture->sim);
    fixture_expect(fixture, 0, 1, 2);
}

static void a_volume_grows_after_adoptions(void **state)
{
    struct fixture *fixture = *state;
    const uint64_t old_end = 32 * NUGGET;
    for (uint64_t stamp = 1; stamp <= 2; stamp++) {
        fixture_write(fixture, 0, NUGGET, stamp);
        fixture_write(fixture, old_end - NUGGET, NUGGET, stamp);
        fixture_flush(fixture);
    }
    assert_int_equal(fixture_info(fixture).statistics.adoptions, 2);
    assert_int_equal(sb_volume_grow(fixture->volume, 4 * SB_GIB, &fixture->error), SB_OK);
    fixture_close(fixture);
    fixture_open(fixture);
    for (uint64_t stamp = 3; stamp <= 4; stamp++) {
        fixture_write(fixture, old_end, 3 * NUGGET, stamp);
        fixture_flush(fixture);
    }
    fixture_expect(fixture, 0, NUGGET, 2);
    fixture_expect(fixture, old_end - NUGGET, NUGGET, 2);
    fixture_expect(fixture, old_end, 3 * NUGGET, 4);
    fixture_expect_clean(fixture);
}

/* Leaves the machine as a cut in the next write would, with all of that write torn. */
static void tear_first_write(void *context, struct sim *sim, const struct sim_event *event)
{
    struct sim **torn = context;
    if (event->op != SIM_WRITE || !event->done || event->count == 0 || *torn)
        return;
    *torn = sim_clone(sim);
    sim_cut_dropping(*torn, 0, SIZE_MAX);
    for (size_t i = 0; i < event->count; i++)
        sim_flip(*torn, event->ios[i].offset + 1000);
}

/* However far --force makes the version jump, its record must not replace the one it follows. */
static void a_torn_record_after_a_forced_open_loses_nothing(void **state)
{
    struct fixture *fixture = *state;
    fixture_write(fixture, 0, 1, 1);
    fixture_flush(fixture);
    fixture_write(fixture, 0, 1, 2);
    fixture_flush(fixture);
    struct sim *backup = sim_clone(fixture->sim);
    for (unsigned jump = 0; jump < 2; jump++) {
        struct fixture forced;
        struct fixture after;
        struct sim *torn = NULL;
        fixture_write(fixture, 1, 1, 3);
        fixture_flush(fixture);

        fixture_fork(&forced, fixture, sim_clone(backup));
        sim_restore_counters(forced.sim, fixture->sim);
        forced.options.force = true;
        sim_watch(forced.sim, tear_first_write, (void *)&torn);
        fixture_open(&forced);
        stage_open_cut(&after, &forced, torn, 0, 0);
        fixture_expect(&after, 0, 1, 2);
        fixture_free(&after);
        fixture_free(&forced);
        sim_free(torn);
    }
    sim_free(backup);
}

static enum sb_status write_header(struct fixture *fixture)
{
    return sb_header_write(sim_store(fixture->sim), sb_keyring_encode(fixture->keyring),
                           &fixture->error);
}

static void expect_a_header_after_a_torn_write(struct fixture *fixture)
{
    struct fixture after;
    struct sim *torn = NULL;
    sim_watch(fixture->sim, tear_first_write, (void *)&torn);
    assert_int_equal(write_header(fixture), SB_OK);
    fixture_fork(&after, fixture, torn);
    fixture_unlock(&after);
    fixture_free(&after);
}

static void a_header_that_is_whole_only_in_the_cache_goes_first(void **state)
{
    struct fixture *fixture = *state;
    fixture_close(fixture);
    sim_flip(fixture->sim, sb_header_offset(0, 0) + 100);
    sim_fail(fixture->sim, SIM_BARRIER, (struct sim_fault){.after = 1, .effect = SIM_NOTHING});
    assert_int_equal(write_header(fixture), SB_IO);
    expect_a_header_after_a_torn_write(fixture);
}

static void a_damaged_header_goes_before_an_unreadable_one(void **state)
{
    struct fixture *fixture = *state;
    fixture_close(fixture);
    sim_flip(fixture->sim, sb_header_offset(0, 1) + 100);
    sim_fail_range(fixture->sim, SIM_READ, sb_header_offset(0, 0), 1);
    expect_a_header_after_a_torn_write(fixture);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        STAGED(a_flake_copied_into_an_adopted_slot_is_journalled),
        STAGED(a_move_never_installs_a_stale_entry),
        STAGED(a_move_never_copies_a_stale_flake),
        STAGED(adoption_waits_for_its_nuggets_writes),
        STAGED(a_slow_readers_place_is_not_reused),
        STAGED(stalled_streams_give_their_spares_back),
        STAGED(an_unreadable_parked_flake_neither_wedges_nor_is_lost),
        STAGED(a_parked_flake_with_a_bad_tag_is_marked_lost),
        STAGED(no_spare_place_is_given_out_while_a_leaf_is_unread),
        STAGED(no_spare_is_discarded_while_a_leaf_is_unread),
        STAGED(a_volume_grows_after_adoptions),
        STAGED(a_torn_record_after_a_forced_open_loses_nothing),
        STAGED(a_header_that_is_whole_only_in_the_cache_goes_first),
        STAGED(a_damaged_header_goes_before_an_unreadable_one),
    };
    stage_select(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
