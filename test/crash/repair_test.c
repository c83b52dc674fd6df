/* What verify and repair make of damage that lasts, of errors that pass, and of a vast volume. */
#include <errno.h>

#include "base/util.h"
#include "crash/allocations.h"
#include "support/fixture.h"
#include "support/unit.h"
#include "volume/tree/tree.h"

enum {
    LEAF = SB_MAX_LEAF_FLAKES,
    LEAVES = 3,
    PAGE = SB_FANOUT * LEAF, /* the flakes below a page of level 1 */
};

/* One flake in each of the first leaves, below two levels of pages that the cache cannot hold. */
static void start(struct fixture *fixture, uint64_t size)
{
    fixture->format.sizes[0] = size;
    fixture->options.cache_bytes = 1;
    fixture_format(fixture);
    fixture_open(fixture);
    for (uint64_t leaf = 0; leaf < LEAVES; leaf++)
        fixture_write(fixture, leaf * LEAF, 1, 1);
    fixture_close(fixture);
    fixture_open(fixture);
}

static void start_mirrored(struct fixture *fixture)
{
    fixture->format.strategy = SB_MIRRORED;
    fixture->format.regions = 2;
    fixture->format.ciphers[1] = sb_cipher_by_id(SB_AES_256_GCM);
    start(fixture, 64 * SB_MIB);
}

static int set_up(void **state)
{
    static struct fixture fixture;
    fixture_init(&fixture, 0);
    *state = &fixture;
    return 0;
}

static int tear_down(void **state)
{
    fixture_free(*state);
    return 0;
}

static void expect_all(struct fixture *fixture)
{
    for (uint64_t leaf = 0; leaf < LEAVES; leaf++)
        fixture_expect(fixture, leaf * LEAF, 1, 1);
    fixture_expect_clean(fixture);
}

static void break_block(struct sim *sim, uint64_t offset)
{
    sim_fail_range(sim, SIM_READ, offset, SB_BLOCK_BYTES);
}

static void spoil_copy(struct fixture *fixture, unsigned level, uint64_t index, unsigned copy,
                       void (*spoil)(struct sim *sim, uint64_t offset))
{
    for (unsigned twin = 0; twin < 2; twin++)
        spoil(fixture->sim, sb_page_offset(&fixture->volume->layout, level, index, twin, copy));
}

static void spoil_page(struct fixture *fixture, unsigned level, uint64_t index,
                       void (*spoil)(struct sim *sim, uint64_t offset))
{
    for (unsigned copy = 0; copy < sb_page_copies(level); copy++)
        spoil_copy(fixture, level, index, copy, spoil);
}

static void what_cannot_be_read_is_left_to_come_back(void **state)
{
    struct fixture *fixture = *state;
    start(fixture, 6 * SB_GIB);
    break_block(fixture->sim, fixture_locate(fixture, 0));
    spoil_page(fixture, 0, 1, break_block);
    assert_int_equal(fixture_repair(fixture, false).left.bad_bytes, (1 + LEAF) * SB_FLAKE_BYTES);
    spoil_page(fixture, 2, 0, break_block);
    assert_int_equal(fixture_repair(fixture, false).left.bad_bytes, 2 * SB_GIB);
    sim_heal(fixture->sim);
    expect_all(fixture);
}

static void a_page_is_not_corrupt_while_one_copy_is_unread(void **state)
{
    struct fixture *fixture = *state;
    start(fixture, 6 * SB_GIB);
    spoil_copy(fixture, 1, 0, 0, break_block);
    spoil_copy(fixture, 1, 0, 1, sim_flip);
    fixture_repair(fixture, false);
    sim_heal(fixture->sim);
    assert_int_equal(fixture_repair(fixture, false).found.damaged_copies, 1);
    expect_all(fixture);
}

static void the_owner_can_give_up_what_cannot_be_read(void **state)
{
    struct fixture *fixture = *state;
    uint64_t stamp;
    start(fixture, 6 * SB_GIB);
    break_block(fixture->sim, fixture_locate(fixture, 0));
    spoil_page(fixture, 0, 1, break_block);
    assert_int_equal(fixture_repair(fixture, true).left.bad_bytes, (1 + LEAF) * SB_FLAKE_BYTES);
    sim_heal(fixture->sim);
    assert_int_equal(fixture_try_read(fixture, 0, &stamp), -EBADMSG);
    assert_int_equal(fixture_try_read(fixture, LEAF, &stamp), -EBADMSG);
    fixture_expect(fixture, 2 * LEAF, 1, 1);
}

/* The damage that lasts makes repair read the healthy flakes and pages beside it again and again.
 */
static void sweep_repair(struct fixture *damaged, struct sim_fault fault)
{
    for (bool struck = true; struck; fault.after++) {
        struct fixture fixture;
        struct sb_repair repair = {.give_up_unreadable = true};
        fixture_fork(&fixture, damaged, sim_clone(damaged->sim));
        fixture_open(&fixture);
        sim_fail(fixture.sim, SIM_READ, fault);
        enum sb_status status = sb_volume_repair(fixture.volume, NULL, &repair, &fixture.error);
        assert_true(status == SB_OK || status == SB_IO);
        free(repair.found.ranges);
        free(repair.left.ranges);
        struck = sim_counts(fixture.sim).failures + sim_counts(fixture.sim).misreads > 0;

        sim_heal(fixture.sim);
        fixture_close(&fixture);
        fixture_open(&fixture);
        repair = fixture_repair(&fixture, false);
        assert_int_equal(repair.left.bad_bytes, (1 + LEAF) * SB_FLAKE_BYTES);
        assert_int_equal(repair.left.damaged_copies, 0);
        fixture_expect(&fixture, 0, 1, 1);
        fixture_expect(&fixture, 2 * LEAF, 1, 1);
        fixture_free(&fixture);
    }
    assert_true(fault.after > 20);
}

static void no_one_outage_makes_repair_give_anything_up(void **state)
{
    struct fixture *fixture = *state;
    start(fixture, 6 * SB_GIB);
    fixture_write(fixture, 1, 1, 1);
    fixture_flush(fixture);
    sim_flip(fixture->sim, fixture_locate(fixture, 1));
    spoil_page(fixture, 0, 1, sim_flip);
    fixture_close(fixture);
    sweep_repair(fixture, (struct sim_fault){.times = 8});
    sweep_repair(fixture, (struct sim_fault){.times = 300});
    sweep_repair(fixture, (struct sim_fault){.times = 30, .misread = SIM_MISREAD_ONCE});
    sweep_repair(fixture, (struct sim_fault){.misread = SIM_MISREAD_CACHED});
}

static struct sb_entry first_record(struct sb_volume *volume)
{
    struct sb_page *leaf;
    struct sb_entry record;
    SB_LOCKED(&volume->lock);
    assert_int_equal(sb_tree_get(volume, sb_own_workspace(volume, SB_SETTLER), 0, 0, &leaf), 0);
    sb_entry_decode(&record, leaf->data);
    sb_tree_put(volume, leaf);
    return record;
}

static void a_lost_flake_keeps_its_tag(void **state)
{
    struct fixture *fixture = *state;
    start(fixture, SB_GIB);
    struct sb_entry before = first_record(fixture->volume);
    sim_flip(fixture->sim, fixture_locate(fixture, 0));
    fixture_repair(fixture, false);
    struct sb_entry after = first_record(fixture->volume);
    assert_int_equal(after.state, SB_LOST);
    assert_memory_equal(after.tag, before.tag, SB_TAG_BYTES);
    assert_memory_equal(after.keycount, before.keycount, SB_KEYCOUNT_BYTES);
}

static void a_flake_is_not_lost_while_a_mirror_of_it_is_unread(void **state)
{
    struct fixture *fixture = *state;
    struct sb_findings findings;
    start_mirrored(fixture);
    uint64_t first = fixture_locate(fixture, 0);
    assert_int_equal(
        sb_volume_set_cipher(fixture->volume, fixture->format.ciphers[1], &fixture->error), SB_OK);
    sim_flip(fixture->sim, fixture_locate(fixture, 0));
    break_block(fixture->sim, first);
    fixture_repair(fixture, false);
    assert_int_equal(sb_volume_verify(fixture->volume, NULL, &findings, &fixture->error), SB_OK);
    assert_int_equal(sb_findings_bytes(&findings, SB_DAMAGE_UNREADABLE), SB_FLAKE_BYTES);
    free(findings.ranges);

    sim_heal(fixture->sim);
    fixture_repair(fixture, false);
    expect_all(fixture);
}

/* Returns how many reads it took. */
static uint64_t verify(struct fixture *fixture, uint64_t bad_bytes, uint64_t damaged_copies)
{
    struct sb_findings findings;
    uint64_t before = sim_counts(fixture->sim).calls[SIM_READ];
    assert_int_equal(sb_volume_verify(fixture->volume, NULL, &findings, &fixture->error), SB_OK);
    free(findings.ranges);
    assert_int_equal(findings.bad_bytes, bad_bytes);
    assert_int_equal(findings.damaged_copies, damaged_copies);
    return sim_counts(fixture->sim).calls[SIM_READ] - before;
}

static void verify_reports_no_error_that_passes(void **state)
{
    struct fixture *fixture = *state;
    struct sb_findings findings;
    start(fixture, 6 * SB_GIB);
    for (uint64_t after = 0, reads = verify(fixture, 0, 0); after < reads; after++) {
        sim_fail(fixture->sim, SIM_READ, (struct sim_fault){.after = after, .times = 10});
        verify(fixture, 0, 0);
        sim_fail(fixture->sim, SIM_READ, (struct sim_fault){.after = after, .times = SIM_FOREVER});
        assert_int_equal(sb_volume_verify(fixture->volume, NULL, &findings, &fixture->error),
                         SB_IO);
    }
}

static void a_destroyed_page_is_not_tried_for_each_leaf(void **state)
{
    struct fixture *fixture = *state;
    start(fixture, 100 * SB_GIB);
    spoil_page(fixture, 3, 0, sim_flip);
    assert_in_range(verify(fixture, 100 * SB_GIB, 0), 1, 60);
}

static void nor_is_it_beside_a_mirror_that_restores_it(void **state)
{
    struct fixture *fixture = *state;
    start_mirrored(fixture);
    spoil_page(fixture, 1, 0, sim_flip);
    assert_in_range(verify(fixture, 0, PAGE), 1, 100);
    assert_int_equal(fixture_repair(fixture, false).left.damaged_copies, 0);
    expect_all(fixture);
}

static void repair_needs_no_memory_for_what_was_never_written(void **state)
{
    struct fixture *fixture = *state;
    start(fixture, SB_MAX_VOLUME_BYTES);
    spoil_page(fixture, 1, 0, sim_flip);
    allocations_take_largest();
    assert_int_equal(fixture_repair(fixture, false).left.bad_bytes, PAGE * SB_FLAKE_BYTES);
    assert_in_range(allocations_take_largest(), 1, 64 * SB_KIB);
    fixture_write(fixture, 0, PAGE, 2);
    fixture_expect_clean(fixture);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(what_cannot_be_read_is_left_to_come_back),
        TEST(a_page_is_not_corrupt_while_one_copy_is_unread),
        TEST(the_owner_can_give_up_what_cannot_be_read),
        TEST(no_one_outage_makes_repair_give_anything_up),
        TEST(a_lost_flake_keeps_its_tag),
        TEST(a_flake_is_not_lost_while_a_mirror_of_it_is_unread),
        TEST(verify_reports_no_error_that_passes),
        TEST(a_destroyed_page_is_not_tried_for_each_leaf),
        TEST(nor_is_it_beside_a_mirror_that_restores_it),
        TEST(repair_needs_no_memory_for_what_was_never_written),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
