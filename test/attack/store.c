/* What an attacker who holds the store can try. docs/threat-model.md lists these by name. */
#include <errno.h>

#include "attack/victim.h"
#include "format/layout.h"

static void expect_bad(uint64_t flake)
{
    uint8_t bytes[SB_FLAKE_BYTES] = {0};
    assert_int_equal(sb_volume_read(victim.volume, 0, bytes, sizeof(bytes), flake * sizeof(bytes)),
                     -EBADMSG);
    assert_true(sb_is_zero(bytes, sizeof(bytes)));
}

static void copy_block(struct sim *from, uint64_t from_offset, uint64_t to_offset)
{
    uint8_t block[SB_BLOCK_BYTES];
    sim_peek(from, block, sizeof(block), from_offset);
    sim_poke(victim.sim, block, sizeof(block), to_offset);
}

static uint64_t page_offset(unsigned level, unsigned twin, unsigned copy)
{
    const struct sb_header *header = &victim.keyring->header;
    struct sb_layout layout = sb_layout_of(header->entry_bytes, header->spares);
    return sb_page_offset(&layout, level, 0, twin, copy);
}

/* Puts the first page of a level, which `old` wrote just once, in every place that it has. */
static void put_back_page(struct sim *old, unsigned level)
{
    bool written[2];
    for (unsigned twin = 0; twin < 2; twin++)
        written[twin] =
            sim_next_block(old, page_offset(level, twin, 0)) == page_offset(level, twin, 0);
    assert_true(written[0] != written[1]);

    for (unsigned twin = 0; twin < 2; twin++)
        for (unsigned copy = 0; copy < sb_page_copies(level); copy++)
            copy_block(old, page_offset(level, written[1], 0), page_offset(level, twin, copy));
}

static uint64_t locate_closed(uint64_t flake)
{
    victim.options.read_only = true;
    fixture_open(&victim);
    uint64_t offset = fixture_locate(&victim, flake);
    fixture_close(&victim);
    victim.options.read_only = false;
    return offset;
}

static void data_changed_while_open(void **state)
{
    (void)state;
    fixture_open(&victim);
    fixture_expect(&victim, 0, FLAKES, OLD);
    sim_flip(victim.sim, fixture_locate(&victim, 3) + SB_FLAKE_BYTES - 1);

    expect_bad(3);
    assert_int_equal(logged("12288"), 1);
    fixture_expect(&victim, 0, 3, OLD);
    fixture_expect(&victim, 4, FLAKES - 4, OLD);
    /* A part of the flake cannot be written, as that would seal the changed rest. */
    assert_int_equal(sb_volume_write(victim.volume, 0, "x", 1, 3 * SB_FLAKE_BYTES), -EBADMSG);
    fixture_write(&victim, 3, 1, NEW);
    fixture_expect(&victim, 3, 1, NEW);
}

static void header_changed_while_open(void **state)
{
    (void)state;
    fixture_open(&victim);
    sim_flip(victim.sim, sb_header_offset(0, 0) + 100);
    sb_volume_check_copies(victim.volume, &(unsigned){0});
    assert_int_equal(logged("header"), 1);
    fixture_write(&victim, 0, FLAKES, NEW);
    fixture_flush(&victim);

    sim_flip(victim.sim, sb_header_offset(0, 1) + 100);
    sb_volume_check_copies(victim.volume, &(unsigned){0});
    assert_non_null(strstr(fixture_info(&victim).failure, "header"));
    assert_int_equal(fixture_try_write(&victim, 0, 1, NEWER), -EROFS);
    fixture_expect(&victim, 0, FLAKES, NEW);
}

static void roll_back_while_open(void)
{
    fixture_open(&victim);
    struct sim *old = snapshot();
    fixture_write(&victim, 0, FLAKES, NEW);
    fixture_flush(&victim);
    sim_restore_store(victim.sim, old);
    for (uint64_t flake = 0; flake < FLAKES; flake++)
        expect_bad(flake);
}

static void store_rolled_back_while_open(void **state)
{
    (void)state;
    roll_back_while_open();
    sb_volume_check_copies(victim.volume, &(unsigned){0});
    assert_int_equal(fixture_try_write(&victim, 0, 1, NEWER), -EROFS);
    fixture_try_close(&victim);
    expect_refusal(SB_ROLLBACK, "rollback");
}

static void store_rolled_back_between_two_checks(void **state)
{
    (void)state;
    roll_back_while_open();
    fixture_write(&victim, FLAKES, 1, NEWER);
    fixture_close(&victim);

    fixture_open(&victim);
    for (uint64_t flake = 0; flake < FLAKES; flake++)
        expect_bad(flake);
}

static void rolled_back_while_closed(void **state)
{
    (void)state;
    struct sim *old = snapshot();
    rewrite(NEW);
    sim_restore_store(victim.sim, old);
    expect_refusal(SB_ROLLBACK, sb_term(FORCE));
    victim.options.read_only = true;
    expect_refusal(SB_ROLLBACK, sb_term(FORCE));

    victim.options.read_only = false;
    victim.options.force = true;
    expect_opens_with(OLD);
    victim.options.force = false;
    expect_opens_with(OLD);
}

static void changed_while_closed(void **state)
{
    (void)state;
    sim_flip(victim.sim, locate_closed(5));
    victim.options.check = sb_volume_require_whole;
    expect_firm_refusal(SB_INTEGRITY, "");

    victim.options.check = NULL;
    fixture_open(&victim);
    expect_bad(5);
    fixture_expect(&victim, 0, 5, OLD);
}

static void two_flakes_swapped(void **state)
{
    (void)state;
    /* Even the same content, sealed by one write: within a nugget, and at one index of two. */
    const uint64_t pairs[][2] = {{100, 101}, {102, 102 + SB_NUGGET_FLAKES}};
    size_t length = 2 * SB_NUGGET_BYTES;
    SB_AUTO_FREE void *ones = malloc(length);
    fixture_open(&victim);
    assert_int_equal(sb_volume_write(victim.volume, 0, memset(ones, 1, length), length, 0), 0);
    fixture_flush(&victim);

    struct sim *before = snapshot();
    for (size_t i = 0; i < SB_COUNT_OF(pairs); i++) {
        uint64_t first = fixture_locate(&victim, pairs[i][0]);
        uint64_t second = fixture_locate(&victim, pairs[i][1]);
        copy_block(before, first, second);
        copy_block(before, second, first);
        expect_bad(pairs[i][0]);
        expect_bad(pairs[i][1]);
    }
}

/* The same passphrase, the same content, and a counter of its own. */
static void start_twin_volume(struct fixture *twin)
{
    fixture_init(twin, VICTIM_BYTES);
    twin->format.counter.spec = "file:/sim/twin";
    fixture_format(twin);
    fixture_open(twin);
    fixture_write(twin, 0, FLAKES, OLD);
    fixture_flush(twin);
}

static void flake_from_another_volume(void **state)
{
    (void)state;
    struct fixture twin;
    start_twin_volume(&twin);
    fixture_open(&victim);
    copy_block(twin.sim, fixture_locate(&twin, 2), fixture_locate(&victim, 2));
    fixture_free(&twin);
    expect_bad(2);
}

static void another_volume_substituted(void **state)
{
    (void)state;
    struct fixture twin;
    start_twin_volume(&twin);
    fixture_close(&twin);
    sim_restore_store(victim.sim, twin.sim);
    fixture_free(&twin);

    fixture_unlock(&victim);
    victim.options.counter = SIM_COUNTER;
    expect_firm_refusal(SB_ROLLBACK, "belongs to volume");
}

static void old_flake_put_back(void **state)
{
    (void)state;
    struct sim *old = snapshot();
    uint64_t was = locate_closed(0);
    rewrite(NEW);
    copy_block(old, was, locate_closed(0));
    fixture_open(&victim);
    expect_bad(0);
}

/* The old flake goes back too, so that all below the last old page agrees with it. */
static void put_back_levels(unsigned levels)
{
    struct sim *old = snapshot();
    uint64_t was = locate_closed(0);
    rewrite(NEW);
    copy_block(old, was, was);
    for (unsigned level = 0; level < levels; level++)
        put_back_page(old, level);

    victim.options.check = sb_volume_require_whole;
    expect_firm_refusal(SB_INTEGRITY, "");
    victim.options.check = NULL;
    fixture_open(&victim);
    expect_bad(0);
}

static void old_leaf_put_back(void **state)
{
    (void)state;
    put_back_levels(1);
}

static void old_subtree_put_back(void **state)
{
    (void)state;
    put_back_levels(2);
}

static void written_leaf_zeroed(void **state)
{
    (void)state;
    const uint8_t zeros[SB_BLOCK_BYTES] = {0};
    for (unsigned twin = 0; twin < 2; twin++)
        sim_poke(victim.sim, zeros, sizeof(zeros), page_offset(0, twin, 0));
    fixture_open(&victim);
    expect_bad(0);
}

static void trimmed_flake_revived(void **state)
{
    (void)state;
    struct sim *old = snapshot();
    uint64_t was = locate_closed(0);
    fixture_open(&victim);
    assert_int_equal(sb_volume_zero(victim.volume, 0, SB_FLAKE_BYTES, 0), 0);
    fixture_close(&victim);

    copy_block(old, was, was);
    fixture_open(&victim);
    fixture_expect(&victim, 0, 1, 0);
    fixture_close(&victim);

    put_back_page(old, 0);
    fixture_open(&victim);
    expect_bad(0);
}

static void spoil_records(uint64_t from_version)
{
    struct sb_record_dump dumps[SB_RECORD_PLACES][SB_RECORD_COPIES];
    assert_succeeds(sb_dump_records(sim_store(victim.sim), dumps, &victim.error), &victim.error);
    for (unsigned place = 0; place < SB_RECORD_PLACES; place++)
        for (unsigned copy = 0; copy < SB_RECORD_COPIES; copy++)
            if (dumps[place][copy].summary.version >= from_version)
                sim_flip(victim.sim, dumps[place][copy].offset + 100);
}

/* An acknowledged commit is dressed up as one that a power cut interrupted. */
static void last_commit_made_to_look_unfinished(void **state)
{
    (void)state;
    fixture_open(&victim);
    fixture_write(&victim, 0, FLAKES, NEW);
    fixture_flush(&victim);
    uint64_t version = fixture_info(&victim).summary.version;
    uint64_t place = fixture_locate(&victim, 0);
    fixture_kill(&victim);
    struct sim *crashed = snapshot();

    spoil_records(version);
    expect_refusal(SB_ROLLBACK, "rollback");

    sim_restore_store(victim.sim, crashed);
    sim_flip(victim.sim, place);
    fixture_open(&victim);
    expect_bad(0);
    fixture_expect(&victim, 1, FLAKES - 1, NEW);
}

static void every_commit_record_destroyed(void **state)
{
    (void)state;
    spoil_records(0);
    expect_firm_refusal(SB_INTEGRITY, "");
    victim.options.read_only = true;
    expect_firm_refusal(SB_INTEGRITY, "");
}

static void history_that_force_abandoned(void **state)
{
    (void)state;
    struct sim *backup = snapshot();
    rewrite(NEW);
    struct sim *abandoned = snapshot();

    sim_restore_store(victim.sim, backup);
    victim.options.force = true;
    fixture_open(&victim);
    fixture_kill(&victim); /* the open alone must shut the other history out */
    victim.options.force = false;

    sim_restore_store(victim.sim, abandoned);
    expect_refusal(SB_ROLLBACK, "rollback");
    sim_restore_store(victim.sim, backup);
    expect_refusal(SB_ROLLBACK, "rollback");
}

/* Two commits on one base: the attacker hides the first, and brings it back after the second. */
static void history_that_a_crash_abandoned(void **state)
{
    (void)state;
    fixture_open(&victim);
    struct sim *base = snapshot();
    fixture_write(&victim, 0, FLAKES, NEW);
    sim_fail(victim.sim, SIM_BUMP, (struct sim_fault){.times = SIM_FOREVER});
    assert_int_not_equal(sb_volume_flush(victim.volume), 0);
    fixture_kill(&victim);
    struct sim *hidden = snapshot();

    sim_restore_store(victim.sim, base);
    fixture_open(&victim);
    fixture_expect(&victim, 0, FLAKES, OLD);
    fixture_kill(&victim);

    sim_restore_store(victim.sim, hidden);
    expect_refusal(SB_ROLLBACK, "another history");
}

static void copy_from_before_counter_set(void **state)
{
    (void)state;
    struct sim *before = snapshot();
    struct sb_volume_info after;
    assert_succeeds(sb_volume_set_counter(sim_store(victim.sim), victim.keyring, &victim.options,
                                          &(struct sb_binding){.spec = "file:/sim/new"}, false,
                                          &after, &victim.error),
                    &victim.error);
    sim_restore_store(victim.sim, before);
    expect_refusal(SB_ROLLBACK, "retired");
    victim.options.counter = "file:/sim/new";
    expect_refusal(SB_ROLLBACK, "rollback");
}

/* The limit of --bump SECONDS: the window is open back to the last bump, and no further. */
static void rolled_back_within_the_window(void **state)
{
    (void)state;
    struct sim *outside = snapshot();
    victim.options.bump = 3600;
    fixture_open(&victim);
    fixture_write(&victim, 0, FLAKES, NEW);
    fixture_flush(&victim);
    struct sim *inside = snapshot();
    fixture_write(&victim, 0, FLAKES, NEWER);
    fixture_flush(&victim);
    fixture_kill(&victim);

    sim_restore_store(victim.sim, outside);
    expect_refusal(SB_ROLLBACK, "rollback");
    sim_restore_store(victim.sim, inside);
    expect_opens_with(NEW);
    sim_restore_store(victim.sim, inside);
    expect_refusal(SB_ROLLBACK, "rollback");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        victim_test(data_changed_while_open),
        victim_test(header_changed_while_open),
        victim_test(store_rolled_back_while_open),
        victim_test(store_rolled_back_between_two_checks),
        victim_test(rolled_back_while_closed),
        victim_test(changed_while_closed),
        victim_test(two_flakes_swapped),
        victim_test(flake_from_another_volume),
        victim_test(another_volume_substituted),
        victim_test(old_flake_put_back),
        victim_test(old_leaf_put_back),
        victim_test(old_subtree_put_back),
        victim_test(written_leaf_zeroed),
        victim_test(trimmed_flake_revived),
        victim_test(last_commit_made_to_look_unfinished),
        victim_test(every_commit_record_destroyed),
        victim_test(history_that_force_abandoned),
        victim_test(history_that_a_crash_abandoned),
        victim_test(copy_from_before_counter_set),
        victim_test(rolled_back_within_the_window),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
