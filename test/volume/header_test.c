/* The two headers: damage, forgery, newer formats and removed keys. */
#include <string.h>

#include "support/fixture.h"
#include "support/host.h"

enum {
    AT_FORMAT = 8,
    AT_SEQUENCE = 32,
    AT_REQUIRED = 64,
    AT_UNUSED = 200,
    AT_FIRST_SLOT = 448,
    AT_CHECKSUM = 4064,
};

static int make_volume(void **state)
{
    struct fixture *f = *state = malloc(sizeof(*f));
    fixture_start(f, 4 * SB_MIB);
    fixture_close(f);
    return 0;
}

static int free_volume(void **state)
{
    fixture_free(*state);
    free(*state);
    return 0;
}

static struct sb_header_block header_copy(struct fixture *f, unsigned copy)
{
    struct sb_header_block block;
    sim_peek(f->sim, &block, sizeof(block), sb_header_offset(0, copy));
    return block;
}

/* Changes a copy as someone without the key can: the checksum stays right. */
static void forge(struct fixture *f, unsigned copy, size_t at, const char *bytes)
{
    struct sb_header_block block = header_copy(f, copy);
    memcpy(block.bytes + at, bytes, strlen(bytes));
    sb_hash(block.bytes + AT_CHECKSUM, block.bytes, AT_CHECKSUM);
    sim_poke(f->sim, &block, sizeof(block), sb_header_offset(0, copy));
}

static void expect_healed_by_an_open(struct fixture *f)
{
    fixture_unlock(f);
    fixture_open(f);
    struct sb_header_block copies[] = {header_copy(f, 0), header_copy(f, 1)};
    assert_memory_equal(&copies[0], &f->keyring->block, SB_HEADER_BYTES);
    assert_memory_equal(&copies[1], &f->keyring->block, SB_HEADER_BYTES);
    fixture_close(f);
}

static void one_damaged_copy_is_restored(void **state)
{
    for (unsigned copy = 0; copy < SB_HEADER_COPIES; copy++) {
        sim_flip(((struct fixture *)*state)->sim, sb_header_offset(0, copy) + AT_FIRST_SLOT + 40);
        expect_healed_by_an_open(*state);
    }
}

static void damage_is_not_a_wrong_passphrase(void **state)
{
    struct fixture *f = *state;
    for (unsigned copy = 0; copy < SB_HEADER_COPIES; copy++)
        sim_flip(f->sim, sb_header_offset(0, copy) + AT_FIRST_SLOT + 40);
    assert_fails(fixture_try_unlock(f), SB_INTEGRITY, &f->error, "damaged");
}

static void a_forged_newer_copy_does_not_hide_the_true_one(void **state)
{
    forge(*state, 1, AT_SEQUENCE, "\x09");
    forge(*state, 1, AT_FIRST_SLOT + 40, "forged");
    expect_healed_by_an_open(*state);
}

static void two_forged_copies_are_an_integrity_failure(void **state)
{
    struct fixture *f = *state;
    forge(f, 0, AT_UNUSED, "x");
    forge(f, 1, AT_UNUSED, "x");
    assert_fails(fixture_try_unlock(f), SB_INTEGRITY, &f->error, "tampered");
}

static void an_unknown_feature_is_refused_by_name(void **state)
{
    struct fixture *f = *state;
    forge(f, 1, AT_REQUIRED + 16, "sixteen-letters!");
    assert_fails(fixture_try_unlock(f), SB_IO, &f->error, "\"sixteen-letters!\"");
    forge(f, 0, AT_FORMAT, "\x03");
    assert_fails(fixture_try_unlock(f), SB_IO, &f->error, "format 3, which is too new");
}

static void a_stale_copy_does_not_bring_back_a_removed_key(void **state)
{
    struct fixture *f = *state;
    struct sb_header_block stale = header_copy(f, 0);
    const struct sb_passphrase other = {"other", 5};
    int slot = SB_ANY_SLOT;
    assert_succeeds(sb_keyring_set_slot(f->keyring, &slot, &other, &f->format.cost, &f->error),
                    &f->error);
    sb_keyring_clear_slot(f->keyring, 0);
    assert_succeeds(sb_header_write(sim_store(f->sim), sb_keyring_encode(f->keyring), &f->error),
                    &f->error);
    sim_poke(f->sim, &stale, sizeof(stale), sb_header_offset(0, 0));

    assert_fails(fixture_try_unlock(f), SB_DENIED, &f->error, "wrong passphrase");
    f->format.passphrase = other;
    expect_healed_by_an_open(f);
}

static void an_open_volume_takes_only_its_own_next_header(void **state)
{
    struct fixture *f = *state;
    struct fixture stranger;
    fixture_start(&stranger, SB_MIB);
    fixture_open(f);
    assert_fails(sb_volume_set_header(f->volume, sb_keyring_encode(stranger.keyring), &f->error),
                 SB_USAGE, &f->error, "another volume");
    fixture_free(&stranger);

    const struct sb_header_block *next = sb_keyring_encode(f->keyring);
    assert_succeeds(sb_volume_set_header(f->volume, next, &f->error), &f->error);
    assert_fails(sb_volume_set_header(f->volume, next, &f->error), SB_BUSY, &f->error, "again");
    sb_volume_check_copies(f->volume, &(unsigned){0});
    assert_false(fixture_info(f).read_only);
}

#define volume_test(test) cmocka_unit_test_setup_teardown(test, make_volume, free_volume)

int main(void)
{
    const struct CMUnitTest tests[] = {
        volume_test(one_damaged_copy_is_restored),
        volume_test(damage_is_not_a_wrong_passphrase),
        volume_test(a_forged_newer_copy_does_not_hide_the_true_one),
        volume_test(two_forged_copies_are_an_integrity_failure),
        volume_test(an_unknown_feature_is_refused_by_name),
        volume_test(a_stale_copy_does_not_bring_back_a_removed_key),
        volume_test(an_open_volume_takes_only_its_own_next_header),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
