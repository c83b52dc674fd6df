/* Reads, writes, trims and extents at any offset, against a plain array. */
#include <errno.h>
#include <string.h>

#include "support/fixture.h"
#include "support/random.h"
#include "support/unit.h"

#define SIZE (40 * SB_MIB + 3 * SB_FLAKE_BYTES)

struct range {
    uint64_t offset;
    size_t length;
};

static struct range random_range(uint64_t *seed)
{
    static const size_t limits[] = {100, 20000, 20000, 300000, 3 * SB_MIB};
    struct range range = {
        random_below(seed, SIZE),
        1 + (size_t)random_below(seed, limits[random_below(seed, SB_COUNT_OF(limits))]),
    };
    if (random_percent(seed, 60)) {
        range.offset -= range.offset % SB_FLAKE_BYTES;
        range.length = (size_t)sb_div_up(range.length, SB_FLAKE_BYTES) * SB_FLAKE_BYTES;
    }
    range.length = (size_t)SB_MIN(range.length, SIZE - range.offset);
    return range;
}

static void expect_extents(struct fixture *f, const uint8_t *model)
{
    for (uint64_t offset = 0, length; offset < SIZE; offset += length) {
        bool is_data;
        assert_int_equal(sb_volume_extent(f->volume, 0, SIZE - offset, offset, &length, &is_data),
                         0);
        assert_in_range(length, 1, SIZE - offset);
        assert_true(is_data || sb_is_zero(model + offset, (size_t)length));
    }
}

static void run_against_array(struct fixture *f)
{
    uint8_t *model = calloc(1, SIZE);
    uint8_t *buffer = malloc(SIZE);
    uint64_t seed = 1;
    fixture_format(f);
    fixture_open(f);

    for (unsigned step = 1; step <= 1200; step++) {
        struct range r = random_range(&seed);
        uint64_t choice = random_below(&seed, 10);
        if (choice < 6) {
            stamp_flake(buffer, 0, step);
            for (size_t done = 0; done < r.length; done += 4093)
                memcpy(model + r.offset + done, buffer, SB_MIN(r.length - done, 4093));
            assert_int_equal(sb_volume_write(f->volume, 0, model + r.offset, r.length, r.offset),
                             0);
        } else if (choice < 7) {
            memset(model + r.offset, 0, r.length);
            assert_int_equal(sb_volume_zero(f->volume, 0, r.length, r.offset), 0);
        } else {
            assert_int_equal(sb_volume_read(f->volume, 0, buffer, r.length, r.offset), 0);
            assert_true(memcmp(buffer, model + r.offset, r.length) == 0);
        }
        if (step % 70 == 0)
            fixture_flush(f);
        if (step % 400 == 0) {
            fixture_close(f);
            fixture_open(f);
        }
    }

    assert_int_equal(sb_volume_read(f->volume, 0, buffer, SIZE, 0), 0);
    assert_true(memcmp(buffer, model, SIZE) == 0);
    expect_extents(f, model);
    fixture_expect_clean(f);
    fixture_free(f);
    free(model);
    free(buffer);
}

static void narrow_records_agree_with_an_array(void **state)
{
    struct fixture f;
    fixture_init(&f, SIZE);
    f.options.no_threads = false;
    run_against_array(&f);
    (void)state;
}

static void wide_records_and_a_tiny_cache_agree_with_an_array(void **state)
{
    struct fixture f;
    fixture_init(&f, SIZE);
    f.format.wide = true;
    f.options.cache_bytes = 8 * SB_BLOCK_BYTES;
    f.options.discard = true;
    run_against_array(&f);
    (void)state;
}

static void requests_past_the_end_are_refused(void **state)
{
    struct fixture f;
    uint8_t bytes[2] = {0};
    fixture_start(&f, SIZE);
    assert_int_equal(sb_volume_read(f.volume, 0, bytes, 2, SIZE - 1), -EINVAL);
    assert_int_equal(sb_volume_write(f.volume, 0, bytes, 2, UINT64_MAX), -EINVAL);
    assert_int_equal(sb_volume_zero(f.volume, 0, UINT64_MAX, 2), -EINVAL);
    assert_int_equal(sb_volume_read(f.volume, 1, bytes, 1, 0), -EINVAL);
    assert_int_equal(sb_volume_write(f.volume, 0, bytes, 0, SIZE), 0);
    fixture_free(&f);
    (void)state;
}

static void expect_extent(struct fixture *f, uint64_t offset, uint64_t end, bool data)
{
    uint64_t size = sb_volume_size(f->volume, 0);
    uint64_t length;
    bool is_data;
    assert_int_equal(sb_volume_extent(f->volume, 0, size - offset, offset, &length, &is_data), 0);
    assert_int_equal(offset + length, end);
    assert_int_equal(is_data, data);
}

static void the_largest_volume_skips_what_was_never_written(void **state)
{
    struct fixture f;
    uint64_t flake = SB_MAX_VOLUME_BYTES / SB_FLAKE_BYTES - 200;
    uint64_t offset = flake * SB_FLAKE_BYTES;
    fixture_start(&f, SB_MAX_VOLUME_BYTES);
    fixture_write(&f, flake, 100, 1);
    fixture_close(&f);
    fixture_open(&f);

    expect_extent(&f, 5, offset, false);
    expect_extent(&f, offset + 5, offset + UINT64_C(100) * SB_FLAKE_BYTES, true);
    fixture_expect(&f, flake, 100, 1);
    assert_int_equal(sb_volume_zero(f.volume, 0, SB_MAX_VOLUME_BYTES, 0), 0);
    expect_extent(&f, 0, SB_MAX_VOLUME_BYTES, false);
    assert_in_range(fixture_info(&f).statistics.cache_misses, 1, 10);
    fixture_free(&f);
    (void)state;
}

static void a_sequential_overwrite_is_written_once(void **state)
{
    struct fixture f;
    enum {
        FLAKES = 64 * SB_NUGGET_FLAKES
    };
    fixture_start(&f, 64 * SB_MIB);
    for (uint64_t stamp = 1; stamp <= 2; stamp++) {
        for (uint64_t flake = 0; flake < FLAKES; flake += 32)
            fixture_write(&f, flake, 32, stamp);
        fixture_flush(&f);
    }
    struct sb_statistics statistics = fixture_info(&f).statistics;
    assert_int_equal(statistics.adoptions, 64);
    assert_int_equal(statistics.settled_flakes, 0);
    assert_in_range(statistics.store_written_bytes, 128 * SB_MIB, 130 * SB_MIB);
    fixture_expect(&f, 0, FLAKES, 2);
    fixture_free(&f);
    (void)state;
}

static void a_flush_with_nothing_to_commit_costs_no_io(void **state)
{
    struct fixture f;
    fixture_start(&f, 8 * SB_MIB);
    fixture_write(&f, 0, 1, 1);
    fixture_flush(&f);
    struct sim_counts before = sim_counts(f.sim);
    assert_int_equal(sb_volume_zero(f.volume, 0, SB_MIB, SB_FLAKE_BYTES), 0);
    fixture_flush(&f);
    struct sim_counts after = sim_counts(f.sim);
    assert_memory_equal(before.calls, after.calls, sizeof(before.calls));
    fixture_free(&f);
    (void)state;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(narrow_records_agree_with_an_array),
        cmocka_unit_test(wide_records_and_a_tiny_cache_agree_with_an_array),
        cmocka_unit_test(requests_past_the_end_are_refused),
        cmocka_unit_test(the_largest_volume_skips_what_was_never_written),
        cmocka_unit_test(a_sequential_overwrite_is_written_once),
        cmocka_unit_test(a_flush_with_nothing_to_commit_costs_no_io),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
