/* A key slot or a header counts only once it has been seen to work. */
#include <string.h>

#include "support/fixture.h"
#include "support/host.h"

static const struct sb_passphrase other = {"other", 5};
static unsigned stretches_to_fault; /* 1: the next one has a wrong bit */

__typeof__(sb_stretch) __real_sb_stretch, __wrap_sb_stretch;

enum sb_status __wrap_sb_stretch(uint8_t key[static SB_KEY_BYTES], const void *passphrase,
                                 size_t length, const uint8_t salt[static SB_SALT_BYTES],
                                 const struct sb_cost *cost, struct sb_error *error)
{
    SB_TRY(__real_sb_stretch(key, passphrase, length, salt, cost, error));
    if (stretches_to_fault > 0 && --stretches_to_fault == 0)
        key[0] ^= 1;
    return SB_OK;
}

static int make_volume(void **state)
{
    struct fixture *f = *state = malloc(sizeof(*f));
    fixture_start(f, SB_MIB);
    fixture_close(f);
    return 0;
}

static int free_volume(void **state)
{
    fixture_free(*state);
    free(*state);
    return 0;
}

static enum sb_status replace_key(struct fixture *f)
{
    int slot = 0;
    SB_TRY(sb_keyring_set_slot(f->keyring, &slot, &other, &f->format.cost, &f->error));
    return sb_header_write(sim_store(f->sim), sb_keyring_encode(f->keyring), &f->error);
}

static void a_slot_that_does_not_open_replaces_nothing(void **state)
{
    struct fixture *f = *state;
    const struct sb_key_slot before = f->keyring->header.slots[0];
    for (unsigned faulty = 1; faulty <= 2; faulty++) {
        stretches_to_fault = faulty;
        assert_fails(replace_key(f), SB_IO, &f->error, "did not open");
        assert_memory_equal(f->keyring->header.slots[0].wrapped, before.wrapped, SB_WRAPPED_BYTES);
    }
    assert_succeeds(fixture_try_unlock(f), &f->error);
}

static void garble_headers(void *context, struct sim *sim, const struct sim_event *event)
{
    uint64_t *written = context;
    if (event->op == SIM_WRITE)
        *written = event->ios[0].offset;
    if (event->op == SIM_BARRIER && event->done && *written != UINT64_MAX)
        sim_flip(sim, *written + 500);
}

static void a_store_that_garbles_writes_keeps_the_old_key(void **state)
{
    struct fixture *f = *state;
    uint64_t written = UINT64_MAX;
    sim_watch(f->sim, garble_headers, &written);
    assert_fails(replace_key(f), SB_IO, &f->error, "does not read back");
    sim_watch(f->sim, NULL, NULL);
    assert_succeeds(fixture_try_unlock(f), &f->error);
}

static const struct sim_fault passing[] = {
    {.times = 2},
    {.misread = SIM_MISREAD_ONCE},
    {.misread = SIM_MISREAD_CACHED},
};

static void a_passing_fault_does_not_hide_the_newer_copy(void **state)
{
    struct fixture *f = *state;
    struct sb_header_block stale = f->keyring->block;
    assert_succeeds(replace_key(f), &f->error);
    sim_poke(f->sim, &stale, sizeof(stale), sb_header_offset(0, 1));
    f->format.passphrase = other;
    for (size_t i = 0; i < SB_COUNT_OF(passing); i++) {
        sim_fail(f->sim, SIM_READ, passing[i]);
        assert_succeeds(fixture_try_unlock(f), &f->error);
    }
}

static void a_passing_fault_does_not_stop_a_change(void **state)
{
    struct fixture *f = *state;
    for (size_t i = 0; i < SB_COUNT_OF(passing); i++)
        for (uint64_t after = 0; after < 4; after++) {
            struct sim_fault fault = passing[i];
            fault.after = after;
            sim_fail(f->sim, SIM_READ, fault);
            assert_succeeds(replace_key(f), &f->error);
        }
}

#define volume_test(test) cmocka_unit_test_setup_teardown(test, make_volume, free_volume)

int main(void)
{
    const struct CMUnitTest tests[] = {
        volume_test(a_slot_that_does_not_open_replaces_nothing),
        volume_test(a_store_that_garbles_writes_keeps_the_old_key),
        volume_test(a_passing_fault_does_not_hide_the_newer_copy),
        volume_test(a_passing_fault_does_not_stop_a_change),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
