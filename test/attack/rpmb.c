/* A volume on the real RPMB counter, whose device and bus misbehave. */
#include <errno.h>
#include <semaphore.h>

#include "attack/victim.h"
#include "base/util.h"
#include "counter/rpmb_sim.h"

enum {
    QUEUED_WRITES = 32,
};

static const uint8_t device_key[SB_COUNTER_KEY_BYTES] = "the key that the RPMB was given";

static enum sb_status try_set(const char *spec, const uint8_t *key)
{
    struct sb_volume_info after;
    return sb_volume_set_counter(sim_store(victim.sim), victim.keyring, &victim.options,
                                 &(struct sb_binding){.spec = spec, .device_key = key}, false,
                                 &after, &victim.error);
}

static const char *rpmb_spec(void)
{
    return host_text("rpmb:%s/node", host_directory());
}

/* So that a bump which must fail does so at once. */
static enum sb_status open_impatient(struct sb_counter **counter,
                                     const struct sb_counter_request *request,
                                     struct sb_error *error)
{
    SB_TRY(sb_counter_open(counter, request, error));
    (*counter)->patience_ms = 0;
    return SB_OK;
}

static int set_up(void **state)
{
    int rc = victim_enter(state) || host_run("touch node");
    rpmb_sim_reset(device_key, 0);
    fixture_free(&victim);
    fixture_init(&victim, VICTIM_BYTES);
    victim.format.counter = (struct sb_binding){.spec = rpmb_spec(), .device_key = device_key};
    victim.format.open_counter = victim.options.open_counter = open_impatient;
    fixture_format(&victim);
    rewrite(OLD);
    return rc;
}

static bool acknowledged(uint64_t stamp)
{
    return fixture_try_write(&victim, 0, 1, stamp) == 0 && sb_volume_flush(victim.volume) == 0;
}

/* Opens, writes until something fails, and closes. Returns the last stamp that was acknowledged. */
static uint64_t run_under_fault(uint64_t stamp)
{
    enum sb_status status = fixture_try_open(&victim);
    if (status != SB_OK) {
        assert_int_equal(status, SB_UNREACHABLE);
        return stamp;
    }

    uint8_t before[RPMB_SIM_BLOCK_BYTES];
    uint8_t after[RPMB_SIM_BLOCK_BYTES];
    for (int i = 0; i < 3; i++, stamp++) {
        rpmb_sim_peek(0, before);
        if (!acknowledged(stamp + 1)) {
            assert_int_equal(fixture_try_write(&victim, 1, 1, NEW), -EROFS);
            fixture_expect(&victim, 1, 1, OLD);
            break;
        }
        rpmb_sim_peek(0, after);
        assert_memory_not_equal(before, after, sizeof(after));
    }
    fixture_try_close(&victim);
    return stamp;
}

/* A write that the bus still holds may land during this open, and spoil it once. */
static uint64_t stamp_after_recovery(void)
{
    enum sb_status status = fixture_try_open(&victim);
    if (status != SB_OK) {
        assert_int_equal(status, SB_UNREACHABLE);
        fixture_open(&victim);
    }
    uint64_t stamp;
    assert_int_equal(fixture_try_read(&victim, 0, &stamp), 0);
    fixture_close(&victim);
    return stamp;
}

static void no_fault_loses_an_acknowledged_write_or_raises_an_alarm(void **state)
{
    (void)state;
    uint64_t stamp = OLD;
    for (enum rpmb_fault fault = RPMB_NO_FAULT + 1; fault < RPMB_FAULTS; fault++) {
        for (unsigned step = 0; step < 2 * 12; step++) {
            bool lasting = step % 2;
            rpmb_sim_fail(fault, step / 2, lasting ? UINT_MAX : 1);
            uint64_t promised = run_under_fault(stamp);
            assert_true(rpmb_sim_faults_struck() > 0);
            assert_true(lasting || promised == stamp + 3);

            rpmb_sim_fail(RPMB_NO_FAULT, 0, 0);
            stamp = stamp_after_recovery();
            assert_in_range(stamp, promised, promised + 1);
        }
    }
}

static void an_old_copy_is_refused_despite_a_replayed_response(void **state)
{
    (void)state;
    struct sim *old = snapshot();
    rewrite(NEW);
    sim_restore_store(victim.sim, old);
    rpmb_sim_fail(RPMB_REPLAY, 1, UINT_MAX);
    expect_refusal(SB_UNREACHABLE, "does not answer");
    rpmb_sim_fail(RPMB_NO_FAULT, 0, 0);
    expect_refusal(SB_ROLLBACK, "rollback");
    victim.options.counter = rpmb_spec();
    expect_refusal(SB_ROLLBACK, "rollback");
}

static void spend_the_device(void)
{
    fixture_open(&victim);
    rpmb_sim_set_write_counter(UINT32_MAX - 1);
    fixture_write(&victim, 0, FLAKES, NEW);
    fixture_flush(&victim);
    assert_int_equal(fixture_info(&victim).counter_writes_left, 0);
    assert_true(logged("writes left") > 0);

    fixture_write(&victim, FLAKES, 1, NEWER);
    assert_int_not_equal(sb_volume_flush(victim.volume), 0);
    assert_true(fixture_info(&victim).read_only);
    fixture_expect(&victim, 0, FLAKES, NEW);
    fixture_try_close(&victim);
}

static void a_spent_device_leaves_the_data_readable_and_movable(void **state)
{
    (void)state;
    spend_the_device();
    assert_fails(fixture_try_open(&victim), SB_UNREACHABLE, &victim.error, sb_term(READ_ONLY));
    victim.options.read_only = true;
    expect_opens_with(NEW);
    victim.options.read_only = false;

    assert_succeeds(try_set("file:counter", NULL), &victim.error);
    rewrite(NEWER);
}

static void a_spent_device_still_shows_a_rollback(void **state)
{
    (void)state;
    struct sim *old = snapshot();
    spend_the_device();
    sim_restore_store(victim.sim, old);
    victim.options.read_only = true;
    expect_refusal(SB_ROLLBACK, "rollback");
    victim.options.read_only = false;
    assert_int_equal(try_set("file:counter", NULL), SB_ROLLBACK);
}

static void set_finds_its_own_slot_and_can_move_to_another(void **state)
{
    (void)state;
    assert_succeeds(try_set(rpmb_spec(), NULL), &victim.error);
    struct sim *before = snapshot();
    assert_succeeds(try_set(host_text("%s,slot=7", rpmb_spec()), NULL), &victim.error);
    expect_opens_with(OLD);
    sim_restore_store(victim.sim, before);
    expect_refusal(SB_ROLLBACK, "retired");
}

static void erase_frees_the_slot(void **state)
{
    (void)state;
    bool freed;
    assert_succeeds(sb_volume_erase(sim_store(victim.sim), victim.keyring, &victim.options, &freed,
                                    &victim.error),
                    &victim.error);
    uint8_t block[RPMB_SIM_BLOCK_BYTES];
    rpmb_sim_peek(0, block);
    assert_true(freed && sb_is_zero(block, sizeof(block)));
}

static void a_format_frees_the_slot_of_the_volume_that_it_replaces(void **state)
{
    (void)state;
    assert_succeeds(sb_volume_format(sim_store(victim.sim), &victim.format, NULL, &victim.error),
                    &victim.error);
    uint8_t block[RPMB_SIM_BLOCK_BYTES];
    rpmb_sim_peek(0, block);
    assert_true(sb_is_zero(block, sizeof(block)));
}

/* A format that is killed after its first bump leaves all but the magic of the headers. */
static void a_killed_format_can_ask_for_its_slot_again(void **state)
{
    (void)state;
    struct sb_store *store = sim_store(victim.sim);
    struct sb_header_block block = victim.keyring->block;
    memset(block.bytes, 0, 8);
    for (unsigned copy = 0; copy < SB_HEADER_COPIES; copy++)
        assert_int_equal(sb_store_write(store, &block, sizeof(block), sb_header_offset(0, copy)),
                         0);
    victim.format.counter.spec = host_text("%s,slot=0", rpmb_spec());
    assert_succeeds(sb_volume_format(store, &victim.format, NULL, &victim.error), &victim.error);
}

static sem_t answers;

struct queued {
    struct sb_flush flush;
    int result;
    uint32_t write_counter; /* when it was answered */
};

static void answer(struct sb_flush *flush, int result)
{
    struct queued *queued = SB_CONTAINER_OF(flush, struct queued, flush);
    queued->result = result;
    queued->write_counter = rpmb_sim_write_counter();
    sem_post(&answers);
}

/* The first commit is held until all are queued, so the count does not depend on the scheduler. */
static void queued_writes_share_a_bump(void **state)
{
    (void)state;
    victim.options.no_threads = false;
    fixture_open(&victim);
    assert_true(sb_volume_flushes_every_write(victim.volume));
    rpmb_sim_set_write_ms(25);
    uint32_t before = rpmb_sim_write_counter();

    struct queued queue[QUEUED_WRITES];
    sem_init(&answers, 0, 0);
    sim_pause(victim.sim, (struct sim_pause){.op = SIM_BARRIER});
    for (size_t i = 0; i < QUEUED_WRITES; i++) {
        queue[i] = (struct queued){.flush.done = answer};
        fixture_write(&victim, 100 * (i + 1), 1, NEW);
        sb_volume_flush_async(victim.volume, &queue[i].flush);
        assert_true(i > 0 || sim_await_pause(victim.sim, 60000));
    }
    sim_resume(victim.sim);
    for (size_t i = 0; i < QUEUED_WRITES; i++)
        sem_wait(&answers);

    assert_int_equal(rpmb_sim_write_counter() - before, 2);
    for (size_t i = 0; i < QUEUED_WRITES; i++) {
        assert_int_equal(queue[i].result, 0);
        assert_true(queue[i].write_counter - before >= (i == 0 ? 1 : 2));
    }
}

int main(void)
{
#define TEST(test) cmocka_unit_test_setup_teardown(test, set_up, victim_leave)
    const struct CMUnitTest tests[] = {
        TEST(no_fault_loses_an_acknowledged_write_or_raises_an_alarm),
        TEST(an_old_copy_is_refused_despite_a_replayed_response),
        TEST(a_spent_device_leaves_the_data_readable_and_movable),
        TEST(a_spent_device_still_shows_a_rollback),
        TEST(set_finds_its_own_slot_and_can_move_to_another),
        TEST(erase_frees_the_slot),
        TEST(a_format_frees_the_slot_of_the_volume_that_it_replaces),
        TEST(a_killed_format_can_ask_for_its_slot_again),
        TEST(queued_writes_share_a_bump),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
