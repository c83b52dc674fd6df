/* Upgrading and growing: where they put the second copies, and what a cut leaves of the keys. */
#include <string.h>

#include "base/util.h"
#include "crash/stage.h"
#include "superblocks/tail.h"

enum {
    CUTS = 3, /* at each barrier */
    MAX_BARRIERS = 32,
};

static struct sb_store *store_of(struct fixture *f)
{
    return sim_store(f->sim);
}

static void enlarge(struct fixture *f, uint64_t bytes)
{
    struct sb_store *store = store_of(f);
    assert_int_equal(store->ops->extend(store, store->size + bytes, false), 0);
    assert_int_equal(store->ops->barrier(store), 0);
}

static enum sb_status try_upgrade(struct fixture *f)
{
    sim_use(f->sim);
    return sb_volume_upgrade(store_of(f), f->keyring, &f->options,
                             &(struct sb_upgrade){.label = "label"}, &f->error);
}

static void upgrade(struct fixture *f)
{
    assert_int_equal(try_upgrade(f), SB_OK);
}

static void grow_to(struct fixture *f, uint64_t size)
{
    fixture_open(f);
    assert_int_equal(sb_volume_grow(f->volume, size, &f->error), SB_OK);
    fixture_close(f);
}

/* A closed volume with upper pages and a parked flake. */
static void make(struct fixture *f, unsigned format, enum sb_strategy strategy)
{
    fixture_init(f, 32 * SB_MIB);
    f->format.format = format;
    f->format.strategy = strategy;
    f->format.regions = strategy == SB_FORWARD ? 1 : 2;
    f->format.ciphers[1] = sb_cipher_by_id(SB_CHACHA8);
    fixture_format(f);
    fixture_open(f);
    fixture_write(f, 0, 4, 1);
    fixture_flush(f);
    fixture_write(f, 0, 1, 1);
    fixture_close(f);
}

static void expect_whole(struct fixture *f)
{
    fixture_unlock(f);
    fixture_open(f);
    fixture_expect(f, 0, 4, 1);
    fixture_expect_clean(f);
    fixture_close(f);
}

static bool is_on_store(struct fixture *f, const uint8_t wrapped[static SB_WRAPPED_BYTES])
{
    uint8_t block[SB_BLOCK_BYTES];
    for (uint64_t at = 0; (at = sim_next_block(f->sim, at)) != UINT64_MAX; at += sizeof(block)) {
        sim_peek(f->sim, block, sizeof(block), at);
        if (memmem(block, sizeof(block), wrapped, SB_WRAPPED_BYTES))
            return true;
    }
    return false;
}

struct barriers {
    struct sim *before[MAX_BARRIERS];
    size_t count;
};

static void keep_barrier(void *context, struct sim *sim, const struct sim_event *event)
{
    struct barriers *barriers = context;
    if (event->op != SIM_BARRIER || event->done || sim_pending_blocks(sim) == 0)
        return;
    assert_true(barriers->count < MAX_BARRIERS);
    barriers->before[barriers->count++] = sim_clone(sim);
}

/* Cuts an upgrade and a move at each barrier. The store may have grown again before `check`. */
static void after_every_cut(enum sb_strategy strategy, void (*check)(struct fixture *f))
{
    for (unsigned format = 1; format <= 2; format++) {
        struct fixture f;
        struct barriers barriers = {0};
        make(&f, format, strategy);
        enlarge(&f, 8 * SB_MIB);
        sim_watch(f.sim, keep_barrier, &barriers);
        upgrade(&f);
        sim_watch(f.sim, NULL, NULL);
        assert_true(barriers.count > 4);

        for (size_t i = 0; i < barriers.count * CUTS; i++) {
            struct fixture after;
            fixture_fork(&after, &f, sim_clone(barriers.before[i / CUTS]));
            if (i % CUTS == 0)
                sim_cut_dropping(after.sim, 0, 0);
            else
                sim_cut(after.sim, i);
            enlarge(&after, i % 2 * SB_MIB);
            fixture_unlock(&after);
            check(&after);
            fixture_free(&after);
        }
        for (size_t i = 0; i < barriers.count; i++)
            sim_free(barriers.before[i]);
        fixture_free(&f);
    }
}

static void check_verify(struct fixture *f)
{
    /* Any torn header counts as damage, whatever change tore it. */
    struct sb_header_block copies[SB_HEADER_COPIES];
    for (unsigned copy = 0; copy < SB_HEADER_COPIES; copy++)
        sb_header_fetch(&copies[copy], store_of(f), copy);
    f->options.read_only = true;
    fixture_open(f);
    fixture_expect(f, 0, 4, 1);
    if (sb_header_holds(&copies[0], NULL) &&
        (sb_header_holds(&copies[1], NULL) || sb_is_zero(&copies[1], sizeof(copies[1]))))
        fixture_expect_clean(f);
}

static void a_cut_leaves_nothing_that_looks_like_damage(void **state)
{
    (void)state;
    after_every_cut(SB_FORWARD, check_verify);
}

static void check_erase(struct fixture *f)
{
    const uint8_t *wrapped = f->keyring->header.slots[0].wrapped;
    assert_true(is_on_store(f, wrapped));
    sim_use(f->sim);
    assert_int_equal(
        sb_volume_erase(store_of(f), f->keyring, &f->options, &(bool){false}, &f->error), SB_OK);
    assert_false(is_on_store(f, wrapped));
}

static void erase_reaches_every_copy_after_a_cut(void **state)
{
    (void)state;
    after_every_cut(SB_FORWARD, check_erase);
}

static void check_key_change(struct fixture *f)
{
    struct sb_key_slot old = f->keyring->header.slots[0];
    assert_int_equal(sb_keyring_set_slot(f->keyring, &(int){0}, &f->format.passphrase,
                                         &f->format.cost, &f->error),
                     SB_OK);
    assert_int_equal(sb_header_write(store_of(f), sb_keyring_encode(f->keyring), &f->error), SB_OK);
    assert_false(is_on_store(f, old.wrapped));
    expect_whole(f);
}

static void a_key_change_reaches_every_copy_after_a_cut(void **state)
{
    (void)state;
    after_every_cut(SB_FORWARD, check_key_change);
}

static void check_panic(struct fixture *f)
{
    static struct sb_survey survey;
    assert_int_equal(sb_survey_records(&survey, store_of(f), NULL, &f->error), SB_OK);
    const uint8_t *wrapped = survey.found[0].record.region[0].wrapped_key;
    assert_true(is_on_store(f, wrapped));
    assert_int_equal(sb_volume_panic_closed(store_of(f), f->keyring, &f->error), SB_OK);
    assert_false(is_on_store(f, wrapped));
    expect_whole(f);
}

static void a_panic_reaches_every_copy_after_a_cut(void **state)
{
    (void)state;
    after_every_cut(SB_MIRRORED, check_panic);
}

static void destroy_front(struct fixture *f)
{
    static const uint8_t zeros[SB_FRONT_BYTES];
    sim_poke(f->sim, zeros, sizeof(zeros), 0);
}

static void the_tail_is_whole_after_an_upgrade_and_a_move(void **state)
{
    (void)state;
    for (unsigned format = 1; format <= 2; format++) {
        struct fixture f;
        make(&f, format, SB_FORWARD);
        enlarge(&f, 8 * SB_MIB);
        upgrade(&f);
        static uint8_t interim[192 * SB_KIB];
        sim_peek(f.sim, interim, sizeof(interim), SB_INTERIM_OFFSET);
        assert_true(sb_is_zero(interim, sizeof(interim)));
        destroy_front(&f);
        fixture_unlock(&f);
        f.options.read_only = true;
        fixture_open(&f);
        fixture_expect(&f, 1, 3, 1); /* The first flake is parked, after the front. */
        assert_string_equal(fixture_info(&f).label, "label");
        fixture_free(&f);
    }
}

static void an_old_backup_is_restored_to_the_present_tail(void **state)
{
    (void)state;
    for (unsigned format = 1; format <= 2; format++) {
        struct fixture f;
        struct fixture old;
        make(&f, format, SB_FORWARD);
        fixture_fork(&old, &f, sim_clone(f.sim));
        upgrade(&f);
        grow_to(&f, 48 * SB_MIB);
        fixture_open(&f);
        fixture_write(&f, 32 * SB_NUGGET_FLAKES, (size_t)8 * SB_NUGGET_FLAKES,
                      2); /* over the old tail */
        fixture_close(&f);

        sim_poke(f.sim, &old.keyring->block, SB_HEADER_BYTES, 0);
        fixture_unlock(&f);
        assert_int_equal(fixture_try_open(&f), SB_INTEGRITY);
        assert_int_equal(sb_volume_restore_header(store_of(&f), old.keyring, &f.error), SB_OK);
        expect_whole(&f);
        fixture_open(&f);
        fixture_expect(&f, 32 * SB_NUGGET_FLAKES, (size_t)8 * SB_NUGGET_FLAKES, 2);
        assert_string_equal(fixture_info(&f).label, "label");
        fixture_free(&old);
        fixture_free(&f);
    }
}

static void an_open_volume_refuses_a_header_for_another_tail(void **state)
{
    (void)state;
    struct fixture f;
    make(&f, 2, SB_FORWARD);
    fixture_open(&f);
    f.keyring->header.end -= 8 * SB_MIB;
    assert_int_equal(sb_volume_set_header(f.volume, sb_keyring_encode(f.keyring), &f.error),
                     SB_USAGE);
    fixture_free(&f);
}

/* An image from before the upgrade is written over the start of the device. */
static void erase_reaches_a_tail_that_an_image_left_behind(void **state)
{
    (void)state;
    static uint8_t front[SB_FRONT_BYTES];
    struct fixture f;
    make(&f, 1, SB_FORWARD);
    sim_peek(f.sim, front, sizeof(front), 0);
    upgrade(&f);
    sim_poke(f.sim, front, sizeof(front), 0);
    f.options.counter = "none";
    check_erase(&f);
    fixture_free(&f);
}

static void an_upgrade_with_no_room_changes_nothing(void **state)
{
    (void)state;
    struct fixture f;
    make(&f, 1, SB_FORWARD);
    enlarge(&f, SB_MIB);
    store_of(&f)->extendable = false;
    struct sim_counts before = sim_counts(f.sim);
    assert_int_equal(try_upgrade(&f), SB_USAGE);
    assert_non_null(strstr(f.error.message, "enlarge it by 3145728"));
    assert_int_equal(sim_counts(f.sim).calls[SIM_WRITE], before.calls[SIM_WRITE]);
    assert_int_equal(sim_counts(f.sim).calls[SIM_BUMP], before.calls[SIM_BUMP]);
    fixture_free(&f);
}

static void a_tail_that_cannot_move_stays_where_it_is(void **state)
{
    (void)state;
    struct fixture f;
    make(&f, 2, SB_FORWARD);
    uint64_t end = store_of(&f)->size;
    enlarge(&f, 8 * SB_MIB);
    sim_fail_range(f.sim, SIM_WRITE, end, 8 * SB_MIB);
    expect_whole(&f);
    assert_int_equal(sb_find_end(store_of(&f)), end);
    fixture_free(&f);
}

static void a_tail_moves_off_a_bad_block_unless_that_holds_keys(void **state)
{
    (void)state;
    for (unsigned holds_keys = 0; holds_keys <= 1; holds_keys++) {
        struct fixture f;
        make(&f, 2, SB_FORWARD);
        uint64_t end = store_of(&f)->size;
        enlarge(&f, 8 * SB_MIB);
        sim_fail_range(f.sim, SIM_WRITE,
                       holds_keys ? sb_header_offset(end, 1) : sb_log_offset(end, 0, 1),
                       SB_BLOCK_BYTES);
        expect_whole(&f);
        assert_int_equal(sb_find_end(store_of(&f)), holds_keys ? end : store_of(&f)->size);
        fixture_free(&f);
    }
}

static void spares_follow_the_size(void **state)
{
    (void)state;
    static const struct {
        uint64_t nuggets;
        unsigned spares;
    } steps[] = {{255, 8}, {256, 16}, {600, 37}, {1200, 75}, {1300, 75}, {2048, 128}, {9000, 128}};
    struct fixture f;
    make(&f, 2, SB_FORWARD);
    /* The nuggets on both sides of each step have data while every spare is written. */
    for (size_t i = 0; i < SB_COUNT_OF(steps); i++) {
        uint64_t first = (i ? steps[i - 1].nuggets : 32) * SB_NUGGET_FLAKES;
        grow_to(&f, steps[i].nuggets * SB_MIB);
        fixture_open(&f);
        assert_int_equal(fixture_info(&f).spares, steps[i].spares);
        fixture_write(&f, first, 1, 2);
        fixture_write(&f, (steps[i].nuggets - 1) * SB_NUGGET_FLAKES, 1, 2);
        fixture_close(&f);
    }
    fixture_open(&f);
    for (uint64_t nugget = 3000; nugget < 3000 + 90; nugget++)
        fixture_write(&f, nugget * SB_NUGGET_FLAKES, 32, 3);
    fixture_close(&f);
    fixture_open(&f);
    for (uint64_t nugget = 3000; nugget < 3000 + 90; nugget++)
        fixture_write(&f, nugget * SB_NUGGET_FLAKES, 32, 4); /* A stream borrows a whole spare. */
    fixture_close(&f);
    expect_whole(&f);
    fixture_free(&f);
}

static void a_device_grows_to_its_end_without_more_spares(void **state)
{
    (void)state;
    struct fixture f;
    make(&f, 2, SB_FORWARD);
    struct sb_layout layout = sb_layout_of(SB_NARROW_ENTRY, SB_MIN_SPARES);
    enlarge(&f, sb_layout_store_bytes(&layout, 512) + SB_TAIL_BYTES - store_of(&f)->size);
    store_of(&f)->extendable = false;
    grow_to(&f, 512 * SB_MIB);
    fixture_open(&f);
    assert_int_equal(fixture_info(&f).spares, SB_MIN_SPARES);
    fixture_free(&f);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cut_leaves_nothing_that_looks_like_damage),
        cmocka_unit_test(erase_reaches_every_copy_after_a_cut),
        cmocka_unit_test(a_key_change_reaches_every_copy_after_a_cut),
        cmocka_unit_test(a_panic_reaches_every_copy_after_a_cut),
        cmocka_unit_test(the_tail_is_whole_after_an_upgrade_and_a_move),
        cmocka_unit_test(an_old_backup_is_restored_to_the_present_tail),
        cmocka_unit_test(an_open_volume_refuses_a_header_for_another_tail),
        cmocka_unit_test(erase_reaches_a_tail_that_an_image_left_behind),
        cmocka_unit_test(an_upgrade_with_no_room_changes_nothing),
        cmocka_unit_test(a_tail_that_cannot_move_stays_where_it_is),
        cmocka_unit_test(a_tail_moves_off_a_bad_block_unless_that_holds_keys),
        cmocka_unit_test(spares_follow_the_size),
        cmocka_unit_test(a_device_grows_to_its_end_without_more_spares),
    };
    stage_select(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
