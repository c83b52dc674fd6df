/* What each strategy does when the cipher is switched. */
#include "base/clock.h"
#include "format/layout.h"
#include "support/fixture.h"
#include "support/host.h"
#include "support/random.h"

enum {
    NUGGET = SB_NUGGET_FLAKES,
    NUGGETS = 12,
};

static void start(struct fixture *f, enum sb_strategy strategy)
{
    fixture_init(f, NUGGETS * SB_MIB);
    f->format.strategy = strategy;
    if (strategy != SB_FORWARD) {
        f->format.regions = 2;
        f->format.ciphers[1] = sb_cipher_by_id(SB_AES_256_GCM);
        f->format.sizes[1] = 3 * SB_MIB;
    }
    fixture_format(f);
    fixture_open(f);
    fixture_write(f, 0, NUGGETS * NUGGET, 1);
}

static void switch_to(struct fixture *f, enum sb_cipher_id id)
{
    assert_succeeds(sb_volume_set_cipher(f->volume, sb_cipher_by_id(id), &f->error), &f->error);
}

static uint64_t flakes_under(struct fixture *f, unsigned region, enum sb_cipher_id id)
{
    return fixture_info(f).summary.region[region].bytes_by_cipher[id] / SB_FLAKE_BYTES;
}

static void forward_converts_what_io_touches_and_nothing_twice(void **state)
{
    struct fixture f;
    start(&f, SB_FORWARD);
    switch_to(&f, SB_AES_256_GCM);
    assert_int_equal(flakes_under(&f, 0, SB_AES_256_GCM), 0);

    fixture_expect(&f, 3 * NUGGET + 5, 1, 1);
    assert_int_equal(flakes_under(&f, 0, SB_AES_256_GCM), NUGGET);
    fixture_write(&f, 5 * NUGGET, 200, 2);
    assert_int_equal(flakes_under(&f, 0, SB_AES_256_GCM), 2 * NUGGET);
    assert_int_equal(fixture_info(&f).statistics.converted_flakes, 2 * NUGGET - 200);
    fixture_expect(&f, 5 * NUGGET + 200, 56, 1);
    fixture_free(&f);
    (void)state;
}

static void forward_reads_ahead_but_not_when_read_only(void **state)
{
    struct fixture f;
    start(&f, SB_FORWARD);
    switch_to(&f, SB_AES_256_GCM);
    f.options.forward = 3;
    f.options.no_threads = false;
    for (int read_only = 1; read_only >= 0; read_only--) {
        fixture_close(&f);
        f.options.read_only = read_only;
        fixture_open(&f);
        assert_int_equal(flakes_under(&f, 0, SB_AES_256_GCM), 0);
        fixture_expect(&f, NUGGET, 1, 1);
    }
    fixture_close(&f);
    fixture_open(&f);
    assert_int_equal(flakes_under(&f, 0, SB_AES_256_GCM), 4 * NUGGET);
    fixture_free(&f);
    (void)state;
}

static bool stop_halfway(void *context, uint64_t done, uint64_t total)
{
    (void)context;
    return done < total / 2;
}

static void a_conversion_resumes_by_itself_after_a_kill(void **state)
{
    struct fixture f;
    start(&f, SB_FORWARD);
    switch_to(&f, SB_AES_256_GCM);
    assert_fails(sb_volume_convert(f.volume, &(struct sb_progress){stop_halfway, NULL}, &f.error),
                 SB_IO, &f.error, "interrupted");
    assert_int_equal(flakes_under(&f, 0, SB_CHACHA20), NUGGETS * NUGGET / 2);
    fixture_kill(&f);

    f.options.no_threads = false;
    fixture_open(&f);
    for (unsigned waits = 0; fixture_info(&f).summary.converting && waits < 6000; waits++)
        sb_sleep_ms(10);
    assert_int_equal(flakes_under(&f, 0, SB_CHACHA20), 0);
    fixture_expect(&f, 0, NUGGETS * NUGGET, 1);
    fixture_free(&f);
    (void)state;
}

static void what_a_strategy_cannot_do_is_refused(void **state)
{
    struct fixture f;
    start(&f, SB_FORWARD);
    assert_fails(sb_volume_set_cipher(f.volume, sb_cipher_by_id(SB_FREESTYLE_FAST), &f.error),
                 SB_USAGE, &f.error, "wide entries");
    assert_fails(sb_volume_panic(f.volume, &f.error), SB_USAGE, &f.error, "not mirrored");
    fixture_free(&f);

    start(&f, SB_SELECTIVE);
    assert_fails(sb_volume_set_cipher(f.volume, sb_cipher_by_id(SB_CHACHA8), &f.error), SB_USAGE,
                 &f.error, "no chacha8 region");
    assert_fails(sb_volume_panic(f.volume, &f.error), SB_USAGE, &f.error, "not mirrored");
    assert_fails(sb_volume_grow(f.volume, SB_GIB, &f.error), SB_USAGE, &f.error, "regions");
    assert_int_equal(sb_volume_size(f.volume, 1), 3 * SB_MIB);
    assert_int_equal(flakes_under(&f, 1, SB_AES_256_GCM), 0);
    fixture_free(&f);
    (void)state;
}

static void mirrors_cover_for_each_other_and_repair_restores_them(void **state)
{
    struct fixture f;
    start(&f, SB_MIRRORED);
    sim_flip(f.sim, fixture_locate(&f, 7));
    switch_to(&f, SB_AES_256_GCM);
    sim_flip(f.sim, fixture_locate(&f, 8));
    fixture_expect(&f, 0, NUGGET, 1);

    struct sb_findings findings = fixture_repair(&f, false).found;
    assert_int_equal(findings.count, 0);
    assert_int_equal(findings.damaged_copies, 2);
    fixture_expect_clean(&f);
    fixture_expect(&f, 0, NUGGET, 1);
    fixture_free(&f);
    (void)state;
}

/* The largest reservation there is, a leaf of every mirror, at any level of the fewest spares. */
static void the_most_mirrors_find_room_in_the_fewest_spares(void **state)
{
    enum {
        LEAVES = 8,
        LEAF = SB_MAX_LEAF_FLAKES,
    };
    static const enum sb_cipher_id ciphers[SB_MAX_REGIONS] = {
        SB_CHACHA20, SB_CHACHA12, SB_CHACHA8,     SB_SALSA20,
        SB_SALSA12,  SB_SALSA8,   SB_AES_256_GCM, SB_AES_256_CTR};
    struct fixture f;
    fixture_init(&f, (uint64_t)LEAVES * LEAF * SB_FLAKE_BYTES);
    f.format.strategy = SB_MIRRORED;
    f.format.regions = SB_MAX_REGIONS;
    for (unsigned i = 0; i < SB_MAX_REGIONS; i++)
        f.format.ciphers[i] = sb_cipher_by_id(ciphers[i]);
    fixture_format(&f);
    fixture_open(&f);
    assert_int_equal(fixture_info(&f).spares, SB_MIN_SPARES);
    fixture_write(&f, 0, (size_t)LEAVES * LEAF, 1);

    uint64_t seed = 1;
    for (uint64_t stamp = 2; stamp < 40; stamp++) {
        uint64_t first = random_below(&seed, LEAVES) * LEAF;
        size_t count = stamp % 2 ? LEAF : 1 + (size_t)random_below(&seed, LEAF);
        fixture_flush(&f);
        fixture_write(&f, first, count, stamp);
        fixture_expect(&f, first, count, stamp);
    }
    fixture_expect_clean(&f);
    fixture_free(&f);
    (void)state;
}

static void a_panic_keeps_the_data_and_gives_the_space_back(void **state)
{
    struct fixture f;
    start(&f, SB_MIRRORED);
    fixture_write(&f, 9, 3, 2);
    uint64_t before = sim_allocated_bytes(f.sim);
    assert_succeeds(sb_volume_panic(f.volume, &f.error), &f.error);
    assert_succeeds(sb_volume_discard_destroyed(f.volume, &f.error), &f.error);
    assert_true(before - sim_allocated_bytes(f.sim) > (NUGGETS - 1) * SB_MIB);

    fixture_write(&f, 10, 1, 3);
    fixture_close(&f);
    fixture_open(&f);
    fixture_expect(&f, 9, 1, 2);
    fixture_expect(&f, 10, 1, 3);
    assert_int_equal(flakes_under(&f, 0, SB_CHACHA20), 0);
    assert_int_equal(sb_volume_set_cipher(f.volume, sb_cipher_by_id(SB_CHACHA20), &f.error),
                     SB_USAGE);
    fixture_expect_clean(&f);
    fixture_free(&f);
    (void)state;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(forward_converts_what_io_touches_and_nothing_twice),
        cmocka_unit_test(forward_reads_ahead_but_not_when_read_only),
        cmocka_unit_test(a_conversion_resumes_by_itself_after_a_kill),
        cmocka_unit_test(what_a_strategy_cannot_do_is_refused),
        cmocka_unit_test(mirrors_cover_for_each_other_and_repair_restores_them),
        cmocka_unit_test(the_most_mirrors_find_room_in_the_fewest_spares),
        cmocka_unit_test(a_panic_keeps_the_data_and_gives_the_space_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
