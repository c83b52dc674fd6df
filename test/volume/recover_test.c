/* Opens that meet two faults at once, or a counter that is not quite right. */
#include <errno.h>

#include "support/fixture.h"
#include "support/host.h"

static void expect_damage_to_cost_one_flake_with_no_counter(void (*end)(struct fixture *))
{
    struct fixture f;
    uint64_t stamp;
    fixture_start(&f, 8 * SB_MIB);
    fixture_write(&f, 0, 600, 1);
    uint64_t place = fixture_locate(&f, 5);
    end(&f);
    sim_flip(f.sim, place);

    f.options.read_only = f.options.force = true;
    fixture_open(&f);
    assert_int_equal(fixture_try_read(&f, 5, &stamp), -EBADMSG);
    fixture_expect(&f, 6, 594, 1);
    fixture_free(&f);
}

static void die_while_idle(struct fixture *f)
{
    fixture_flush(f);
    sb_volume_check_copies(f->volume, &(unsigned){0});
    fixture_kill(f);
}

static void damage_is_not_taken_for_an_unfinished_commit(void **state)
{
    expect_damage_to_cost_one_flake_with_no_counter(fixture_close);
    expect_damage_to_cost_one_flake_with_no_counter(die_while_idle);
    (void)state;
}

static void a_counter_that_is_put_back_never_rolls_the_volume_back(void **state)
{
    struct fixture f;
    struct sb_counter_value values[4];
    fixture_start(&f, 8 * SB_MIB);
    for (unsigned i = 0; i < SB_COUNT_OF(values); i++) {
        assert_true(sim_get_counter(f.sim, SIM_COUNTER, &values[i]));
        fixture_write(&f, 0, 1, i + 1);
        fixture_flush(&f);
    }
    fixture_kill(&f);

    for (unsigned i = 0; i + 1 < SB_COUNT_OF(values); i++) {
        sim_set_counter(f.sim, SIM_COUNTER, &values[i]);
        assert_fails(fixture_try_open(&f), SB_ROLLBACK, &f.error, "behind");
    }
    fixture_free(&f);
    (void)state;
}

static void force_opens_a_commit_that_cannot_be_checked(void **state)
{
    struct fixture f;
    const uint8_t zeros[SB_BLOCK_BYTES] = {0};
    fixture_init(&f, 8 * SB_MIB);
    f.options.bump = 3600;
    fixture_format(&f);
    fixture_open(&f);
    fixture_write(&f, 0, 10, 1);
    fixture_flush(&f);
    uint64_t place = fixture_locate(&f, 3);
    fixture_kill(&f);
    sim_poke(f.sim, zeros, sizeof(zeros), SB_MARK_OFFSET);
    sim_fail_range(f.sim, SIM_READ, place, SB_FLAKE_BYTES);

    assert_fails(fixture_try_open(&f), SB_IO, &f.error, sb_term(FORCE));
    f.options.force = true;
    fixture_open(&f);
    fixture_expect(&f, 4, 6, 1);
    fixture_free(&f);
    (void)state;
}

static void the_volume_remembers_the_counter_that_it_last_used(void **state)
{
    struct fixture f;
    struct sb_counter_value value;
    fixture_start(&f, SB_MIB);
    fixture_close(&f);
    assert_true(sim_get_counter(f.sim, SIM_COUNTER, &value));
    sim_set_counter(f.sim, "file:/moved", &value);

    f.options.counter = "file:/moved";
    fixture_open(&f);
    fixture_close(&f);
    f.options.counter = NULL;
    fixture_open(&f);
    assert_string_equal(fixture_info(&f).summary.counter, "file:/moved");
    fixture_free(&f);
    (void)state;
}

static void growing_after_a_repair_adds_only_zeros(void **state)
{
    struct fixture f;
    const uint64_t flakes = 40 * SB_NUGGET_FLAKES + 1;
    struct sb_layout layout = sb_layout_choose(false, 41);
    fixture_start(&f, flakes * SB_FLAKE_BYTES);
    fixture_write(&f, flakes - 1, 1, 1);
    fixture_flush(&f);
    for (unsigned place = 0; place < 4; place++)
        sim_flip(f.sim, sb_page_offset(&layout, 1, 1, place / 2, place % 2));
    assert_int_equal(fixture_repair(&f, false).found.bad_bytes, 8 * SB_MIB + SB_FLAKE_BYTES);

    assert_succeeds(sb_volume_grow(f.volume, 70 * SB_MIB, &f.error), &f.error);
    fixture_close(&f);
    fixture_open(&f);
    fixture_expect(&f, flakes, 1000, 0);
    fixture_free(&f);
    (void)state;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(damage_is_not_taken_for_an_unfinished_commit),
        cmocka_unit_test(a_counter_that_is_put_back_never_rolls_the_volume_back),
        cmocka_unit_test(force_opens_a_commit_that_cannot_be_checked),
        cmocka_unit_test(the_volume_remembers_the_counter_that_it_last_used),
        cmocka_unit_test(growing_after_a_repair_adds_only_zeros),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
