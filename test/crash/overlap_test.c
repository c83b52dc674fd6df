/* What keeps a slow store busy, counted in calls to it; and who must not wait for whom. */
#include <errno.h>

#include "crash/stage.h"
#include "volume/settle/pace.h"

enum {
    STRIDE = SB_MAX_LEAF_FLAKES,
    SCATTERED = 60, /* flakes, each in a leaf of its own */
};

static uint64_t calls(struct fixture *fixture, enum sim_op op)
{
    return sim_counts(fixture->sim).calls[op];
}

static void scatter(struct fixture *fixture, uint64_t first, uint64_t stamp)
{
    for (uint64_t i = 0; i < SCATTERED; i++)
        fixture_write(fixture, first + i * STRIDE, 1, stamp);
}

/* Overwrites scattered flakes, until one more write would have to settle. Returns that flake. */
static uint64_t fill_the_spares(struct fixture *fixture)
{
    static const uint8_t bytes[SB_FLAKE_BYTES];
    fixture_write(fixture, 0, SCATTERED * STRIDE, 1);
    fixture_flush(fixture);
    for (uint64_t n = 0;; n++) {
        uint64_t flake = n % SCATTERED * STRIDE + n / SCATTERED * 2;
        int rc =
            sb_volume_try_write(fixture->volume, 0, bytes, sizeof(bytes), flake * SB_FLAKE_BYTES);
        if (rc) {
            assert_int_equal(rc, -EAGAIN);
            assert_int_equal(n, SB_MIN_SPARES * SB_NUGGET_FLAKES);
            return flake;
        }
    }
}

static void a_spare_is_settled_in_one_read_and_one_batch_of_writes(void **state)
{
    struct fixture *fixture = *state;
    uint64_t flake = fill_the_spares(fixture);
    fixture_flush(fixture);
    uint64_t reads = calls(fixture, SIM_READ);
    uint64_t writes = calls(fixture, SIM_WRITE);
    fixture_write(fixture, flake, 1, 2);
    uint64_t spares = fixture_info(fixture).statistics.settled_flakes / SB_NUGGET_FLAKES;
    assert_int_equal(spares, SB_MIN_SPARES / 2);
    assert_int_equal(calls(fixture, SIM_READ) - reads, spares);
    assert_int_equal(calls(fixture, SIM_WRITE) - writes, spares + 3); /* a commit, and the write */
    fixture_expect_clean(fixture);
}

static int write_one_more(struct fixture *fixture)
{
    return fixture_try_write(fixture, 1, 1, 2);
}

static int read_first_flake(struct fixture *fixture)
{
    uint64_t stamp;
    int rc = fixture_try_read(fixture, 0, &stamp);
    return rc ? rc : stamp != 0;
}

static void a_read_does_not_wait_for_a_move(void **state)
{
    struct fixture *fixture = *state;
    struct task settler;
    fill_the_spares(fixture);
    fixture_flush(fixture);
    task_start_paused(&settler, fixture, write_one_more, (struct sim_pause){.op = SIM_WRITE});
    assert_int_equal(read_first_flake(fixture), 0);
    sim_resume(fixture->sim);
    task_expect_success(&settler);
}

static void a_move_is_not_installed_under_a_reader(void **state)
{
    struct fixture *fixture = *state;
    struct task reader;
    struct task settler;
    fill_the_spares(fixture);
    fixture_flush(fixture);
    task_start_paused(&reader, fixture, read_first_flake, (struct sim_pause){.op = SIM_READ});
    task_start(&settler, fixture, write_one_more);
    task_let_run(&settler);
    assert_int_equal(fixture_info(fixture).statistics.settled_flakes, 0);
    sim_resume(fixture->sim);
    task_expect_success(&reader);
    task_expect_success(&settler);
}

static void an_open_and_a_trim_read_their_leaves_together(void **state)
{
    struct fixture *fixture = *state;
    for (uint64_t stamp = 1; stamp <= 2; stamp++) {
        scatter(fixture, 0, stamp);
        fixture_close(fixture);
        uint64_t reads = calls(fixture, SIM_READ);
        fixture_open(fixture);
        assert_in_range(calls(fixture, SIM_READ) - reads, 1, SCATTERED / 3);
    }
    assert_int_equal(fixture_info(fixture).parked_flakes, SCATTERED);

    assert_int_equal(sb_volume_zero(fixture->volume, 0, 32 * SB_MIB, 0), 0);
    fixture_close(fixture);
    fixture_open(fixture);
    uint64_t reads = calls(fixture, SIM_READ);
    assert_int_equal(sb_volume_zero(fixture->volume, 0, 32 * SB_MIB, 0), 0);
    assert_in_range(calls(fixture, SIM_READ) - reads, 1, 2);
}

static void only_trims_are_discarded_and_all_at_once(void **state)
{
    struct fixture *fixture = *state;
    fixture_close(fixture);
    fixture->options.discard = true;
    fixture_open(fixture);
    uint64_t before = 0;
    for (uint64_t stamp = 1; stamp <= 2; stamp++) {
        scatter(fixture, 0, stamp);
        fixture_flush(fixture);
        before = sim_allocated_bytes(fixture->sim);
    }
    assert_int_equal(calls(fixture, SIM_DISCARD), 0);

    for (uint64_t i = 0; i < SCATTERED; i++)
        assert_int_equal(
            sb_volume_zero(fixture->volume, 0, SB_FLAKE_BYTES, i * STRIDE * SB_FLAKE_BYTES), 0);
    fixture_flush(fixture);
    assert_int_equal(calls(fixture, SIM_DISCARD), 1);
    /* Both the places where they were parked, and the homes that they had left. */
    assert_int_equal(before - sim_allocated_bytes(fixture->sim), 2 * SCATTERED * SB_FLAKE_BYTES);
}

static void a_large_tree_is_settled_in_the_order_of_its_flakes(void **state)
{
    (void)state;
    enum {
        PARENTS = 1024,
        PARENT_FLAKES = SB_FANOUT * STRIDE,
        FLAKES = SB_MAX_SPARES * SB_NUGGET_FLAKES + 1,
    };
    struct fixture fixture;
    struct sb_statistics before = {0};
    fixture_start(&fixture, (uint64_t)PARENTS * PARENT_FLAKES * SB_FLAKE_BYTES);
    for (uint64_t stamp = 1; stamp <= 2; stamp++) {
        fixture_flush(&fixture);
        for (uint64_t n = 0; n < FLAKES; n++) {
            before = n == FLAKES - 1 ? fixture_info(&fixture).statistics : before;
            fixture_write(&fixture,
                          n % PARENTS * PARENT_FLAKES + n / PARENTS % 8 * STRIDE +
                              n / PARENTS / 8 * 2,
                          1, stamp);
        }
    }
    /* The last write settled half the spares. Their flakes share leaves by twos. */
    struct sb_statistics after = fixture_info(&fixture).statistics;
    assert_int_equal(after.settled_flakes, FLAKES / 2);
    assert_in_range((after.store_written_bytes - before.store_written_bytes) / SB_BLOCK_BYTES,
                    FLAKES / 2, FLAKES);
    fixture_cut(&fixture, 0);
    fixture_open(&fixture);
    fixture_expect(&fixture, 0, 1, 2);
    fixture_expect_clean(&fixture);
    fixture_free(&fixture);
}

/* How far apart writes of one flake are while the spares are full. */
static uint64_t widest_gap(struct sb_pace pace)
{
    uint64_t first = sb_pace_book(&pace, 1, SB_MIN_SPARES, SB_MIN_SPARES, 0);
    return sb_pace_book(&pace, 1, SB_MIN_SPARES, SB_MIN_SPARES, 0) - first;
}

static void writers_are_paced_by_a_slow_store_but_not_by_one_stall(void **state)
{
    (void)state;
    const uint64_t move_ns = 50000000;
    struct sb_pace pace = {0};
    for (unsigned i = 0; i < 20; i++)
        sb_pace_note_move(&pace, SB_NUGGET_FLAKES, move_ns);
    assert_true(sb_pace_store_is_slow(&pace));
    uint64_t usual = widest_gap(pace);

    sb_pace_note_move(&pace, SB_NUGGET_FLAKES, 1000 * move_ns);
    assert_in_range(widest_gap(pace), usual, 2 * usual);
    sb_pace_note_move(&pace, SB_NUGGET_FLAKES, 1000 * move_ns);
    assert_in_range(widest_gap(pace), 200 * usual, 1000 * usual);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        STAGED(a_spare_is_settled_in_one_read_and_one_batch_of_writes),
        STAGED(a_read_does_not_wait_for_a_move),
        STAGED(a_move_is_not_installed_under_a_reader),
        STAGED(an_open_and_a_trim_read_their_leaves_together),
        STAGED(only_trims_are_discarded_and_all_at_once),
        cmocka_unit_test(a_large_tree_is_settled_in_the_order_of_its_flakes),
        cmocka_unit_test(writers_are_paced_by_a_slow_store_but_not_by_one_stall),
    };
    stage_select(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
