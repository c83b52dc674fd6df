/* One bad block, a full disk, and a format that is repeated. */
#include <errno.h>
#include <string.h>

#include "base/util.h"
#include "format/header.h"
#include "format/record.h"
#include "support/fixture.h"
#include "support/image.h"
#include "support/unit.h"

enum {
    NUGGET = SB_NUGGET_FLAKES,
    MOST_LOST = 512 << 10,
    NUGGETS = 10,
};

/* What each flake of the first nuggets should hold. */
static uint64_t stamps[NUGGETS * NUGGET];

static void put(struct fixture *fixture, uint64_t flake, size_t count, uint64_t stamp)
{
    fixture_write(fixture, flake, count, stamp);
    for (size_t i = 0; i < count; i++)
        stamps[flake + i] = stamp;
}

static void trim(struct fixture *fixture, uint64_t flake, size_t count)
{
    assert_int_equal(
        sb_volume_zero(fixture->volume, 0, count * SB_FLAKE_BYTES, flake * SB_FLAKE_BYTES), 0);
    memset(stamps + flake, 0, count * sizeof(*stamps));
}

/* A closed volume with two levels of upper pages, an adopted slot, and parked flakes. */
static void make_volume(struct fixture *fixture, const char *counter)
{
    memset(stamps, 0, sizeof(stamps));
    fixture_init(fixture, 100 * SB_MIB);
    fixture->format.counter.spec = fixture->options.counter = counter;
    fixture->options.cache_bytes = 1;
    fixture_format(fixture);
    fixture_open(fixture);
    assert_int_equal(sb_volume_grow(fixture->volume, 2 * SB_GIB, &fixture->error), SB_OK);
    fixture_close(fixture);
    fixture_open(fixture);
    for (uint64_t nugget = 0; nugget < NUGGETS; nugget++) {
        size_t count = nugget == 0 ? NUGGET : 32;
        put(fixture, nugget * NUGGET, count, 1);
        fixture_flush(fixture);
        put(fixture, nugget * NUGGET, count, 2);
        if (nugget > 0)
            trim(fixture, nugget * NUGGET, count - 2);
    }
    assert_true(fixture_info(fixture).statistics.adoptions > 0);
    trim(fixture, 2, NUGGET - 4);
    fixture_flush(fixture);
    put(fixture, 0, 1, 3);
    assert_true(fixture_info(fixture).parked_flakes > 0);
    fixture_close(fixture);
}

static bool is_listed(const struct sb_findings *findings, uint64_t flake)
{
    for (size_t i = 0; i < findings->count; i++) {
        if (flake * SB_FLAKE_BYTES - findings->ranges[i].offset < findings->ranges[i].length)
            return true;
    }
    return false;
}

/* Exactly the listed flakes fail, and the rest are right. */
static void expect_losses(struct fixture *fixture, const struct sb_findings *findings)
{
    for (uint64_t flake = 0; flake < SB_COUNT_OF(stamps); flake++) {
        uint64_t stamp;
        if (stamps[flake] == 0 && flake % 64 != 0)
            continue;
        if (is_listed(findings, flake))
            assert_int_not_equal(fixture_try_read(fixture, flake, &stamp), 0);
        else
            fixture_expect(fixture, flake, 1, stamps[flake]);
    }
}

static void rewrite(struct fixture *fixture, const struct sb_findings *findings)
{
    for (uint64_t flake = 0; flake < SB_COUNT_OF(stamps); flake++) {
        if (is_listed(findings, flake))
            fixture_write(fixture, flake, 1, stamps[flake]);
    }
}

/* Goes through an owner's steps, and returns the bytes that were lost. */
static uint64_t rescue(struct fixture *fixture)
{
    struct sb_findings found = {0};
    fixture_unlock(fixture);
    fixture->options.read_only = true;
    fixture_open(fixture);
    assert_int_equal(sb_volume_verify(fixture->volume, NULL, &found, &fixture->error), SB_OK);
    assert_in_range(found.bad_bytes, 0, MOST_LOST);
    expect_losses(fixture, &found);
    fixture_close(fixture);

    fixture->options.read_only = false;
    fixture_open(fixture);
    struct sb_repair repair = fixture_repair(fixture, true);
    assert_int_equal(repair.found.bad_bytes, found.bad_bytes);
    assert_int_equal(repair.left.bad_bytes, found.bad_bytes);
    fixture_close(fixture);
    fixture_open(fixture);
    expect_losses(fixture, &found);

    sim_heal(fixture->sim);
    rewrite(fixture, &found);
    fixture_flush(fixture);
    expect_losses(fixture, &(struct sb_findings){0});
    fixture_expect_clean(fixture);
    free(found.ranges);
    return found.bad_bytes;
}

static void note_reads(void *context, struct sim *sim, const struct sim_event *event)
{
    struct image *read = context;
    (void)sim;
    for (size_t i = 0; event->op == SIM_READ && i < event->count; i++) {
        const struct sb_io *io = &event->ios[i];
        struct block *mark = block_new(block_bytes(NULL));
        for (size_t done = 0; done < io->length; done += SB_BLOCK_BYTES)
            image_set(read, (io->offset + done) / SB_BLOCK_BYTES, mark);
        block_drop(mark);
    }
}

/* The blocks that an open and a verify read. No other can matter. */
static struct image blocks_in_use(const struct fixture *whole)
{
    struct image read = {0};
    struct fixture fixture;
    fixture_fork(&fixture, whole, sim_clone(whole->sim));
    fixture.options.read_only = true;
    sim_watch(fixture.sim, note_reads, &read);
    fixture_open(&fixture);
    fixture_expect_clean(&fixture);
    fixture_free(&fixture);
    return read;
}

static void destroy_each_block(const char *counter, void (*destroy)(struct sim *, uint64_t))
{
    struct fixture whole;
    make_volume(&whole, counter);
    uint64_t worst = 0;
    unsigned single_flakes = 0;
    struct image used = blocks_in_use(&whole);
    for (uint64_t block = 0; (block = image_next(&used, block)) != UINT64_MAX; block++) {
        struct fixture fixture;
        fixture_fork(&fixture, &whole, sim_clone(whole.sim));
        destroy(fixture.sim, block * SB_BLOCK_BYTES);
        uint64_t lost = rescue(&fixture);
        worst = SB_MAX(worst, lost);
        single_flakes += lost == SB_FLAKE_BYTES;
        fixture_free(&fixture);
    }
    assert_int_equal(worst, MOST_LOST);
    assert_int_equal(single_flakes, 4 + 2 * (NUGGETS - 1));
    image_drop(&used);
    fixture_free(&whole);
}

static void zero_block(struct sim *sim, uint64_t offset)
{
    static const uint8_t zeros[SB_BLOCK_BYTES];
    sim_poke(sim, zeros, sizeof(zeros), offset);
}

static void flip_block(struct sim *sim, uint64_t offset)
{
    sim_flip(sim, offset + 50);
}

static void break_block(struct sim *sim, uint64_t offset)
{
    sim_fail_range(sim, SIM_READ, offset, SB_BLOCK_BYTES);
}

static void a_zeroed_block_costs_at_most_512_kib(void **state)
{
    (void)state;
    destroy_each_block(SIM_COUNTER, zero_block);
}

static void a_changed_block_costs_at_most_512_kib_with_no_counter(void **state)
{
    (void)state;
    destroy_each_block("none", flip_block);
}

static void an_unreadable_block_costs_at_most_512_kib(void **state)
{
    (void)state;
    destroy_each_block(SIM_COUNTER, break_block);
}

/* Two bad blocks, not one: the page takes with it the homes that its nuggets had adopted. */
static void repair_finds_homes_below_a_lost_page(void **state)
{
    (void)state;
    enum {
        BELOW = 32, /* nuggets */
        ALL = BELOW + 4,
    };
    const struct sb_layout layout = sb_layout_of(SB_NARROW_ENTRY, SB_MIN_SPARES);
    struct fixture fixture;
    fixture_start(&fixture, ALL * SB_MIB);
    for (uint64_t stamp = 1; stamp <= 3; stamp++) {
        fixture_write(&fixture, (BELOW - 4) * NUGGET, 8 * NUGGET, stamp);
        fixture_flush(&fixture);
    }
    assert_true(fixture_info(&fixture).statistics.adoptions >= 8);
    fixture_close(&fixture);
    for (unsigned i = 0; i < 4; i++)
        flip_block(fixture.sim, sb_page_offset(&layout, 1, 0, i / 2, i % 2));

    fixture_open(&fixture);
    assert_int_equal(fixture_repair(&fixture, false).found.bad_bytes, BELOW * SB_MIB);
    uint64_t stamp;
    assert_int_equal(fixture_try_read(&fixture, BELOW * NUGGET - 1, &stamp), -EBADMSG);
    for (stamp = 4; stamp <= 5; stamp++) {
        fixture_write(&fixture, 0, BELOW * NUGGET, stamp);
        fixture_flush(&fixture);
    }
    fixture_expect(&fixture, BELOW * NUGGET, (ALL - BELOW) * NUGGET, 3);
    fixture_expect_clean(&fixture);
    fixture_free(&fixture);
}

/* Returns how many requests were refused. */
static unsigned fill_up(struct fixture *fixture, uint64_t room)
{
    unsigned refused = 0;
    sim_limit_space(fixture->sim, sim_allocated_bytes(fixture->sim) + room);
    for (uint64_t i = 0; i < 8; i++) {
        int result = fixture_try_write(fixture, (i + 1) * 100 * NUGGET, 2, 2);
        if (result == 0)
            result = sb_volume_flush(fixture->volume);
        assert_true(result == 0 || result == -ENOSPC);
        refused += result != 0;
    }
    return refused;
}

/* The store fills at each block in turn: in data, in a page, in the commit record. */
static void a_full_store_refuses_writes_and_carries_on(void **state)
{
    (void)state;
    for (uint64_t room = 0, refused = 1; refused > 0; room += SB_BLOCK_BYTES) {
        struct fixture fixture;
        struct fixture after_cut;
        fixture_start(&fixture, SB_GIB);
        fixture_write(&fixture, 0, 4, 1);
        fixture_flush(&fixture);
        refused = fill_up(&fixture, room);
        assert_true(room > 0 || refused > 0);
        fixture_expect(&fixture, 0, 4, 1);

        fixture_fork(&after_cut, &fixture, sim_clone(fixture.sim));
        sim_cut(after_cut.sim, room);
        sim_limit_space(after_cut.sim, 0);
        after_cut.options.read_only = true;
        fixture_open(&after_cut);
        fixture_expect(&after_cut, 0, 4, 1);
        fixture_free(&after_cut);

        sim_heal(fixture.sim);
        assert_int_equal(fill_up(&fixture, SB_GIB), 0);
        fixture_cut(&fixture, room);
        fixture_open(&fixture);
        fixture_expect(&fixture, 0, 4, 1);
        fixture_expect(&fixture, 800 * NUGGET, 2, 2);
        fixture_expect_clean(&fixture);
        fixture_free(&fixture);
    }
}

static void keep_first_barrier(void *context, struct sim *sim, const struct sim_event *event)
{
    struct sim **kept = context;
    if (event->op == SIM_BARRIER && !event->done && !*kept)
        *kept = sim_clone(sim);
}

/* Rule 3: the old header may be gone only from the cache, where a killed format left it so. */
static void a_repeated_format_leaves_no_header_without_its_records(void **state)
{
    (void)state;
    struct fixture fixture;
    struct sim *kept = NULL;
    fixture_start(&fixture, SB_MIB);
    fixture_close(&fixture);
    for (unsigned copy = 0; copy < SB_HEADER_COPIES; copy++) {
        struct sb_header_block block = fixture.keyring->block;
        memset(block.bytes, 0, SB_HEADER_MAGIC_BYTES);
        assert_int_equal(sb_store_write(sim_store(fixture.sim), &block, sizeof(block),
                                        sb_header_offset(0, copy)),
                         0);
    }
    fixture.format.counter.force = true;
    sim_watch(fixture.sim, keep_first_barrier, &kept);
    fixture_format(&fixture);

    for (uint64_t seed = 0; seed < 100; seed++) {
        struct fixture cut;
        fixture_fork(&cut, &fixture, sim_clone(kept));
        sim_cut(cut.sim, seed);
        enum sb_status status = fixture_try_open(&cut);
        if (status != SB_OK && status != SB_IO)
            fail_msg("status %d: %s", status, cut.error.message);
        fixture_free(&cut);
    }
    sim_free(kept);
    fixture_free(&fixture);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_zeroed_block_costs_at_most_512_kib),
        cmocka_unit_test(a_changed_block_costs_at_most_512_kib_with_no_counter),
        cmocka_unit_test(an_unreadable_block_costs_at_most_512_kib),
        cmocka_unit_test(repair_finds_homes_below_a_lost_page),
        cmocka_unit_test(a_full_store_refuses_writes_and_carries_on),
        cmocka_unit_test(a_repeated_format_leaves_no_header_without_its_records),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
