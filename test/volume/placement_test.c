/* The layout and the spares: plain functions, with no disk and no threads. */
#include "support/unit.h"
#include "volume/space/spares.h"
#include "volume/volume.h"

static void occupy(uint8_t *blocks, uint64_t store_bytes, uint64_t offset, uint64_t length)
{
    assert_true(offset >= SB_FRONT_BYTES && offset + length <= store_bytes);
    for (uint64_t at = offset; at < offset + length; at += SB_BLOCK_BYTES)
        if (blocks[at / SB_BLOCK_BYTES]++)
            fail_msg("two things lie at offset %llu", (unsigned long long)at);
}

static void nothing_overlaps(void **state)
{
    const uint64_t nuggets = 4200;
    for (int wide = 0; wide <= 1; wide++) {
        struct sb_layout layout = sb_layout_choose(wide, nuggets);
        uint64_t bytes = sb_layout_store_bytes(&layout, nuggets);
        uint8_t *blocks = calloc((size_t)(bytes / SB_BLOCK_BYTES), 1);
        for (uint64_t slot = 0; slot < layout.spares + nuggets; slot++)
            occupy(blocks, bytes, sb_slot_offset(&layout, slot), SB_NUGGET_BYTES);
        for (unsigned level = 0; level < SB_LEVELS; level++)
            for (uint64_t i = 0; i < sb_level_pages(&layout, nuggets, level); i++)
                for (unsigned place = 0; place < 2 * sb_page_copies(level); place++)
                    occupy(blocks, bytes, sb_page_offset(&layout, level, i, place % 2, place / 2),
                           SB_BLOCK_BYTES);
        free(blocks);
    }
    (void)state;
}

static void space_beyond_the_spares_is_under_two_percent_and_4_mib(void **state)
{
    for (uint64_t nuggets = 1; nuggets <= SB_MAX_VOLUME_BYTES / SB_MIB;
         nuggets += nuggets / 7 + 1) {
        struct sb_layout layout = sb_layout_choose(false, nuggets);
        uint64_t bytes = sb_layout_store_bytes(&layout, nuggets);
        uint64_t overhead = bytes - (nuggets + layout.spares) * SB_MIB;
        assert_true(overhead <= nuggets * SB_MIB / 50 + 3 * SB_MIB);
        assert_int_equal(sb_layout_fit(false, bytes), nuggets);
        assert_int_equal(sb_layout_fit(false, bytes - 1), nuggets - 1);
    }
    struct sb_layout widest = sb_layout_choose(true, SB_MAX_VOLUME_BYTES / SB_MIB);
    assert_int_equal(sb_top_level(&widest, SB_MAX_VOLUME_BYTES / SB_MIB), SB_LEVELS - 1);
    (void)state;
}

static int make_spares(void **state)
{
    *state = sb_spares_new(SB_MIN_SPARES);
    return !*state;
}

static int free_spares(void **state)
{
    free(*state);
    return 0;
}

static void fill(struct sb_spares *spares)
{
    while (sb_spares_take(spares, SB_NO_SPARE, 1, NULL) != SB_NO_PLACE)
        continue;
}

static void a_place_is_free_once_the_commit_that_lets_it_go_has_finished(void **state)
{
    struct sb_spares *spares = *state;
    fill(spares);
    sb_spares_close_transaction(spares);
    sb_spares_let_go(spares, 700, true);
    sb_spares_finish_commit(spares);
    assert_int_equal(sb_spares_take(spares, SB_NO_SPARE, 1, NULL), SB_NO_PLACE);
    sb_spares_close_transaction(spares);
    assert_int_equal(sb_spares_take(spares, SB_NO_SPARE, 1, NULL), SB_NO_PLACE);
    sb_spares_finish_commit(spares);
    assert_int_equal(sb_spares_take(spares, SB_NO_SPARE, 1, NULL), 700);
}

static void a_stream_is_128_kib_in_sequence_even_among_other_writes(void **state)
{
    struct sb_spares *spares = *state;
    for (uint64_t i = 0; i < 31; i++) {
        assert_false(sb_spares_note_write(spares, 5000 + i, 1));
        assert_false(sb_spares_note_write(spares, 100 + 7 * i, 1));
    }
    assert_true(sb_spares_note_write(spares, 5031, 1));
}

static void a_loan_keeps_indices_and_is_revoked_last(void **state)
{
    struct sb_spares *spares = *state;
    uint64_t nugget = 0;
    int loan = sb_spares_loan(spares, 9, true, NULL);
    assert_int_equal(sb_spares_take(spares, loan, 9 * 256 + 77, NULL), loan * 256 + 77);
    for (unsigned i = 0; i < (SB_MIN_SPARES - 1) * 256; i++)
        assert_int_not_equal(sb_spares_take(spares, SB_NO_SPARE, 1, NULL) / 256, loan);
    assert_int_equal(sb_spares_in_order(spares, (unsigned)loan, &nugget), 1);
    assert_int_equal(nugget, 9);

    assert_int_equal(sb_spares_take(spares, SB_NO_SPARE, 1, NULL) / 256, loan);
    assert_int_equal(sb_spares_loan(spares, 9, false, NULL), SB_NO_SPARE);
    assert_int_equal(sb_spares_in_order(spares, (unsigned)loan, &nugget), 0);
}

#define spares_test(test) cmocka_unit_test_setup_teardown(test, make_spares, free_spares)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_overlaps),
        cmocka_unit_test(space_beyond_the_spares_is_under_two_percent_and_4_mib),
        spares_test(a_place_is_free_once_the_commit_that_lets_it_go_has_finished),
        spares_test(a_stream_is_128_kib_in_sequence_even_among_other_writes),
        spares_test(a_loan_keeps_indices_and_is_revoked_last),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
