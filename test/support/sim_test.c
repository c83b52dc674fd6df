/* The simulator must be as cruel as it claims, or the tests that stand on it prove nothing. */
#include <errno.h>
#include <string.h>

#include "base/util.h"
#include "support/sim.h"
#include "support/unit.h"

enum {
    BLOCK = SIM_BLOCK_BYTES
};

static int barrier(struct sim *sim)
{
    return sim_store(sim)->ops->barrier(sim_store(sim));
}

static int put(struct sim *sim, uint64_t index, int value)
{
    uint8_t bytes[BLOCK];
    memset(bytes, value, BLOCK);
    return sb_store_write(sim_store(sim), bytes, BLOCK, index * BLOCK);
}

/* The byte that fills a block, or -1 if it is torn. */
static int get(struct sim *sim, uint64_t index)
{
    uint8_t bytes[BLOCK];
    assert_int_equal(sb_store_read(sim_store(sim), bytes, BLOCK, index * BLOCK), 0);
    return memcmp(bytes, bytes + 1, BLOCK - 1) == 0 ? bytes[0] : -1;
}

static int set_up(void **state)
{
    struct sim *sim = *state = sim_new();
    sim_use(sim);
    return sim_store(sim)->ops->extend(sim_store(sim), UINT64_C(1) << 50, false) || barrier(sim);
}

static int tear_down(void **state)
{
    sim_free(*state);
    return 0;
}

static void cuts_keep_drop_and_tear_only_what_is_pending(void **state)
{
    struct sim *sim = *state;
    bool torn = false;
    bool seen[4] = {false};
    put(sim, 0, 1);
    put(sim, 1, 1);
    barrier(sim);
    put(sim, 1, 2);
    put(sim, 1, 3);
    for (uint64_t seed = 0; seed < 200; seed++) {
        struct sim *clone = sim_clone(sim);
        sim_cut(clone, seed);
        assert_int_equal(get(clone, 0), 1);
        int value = get(clone, 1);
        *(value < 0 ? &torn : &seen[value]) = true;
        sim_free(clone);
    }
    assert_true(torn && !seen[0] && seen[1] && seen[2] && seen[3]);
    assert_int_equal(get(sim, 1), 3);
}

static void a_failed_barrier_leaves_a_lying_cache(void **state)
{
    struct sim *sim = *state;
    put(sim, 0, 1);
    sim_fail(sim, SIM_BARRIER, (struct sim_fault){0});
    assert_int_equal(barrier(sim), -EIO);
    assert_int_equal(barrier(sim), 0);
    assert_int_equal(get(sim, 0), 1);
    sim_store(sim)->ops->drop_cache(sim_store(sim));
    assert_int_equal(get(sim, 0), 0);
}

static void a_misread_passes_or_stays_in_the_cache(void **state)
{
    struct sim *sim = *state;
    put(sim, 0, 1);
    put(sim, 1, 1);
    barrier(sim);
    sim_fail(sim, SIM_READ, (struct sim_fault){.after = 1, .misread = SIM_MISREAD_ONCE});
    assert_int_equal(get(sim, 0), 1);
    assert_int_equal(get(sim, 0), -1);
    assert_int_equal(get(sim, 0), 1);

    sim_fail(sim, SIM_READ,
             (struct sim_fault){.misread = SIM_MISREAD_CACHED, .offset = BLOCK, .length = BLOCK});
    assert_int_equal(get(sim, 0), 1);
    assert_int_equal(get(sim, 1), -1);
    assert_int_equal(get(sim, 1), -1);
    sim_store(sim)->ops->drop_cache(sim_store(sim));
    assert_int_equal(get(sim, 1), 1);
    assert_int_equal(sim_counts(sim).misreads, 1 + 1);
}

static void *run_barrier(void *sim)
{
    barrier(sim);
    return NULL;
}

static void a_barrier_covers_only_earlier_writes(void **state)
{
    struct sim *sim = *state;
    pthread_t thread;
    put(sim, 0, 1);
    sim_pause(sim, (struct sim_pause){.op = SIM_BARRIER});
    assert_int_equal(pthread_create(&thread, NULL, run_barrier, sim), 0);
    assert_true(sim_await_pause(sim, 60000));
    put(sim, 1, 1);
    sim_resume(sim);
    pthread_join(thread, NULL);
    sim_cut_dropping(sim, 0, SIZE_MAX);
    assert_int_equal(get(sim, 0), 1);
    assert_int_equal(get(sim, 1), 0);
}

static void space_runs_out_and_discard_gives_it_back(void **state)
{
    struct sim *sim = *state;
    const uint64_t far = UINT64_C(1) << 37;
    sim_limit_space(sim, BLOCK);
    assert_int_equal(put(sim, far, 1), 0);
    assert_int_equal(put(sim, far, 2), 0);
    assert_int_equal(put(sim, 0, 1), -ENOSPC);
    assert_int_equal(sim_next_block(sim, 0), far * BLOCK);
    sim_store(sim)->ops->discard(sim_store(sim),
                                 &(struct sb_io){NULL, (size_t)sim_store(sim)->size, 0}, 1);
    assert_int_equal(put(sim, 0, 1), 0);
}

static void a_lost_reply_still_moves_the_counter(void **state)
{
    struct sim *sim = *state;
    const uint8_t uuid[SB_UUID_BYTES] = {0};
    struct sb_counter_request request = {.mode = SB_COUNTER_CREATE, .uuid = uuid};
    struct sb_counter_value empty = {0};
    struct sb_counter_value next = {{1}};
    struct sb_counter_value found;
    struct sb_counter *counter;
    struct sb_counter *second;
    struct sb_error error;
    assert_int_equal(sim_open_counter(&counter, &request, &error), SB_OK);
    assert_int_equal(sim_open_counter(&second, &request, &error), SB_BUSY);
    sim_fail(sim, SIM_BUMP, (struct sim_fault){.effect = SIM_WHOLLY});
    assert_int_equal(counter->ops->write(counter, &empty, &next, &error), SB_UNREACHABLE);
    assert_int_equal(counter->ops->read(counter, &found, &error), SB_OK);
    assert_memory_equal(&found, &next, sizeof(next));
    sb_counter_close(counter);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(cuts_keep_drop_and_tear_only_what_is_pending),
        TEST(a_failed_barrier_leaves_a_lying_cache),
        TEST(a_misread_passes_or_stays_in_the_cache),
        TEST(a_barrier_covers_only_earlier_writes),
        TEST(space_runs_out_and_discard_gives_it_back),
        TEST(a_lost_reply_still_moves_the_counter),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
