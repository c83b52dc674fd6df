/* An error that passes leaves nothing that lasts: no lost flake, dropped commit or dead volume. */
#include <errno.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "crash/stage.h"
#include "format/layout.h"

static void misread_once(struct fixture *fixture, uint64_t offset, uint64_t length, unsigned times)
{
    sim_fail(
        fixture->sim, SIM_READ,
        (struct sim_fault){
            .misread = SIM_MISREAD_CACHED, .times = times, .offset = offset, .length = length});
}

static void settling_reads_a_spoilt_flake_again(void **state)
{
    struct fixture *fixture = *state;
    for (uint64_t nugget = 0; nugget < SB_MIN_SPARES; nugget++)
        stage_stall(fixture, nugget);
    uint64_t parked = fixture_locate(fixture, 7);
    misread_once(fixture, parked, SB_BLOCK_BYTES, 1);
    stage_stall(fixture, 20);
    assert_int_equal(sim_counts(fixture->sim).misreads, 1);
    assert_int_not_equal(fixture_locate(fixture, 7), parked);
    fixture_expect(fixture, 0, 32, 2);
    fixture_expect_clean(fixture);
}

static void recovery_reads_a_spoilt_block_again(void **state)
{
    struct fixture *fixture = *state;
    fixture_write(fixture, 0, 1, 1);
    struct sim *killed = stage_flush_to_barrier(fixture);
    for (uint64_t read = 0;; read++) {
        struct fixture after;
        fixture_fork(&after, fixture, sim_clone(killed));
        sim_fail(after.sim, SIM_READ,
                 (struct sim_fault){.after = read, .misread = SIM_MISREAD_CACHED});
        fixture_open(&after);
        bool struck = sim_counts(after.sim).misreads > 0;
        fixture_expect(&after, 0, 1, 1);
        fixture_free(&after);
        if (!struck)
            break;
    }
    assert_false(stage_logged("never finished"));
    sim_free(killed);
}

static void two_spoilt_reads_are_no_foreign_store(void **state)
{
    struct fixture *fixture = *state;
    for (uint64_t read = 0; read < 3; read++) {
        sim_fail(fixture->sim, SIM_READ,
                 (struct sim_fault){.after = read, .times = 2, .misread = SIM_MISREAD_CACHED});
        sb_volume_check_copies(fixture->volume, &(unsigned){0});
        fixture_write(fixture, 0, 1, 1);
    }
    assert_false(stage_logged("changed"));
}

static void lose_the_counter(struct fixture *fixture, enum sim_effect effect)
{
    fixture_write(fixture, 0, 1, 1);
    sim_fail(fixture->sim, SIM_BUMP,
             (struct sim_fault){.times = SIM_FOREVER, .effect = effect, .blinding = true});
    assert_int_equal(sb_volume_flush(fixture->volume), -EIO);
    assert_true(fixture_info(fixture).read_only);
}

static void a_confirmed_bump_makes_the_volume_writable_again(void **state)
{
    struct fixture *fixture = *state;
    for (enum sim_effect effect = SIM_NOTHING; effect <= SIM_WHOLLY; effect += SIM_WHOLLY) {
        lose_the_counter(fixture, effect);
        sim_heal(fixture->sim);
        uint64_t writes = sim_counts(fixture->sim).calls[SIM_WRITE];
        fixture_flush(fixture);
        /* The counter may name the record already, so no cut may find it being written. */
        assert_int_equal(sim_counts(fixture->sim).calls[SIM_WRITE], writes);
        assert_string_equal(fixture_info(fixture).failure, "");
        fixture_write(fixture, 1, 1, 2);
        fixture_flush(fixture);
        fixture_cut(fixture, 0);
        fixture_open(fixture);
        fixture_expect(fixture, 0, 1, 1);
        fixture_expect(fixture, 1, 1, 2);
    }
}

static void an_idle_volume_repeats_its_bump_by_itself(void **state)
{
    struct fixture *fixture = *state;
    fixture_close(fixture);
    fixture->options.no_threads = false;
    fixture_open(fixture);
    lose_the_counter(fixture, SIM_NOTHING);
    sim_heal(fixture->sim);
    while (fixture_info(fixture).read_only)
        sb_sleep_ms(10);
    fixture_write(fixture, 1, 1, 2);
}

static void an_unreachable_flake_is_not_to_be_overwritten(void **state)
{
    struct fixture *fixture = *state;
    static const int codes[] = {-EIO, -ENOTCONN};
    fixture_write(fixture, 0, 2, 1);
    for (size_t i = 0; i < SB_COUNT_OF(codes); i++) {
        uint64_t stamp;
        sim_fail(fixture->sim, SIM_READ, (struct sim_fault){.code = codes[i]});
        assert_int_equal(fixture_try_read(fixture, i, &stamp), -EIO);
        assert_false(stage_logged("heals"));
    }
}

static struct fixture *logging_fixture;
static unsigned lines_logged;

/* With the volume's lock held, this would never return. */
static void describe_while_logging(enum sb_level level, const char *line)
{
    (void)level, (void)line;
    fixture_info(logging_fixture);
    lines_logged++;
}

static void nothing_is_logged_under_the_lock(void **state)
{
    struct fixture *fixture = logging_fixture = *state;
    const struct sb_layout layout = sb_layout_of(SB_NARROW_ENTRY, SB_MIN_SPARES);
    uint64_t stamp;
    fixture_write(fixture, SB_NUGGET_FLAKES, 1, 1);
    fixture_write(fixture, 2 * SB_NUGGET_FLAKES, 1, 1);
    sim_flip(fixture->sim, fixture_locate(fixture, SB_NUGGET_FLAKES));
    fixture_close(fixture);
    sim_flip(fixture->sim, sb_page_offset(&layout, 0, 4, 1, 0));
    fixture_open(fixture);

    sb_log_to(describe_while_logging);
    assert_int_equal(fixture_try_read(fixture, SB_NUGGET_FLAKES, &stamp), -EBADMSG);
    assert_int_equal(fixture_try_read(fixture, 2 * SB_NUGGET_FLAKES, &stamp), -EBADMSG);
    lose_the_counter(fixture, SIM_NOTHING);
    sim_heal(fixture->sim);
    fixture_flush(fixture);
    fixture_write(fixture, 0, 1, 2);
    sim_fail(fixture->sim, SIM_BARRIER, (struct sim_fault){0});
    assert_int_equal(sb_volume_flush(fixture->volume), -EIO);
    sb_log_to(NULL);
    assert_int_equal(lines_logged, 5);
}

static bool open_waits(struct fixture *fixture)
{
    sim_store(fixture->sim)->fence_ms = 1;
    fixture_open(fixture);
    return stage_logged("old writes");
}

static void clone_at_second_write(void *context, struct sim *sim, const struct sim_event *event)
{
    struct sim **clone = context;
    if (event->op == SIM_WRITE && !event->done && !*clone &&
        !sim_event_touches(event, SB_MARK_OFFSET, 1))
        *clone = sim_clone(sim);
}

static void only_an_unclean_stop_waits_out_the_fence(void **state)
{
    struct fixture *fixture = *state;
    static const unsigned bumps[] = {SB_BUMP_FLUSH, 3600};
    for (size_t i = 0; i < SB_COUNT_OF(bumps); i++) {
        fixture->options.bump = bumps[i];
        fixture_close(fixture);
        assert_false(open_waits(fixture));
        fixture_kill(fixture);
        assert_true(open_waits(fixture));
        fixture_write(fixture, 0, 1, 1);
        fixture_flush(fixture);
        sb_volume_check_copies(fixture->volume, &(unsigned){0});
        fixture_kill(fixture);
        assert_true(open_waits(fixture));
    }

    /* Killed with the open's own record on its way. */
    struct fixture next;
    struct sim *killed = NULL;
    fixture_close(fixture);
    sim_watch(fixture->sim, clone_at_second_write, (void *)&killed);
    assert_false(open_waits(fixture));
    fixture_fork(&next, fixture, killed);
    assert_true(open_waits(&next));
    fixture_free(&next);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        STAGED(settling_reads_a_spoilt_flake_again),
        STAGED(recovery_reads_a_spoilt_block_again),
        STAGED(two_spoilt_reads_are_no_foreign_store),
        STAGED(a_confirmed_bump_makes_the_volume_writable_again),
        STAGED(an_idle_volume_repeats_its_bump_by_itself),
        STAGED(an_unreachable_flake_is_not_to_be_overwritten),
        STAGED(nothing_is_logged_under_the_lock),
        STAGED(only_an_unclean_stop_waits_out_the_fence),
        STAGED_2(settling_reads_a_spoilt_flake_again),
        STAGED_2(recovery_reads_a_spoilt_block_again),
        STAGED_2(a_confirmed_bump_makes_the_volume_writable_again),
        STAGED_2(an_idle_volume_repeats_its_bump_by_itself),
        STAGED_2(only_an_unclean_stop_waits_out_the_fence),
    };
    stage_select(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
