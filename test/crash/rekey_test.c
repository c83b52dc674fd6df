/* What a rekey leaves of the old keys, and what it does when it cannot go on. */
#include <errno.h>
#include <string.h>

#include "base/bytes.h"
#include "base/util.h"
#include "counter/rpmb_sim.h"
#include "crash/stage.h"
#include "format/delta.h"
#include "support/host.h"
#include "support/image.h"
#include "volume/core/keys.h"

enum {
    NUGGET = SB_NUGGET_FLAKES,
    FAR = 40 * NUGGET, /* in the second group */
};

static const struct sb_passphrase new_passphrase = {"battery staple", 14};

/* The start of every block that a key has sealed: flakes, pages and the table's pages. */
static struct {
    pthread_mutex_t lock;
    bool listening;
    uint64_t *starts;
    size_t count;
} sealed = {.lock = PTHREAD_MUTEX_INITIALIZER};

__typeof__(sb_cipher_seal) __real_sb_cipher_seal, __wrap_sb_cipher_seal;

int __wrap_sb_cipher_seal(struct sb_engine *engine, const struct sb_cipher *cipher,
                          const struct sb_run *run)
{
    int rc = __real_sb_cipher_seal(engine, cipher, run);
    SB_LOCKED(&sealed.lock);
    if (sealed.listening) {
        sealed.starts = must_resize(sealed.starts, sealed.count + run->count, sizeof(uint64_t));
        for (size_t i = 0; i < run->count; i++)
            sealed.starts[sealed.count++] = sb_get_le64(run->out + i * SB_FLAKE_BYTES);
    }
    return rc;
}

static int compare(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(uint64_t));
}

/* Counts the blocks that those keys sealed, and the headers, records and deltas of that master. */
static unsigned count_old_blocks(struct sim *sim, const struct sb_keyring *old)
{
    unsigned count = 0;
    qsort(sealed.starts, sealed.count, sizeof(uint64_t), compare);
    for (uint64_t at = 0; (at = sim_next_block(sim, at)) != UINT64_MAX; at += SB_BLOCK_BYTES) {
        uint8_t bytes[SB_RECORD_MAX_BYTES] = {0};
        struct sb_header_block header;
        struct sb_record record;
        struct sb_delta delta;
        sim_peek(sim, bytes, (size_t)SB_MIN(sizeof(bytes), sim_store(sim)->size - at), at);
        memcpy(&header, bytes, sizeof(header));
        uint64_t start = sb_get_le64(bytes);
        count += bsearch(&start, sealed.starts, sealed.count, sizeof(start), compare) ||
                 (sb_header_recognise(&header) && sb_header_holds(&header, old->master)) ||
                 sb_record_decode(&record, bytes, sizeof(bytes), old->master) == 0 ||
                 sb_delta_decode(&delta, bytes, old->master);
    }
    return count;
}

static void prepare(struct fixture *fixture, uint64_t size, enum sb_strategy strategy)
{
    fixture_free(fixture);
    fixture_init(fixture, size);
    fixture->format.format = 2;
    fixture->format.strategy = strategy;
    if (strategy != SB_FORWARD) {
        fixture->format.regions = 2;
        fixture->format.ciphers[1] = sb_cipher_by_id(SB_AES_256_GCM);
        fixture->format.sizes[1] = strategy == SB_SELECTIVE ? size : 0;
    }
    sealed.count = 0;
    sealed.listening = true;
}

static void start(struct fixture *fixture, uint64_t size, enum sb_strategy strategy)
{
    prepare(fixture, size, strategy);
    fixture_format(fixture);
    fixture_open(fixture);
}

static enum sb_status try_begin(struct fixture *fixture)
{
    struct sb_succession succession;
    SB_TRY(sb_succession_make(&succession, fixture->keyring, &new_passphrase, &fixture->format.cost,
                              &fixture->error));
    return sb_volume_begin_rekey(fixture->volume, &succession, &fixture->error);
}

/* The changeover's own commits would be heard too, so all that is pending is committed first. */
static struct sb_keyring begin(struct fixture *fixture)
{
    fixture_close(fixture);
    fixture_open(fixture);
    struct sb_keyring old = *fixture->keyring;
    sealed.listening = false;
    assert_int_equal(try_begin(fixture), SB_OK);
    fixture->format.passphrase = new_passphrase;
    fixture_unlock(fixture);
    return old;
}

static enum sb_status try_finish(struct fixture *fixture)
{
    return sb_volume_finish_rekey(fixture->volume, NULL, &fixture->error);
}

static void finish(struct fixture *fixture)
{
    if (try_finish(fixture) != SB_OK)
        fail_msg("%s", fixture->error.message);
    assert_false(fixture_info(fixture).summary.rekeying);
}

static void reopen_after_cut(struct fixture *fixture)
{
    fixture_kill(fixture);
    sim_cut_dropping(fixture->sim, 0, SIZE_MAX / 2);
    fixture_open(fixture);
}

/* Old ciphertext in homes, spares, twins, the log, the table, and where the tree knows of none. */
static void litter(struct fixture *fixture)
{
    fixture_write(fixture, 0, (size_t)3 * NUGGET, 1);
    fixture_flush(fixture);
    fixture_write(fixture, NUGGET, NUGGET, 2);
    stage_stall(fixture, 4);
    for (uint64_t flake = 0; flake < 20; flake += 2) {
        fixture_write(fixture, flake, 1, 3);
        fixture_flush(fixture);
    }
    assert_int_equal(sb_volume_zero(fixture->volume, 0, SB_MIB, 2 * SB_MIB), 0);
    fixture_flush(fixture);
    fixture_write(fixture, FAR, 8, 4);
    fixture_kill(fixture);
    fixture_open(fixture);
}

static void expect_litter(struct fixture *fixture)
{
    for (uint64_t flake = 0; flake < 20; flake++)
        fixture_expect(fixture, flake, 1, flake % 2 ? 1 : 3);
    fixture_expect(fixture, 20, NUGGET - 20, 1);
    fixture_expect(fixture, NUGGET, NUGGET, 2);
    fixture_expect(fixture, UINT64_C(2) * NUGGET, NUGGET, 0);
    fixture_expect(fixture, UINT64_C(4) * NUGGET, 32, 2);
    fixture_expect(fixture, FAR, 8, 0);
    fixture_expect_clean(fixture);
}

static void nothing_of_the_old_keys_is_left(void **state)
{
    struct fixture *fixture = *state;
    for (unsigned kind = 0; kind < 6; kind++) {
        prepare(fixture, kind < 3 ? 48 * SB_MIB + 8 * SB_KIB : 100 * SB_GIB,
                (enum sb_strategy)(kind % 3));
        fixture->format.wide = kind == 1 || kind == 3;
        fixture->options.discard = kind % 2;
        fixture_format(fixture);
        fixture_open(fixture);
        litter(fixture);
        struct sb_keyring old = begin(fixture);
        assert_true(count_old_blocks(fixture->sim, &old) > 2 * NUGGET);
        finish(fixture);

        reopen_after_cut(fixture);
        assert_int_equal(count_old_blocks(fixture->sim, &old), 0);
        assert_true(sim_allocated_bytes(fixture->sim) < 40 * SB_MIB);
        expect_litter(fixture);
    }
}

/* Growing adds spares among the homes, so the last of a group's nuggets have theirs in a later one.
 */
static void nothing_is_left_in_a_volume_that_grew(void **state)
{
    struct fixture *fixture = *state;
    start(fixture, 8 * SB_MIB, SB_FORWARD);
    assert_int_equal(sb_volume_grow(fixture->volume, 4 * SB_GIB, &fixture->error), SB_OK);
    fixture_close(fixture);
    fixture_unlock(fixture);
    fixture_open(fixture);
    fixture_write(fixture, 0, 1, 1);
    fixture_flush(fixture);
    fixture_write(fixture, UINT64_C(1000) * NUGGET, 8, 2);
    fixture_kill(fixture);
    fixture_open(fixture);
    struct sb_keyring old = begin(fixture);
    finish(fixture);
    assert_int_equal(count_old_blocks(fixture->sim, &old), 0);
    fixture_expect(fixture, 0, 1, 1);
    fixture_expect_clean(fixture);
}

static bool count_down(void *context, uint64_t done, uint64_t total)
{
    assert_true(done <= total);
    return --*(unsigned *)context > 0;
}

static void take_steps(struct fixture *fixture, unsigned steps)
{
    sb_volume_finish_rekey(fixture->volume, &(struct sb_progress){count_down, &steps},
                           &fixture->error);
}

/* An adoption would make a spare that is still to be scrubbed the home of a nugget that is done. */
static void nothing_is_left_behind_a_stream(void **state)
{
    struct fixture *fixture = *state;
    start(fixture, 12 * SB_MIB, SB_FORWARD);
    fixture_write(fixture, 0, (size_t)12 * NUGGET, 1);
    fixture_flush(fixture);
    fixture_write(fixture, 0, (size_t)12 * NUGGET, 2);
    assert_int_equal(sb_volume_zero(fixture->volume, 0, 12 * SB_MIB, 0), 0);
    struct sb_keyring old = begin(fixture);
    while (fixture->volume->record.rekey.stage != SB_REKEY_SCRUBBING)
        take_steps(fixture, 1);
    take_steps(fixture, 20);
    for (uint64_t first = 0; first < UINT64_C(9) * NUGGET; first += NUGGET) {
        fixture_write(fixture, first, 32, 3);
        fixture_flush(fixture);
        fixture_write(fixture, first, 32, 4);
        assert_int_equal(
            sb_volume_set_cipher(fixture->volume, fixture->format.ciphers[0], &fixture->error),
            SB_OK);
    }
    finish(fixture);
    assert_int_equal(count_old_blocks(fixture->sim, &old), 0);
}

static void nothing_is_left_to_a_discard(void **state)
{
    struct fixture *fixture = *state;
    start(fixture, 12 * SB_MIB, SB_FORWARD);
    fixture->options.discard = true;
    fixture_write(fixture, 0, 8, 1);
    struct sb_keyring old = begin(fixture);
    while (fixture->volume->record.rekey.stage != SB_REKEY_SCRUBBING)
        take_steps(fixture, 1);
    sim_fail(fixture->sim, SIM_DISCARD, (struct sim_fault){.times = SIM_FOREVER});
    assert_int_equal(sb_volume_zero(fixture->volume, 0, SB_MIB, 0), 0);
    finish(fixture);
    assert_int_equal(count_old_blocks(fixture->sim, &old), 0);
}

static void a_block_that_cannot_be_zeroed_is_reported(void **state)
{
    struct fixture *fixture = *state;
    start(fixture, 12 * SB_MIB, SB_FORWARD);
    fixture_write(fixture, 0, 8, 1);
    uint64_t place = fixture_locate(fixture, 3);
    struct sb_keyring old = begin(fixture);
    sim_fail_range(fixture->sim, SIM_WRITE, place, SB_FLAKE_BYTES);
    assert_fails(try_finish(fixture), SB_IO, &fixture->error, "could not be overwritten");
    assert_false(fixture_info(fixture).summary.rekeying);
    assert_int_equal(count_old_blocks(fixture->sim, &old), 1);
}

static void keep_clone(void *context, struct sim *sim, const struct sim_event *event)
{
    struct sim **clones = context;
    while (*clones)
        clones++;
    if (event->op == SIM_BARRIER && !event->done)
        *clones = sim_clone(sim);
}

/* The record that ends the rekey must not be able to outlast the zeros. */
static void no_cut_ends_a_rekey_early(void **state)
{
    struct fixture *fixture = *state;
    struct sim *clones[100] = {0};
    start(fixture, 48 * SB_MIB, SB_FORWARD);
    litter(fixture);
    struct sb_keyring old = begin(fixture);
    sim_watch(fixture->sim, keep_clone, (void *)clones);
    finish(fixture);
    sim_watch(fixture->sim, NULL, NULL);

    for (struct sim **clone = clones; *clone; clone++) {
        size_t pending = sim_pending_blocks(*clone);
        struct fixture after;
        stage_open_cut(&after, fixture, *clone, 0, pending - SB_MIN(pending, 8));
        finish(&after);
        assert_int_equal(count_old_blocks(after.sim, &old), 0);
        expect_litter(&after);
        fixture_free(&after);
        sim_free(*clone);
    }
}

static void a_page_with_nothing_below_it_gets_the_new_key(void **state)
{
    struct fixture *fixture = *state;
    start(fixture, 8 * SB_MIB, SB_FORWARD);
    assert_int_equal(sb_volume_grow(fixture->volume, 2 * SB_GIB, &fixture->error), SB_OK);
    fixture_close(fixture);
    fixture_unlock(fixture);
    fixture_open(fixture);
    begin(fixture);
    finish(fixture);
    reopen_after_cut(fixture);
    fixture_write(fixture, 0, 1, 1);
    fixture_expect_clean(fixture);
}

static void an_unreadable_flake_keeps_its_key(void **state)
{
    struct fixture *fixture = *state;
    start(fixture, 32 * SB_MIB, SB_FORWARD);
    fixture_write(fixture, 0, (size_t)2 * NUGGET, 1);
    uint64_t place = fixture_locate(fixture, 5);
    struct sb_keyring old = begin(fixture);
    sim_fail_range(fixture->sim, SIM_READ, place, SB_FLAKE_BYTES);
    assert_int_equal(try_finish(fixture), SB_IO);
    assert_int_equal(try_begin(fixture), SB_BUSY);

    fixture_close(fixture);
    sim_heal(fixture->sim);
    fixture_open(fixture);
    fixture_expect(fixture, 0, (size_t)2 * NUGGET, 1);
    finish(fixture);
    fixture_expect(fixture, 0, (size_t)2 * NUGGET, 1);
    assert_int_equal(count_old_blocks(fixture->sim, &old), 0);
}

static void damage_waits_for_a_repair(void **state)
{
    struct fixture *fixture = *state;
    start(fixture, 32 * SB_MIB, SB_FORWARD);
    fixture_write(fixture, 0, (size_t)2 * NUGGET, 1);
    sim_flip(fixture->sim, fixture_locate(fixture, 5) + 100);
    struct sb_keyring old = begin(fixture);
    fixture_close(fixture);
    struct sb_layout layout = sb_layout_of(SB_NARROW_ENTRY, SB_MIN_SPARES);
    for (unsigned twin = 0; twin < 2; twin++)
        sim_flip(fixture->sim, sb_page_offset(&layout, 0, 3, twin, 0) + 100);
    fixture_open(fixture);
    assert_int_equal(try_finish(fixture), SB_INTEGRITY);
    assert_non_null(strstr(fixture->error.message, "repair"));

    fixture_repair(fixture, false);
    finish(fixture);
    assert_int_equal(count_old_blocks(fixture->sim, &old), 0);
    fixture_expect(fixture, 6, NUGGET, 1);
    assert_int_equal(fixture_try_read(fixture, 5, &(uint64_t){0}), -EBADMSG);
}

static void a_panic_destroys_both_generations(void **state)
{
    struct fixture *fixture = *state;
    start(fixture, 48 * SB_MIB, SB_MIRRORED);
    litter(fixture);
    struct sb_keyring old = begin(fixture);
    uint8_t wrapped[SB_WRAPPED_BYTES];
    memcpy(wrapped, fixture->volume->record.rekey.old_region_keys[0], sizeof(wrapped));
    assert_false(sb_is_zero(wrapped, sizeof(wrapped)));
    assert_int_equal(sb_volume_panic(fixture->volume, &fixture->error), SB_OK);

    const struct sb_secrets *secrets = fixture->volume->secrets;
    assert_true(sb_is_zero(secrets->region_keys[0], sizeof(secrets->region_keys[0])));
    for (unsigned copy = 0; copy < SB_RECORD_PLACES * SB_RECORD_COPIES; copy++) {
        uint8_t bytes[SB_RECORD_MAX_BYTES];
        sim_peek(fixture->sim, bytes, sizeof(bytes),
                 sb_record_offset(old.header.end, copy / 2, copy % 2));
        assert_null(memmem(bytes, sizeof(bytes), wrapped, sizeof(wrapped)));
    }
    reopen_after_cut(fixture);
    finish(fixture);
    expect_litter(fixture);
    assert_int_equal(count_old_blocks(fixture->sim, &old), 0);
}

static bool opens_with(const struct fixture *from, struct sim *sim, struct sb_passphrase passphrase,
                       sim_hook *hook, void *context)
{
    struct fixture fixture;
    fixture_fork(&fixture, from, sim_clone(sim));
    fixture.format.passphrase = passphrase;
    bool unlocks = fixture_try_unlock(&fixture) == SB_OK;
    if (unlocks) {
        sim_watch(fixture.sim, hook, context);
        fixture_open(&fixture);
        sim_watch(fixture.sim, NULL, NULL);
        fixture_expect(&fixture, 0, 4, 1);
    }
    fixture_free(&fixture);
    return unlocks;
}

static void set_counter_with(const struct fixture *from, struct sim *sim,
                             struct sb_passphrase passphrase, struct sb_passphrase other)
{
    struct fixture fixture;
    fixture_fork(&fixture, from, sim_clone(sim));
    fixture.format.passphrase = passphrase;
    fixture_unlock(&fixture);
    assert_int_equal(sb_volume_set_counter(sim_store(fixture.sim), fixture.keyring,
                                           &fixture.options,
                                           &(struct sb_binding){.spec = "file:/sim/other"}, false,
                                           NULL, &fixture.error),
                     SB_OK);
    assert_true(opens_with(from, fixture.sim, passphrase, NULL, NULL));
    assert_false(opens_with(from, fixture.sim, other, NULL, NULL));
    fixture_free(&fixture);
}

/* Whatever passphrase unlocks must open, also after an open with the other one was cut short. */
static void a_cut_between_the_headers_leaves_either_key_whole(void **state)
{
    struct fixture *fixture = *state;
    struct sim *clones[100] = {0};
    start(fixture, 32 * SB_MIB, SB_FORWARD);
    fixture_write(fixture, 0, 4, 1);
    fixture_flush(fixture);
    const struct sb_passphrase keys[] = {fixture->format.passphrase, new_passphrase};
    sim_watch(fixture->sim, keep_clone, (void *)clones);
    assert_int_equal(try_begin(fixture), SB_OK);
    sim_watch(fixture->sim, NULL, NULL);

    unsigned mixed = 0;
    for (struct sim **clone = clones; *clone; sim_free(*clone++)) {
        struct sim *later[100] = {0};
        unsigned working = 0;
        for (unsigned key = 0; key < 2; key++)
            working += opens_with(fixture, *clone, keys[key], keep_clone, (void *)later);
        assert_true(working > 0);
        mixed += working == 2;
        for (unsigned key = 0; key < 2 && working == 2; key++)
            set_counter_with(fixture, *clone, keys[key], keys[!key]);
        for (struct sim **sim = later; *sim; sim_free(*sim++))
            assert_true(opens_with(fixture, *sim, keys[0], NULL, NULL) +
                        opens_with(fixture, *sim, keys[1], NULL, NULL));
    }
    assert_true(mixed > 0);
}

static void a_header_that_cannot_be_written_changes_nothing(void **state)
{
    struct fixture *fixture = *state;
    for (unsigned copy = 0; copy < SB_HEADER_COPIES; copy++) {
        start(fixture, 32 * SB_MIB, SB_FORWARD);
        fixture_write(fixture, 0, 4, 1);
        sim_fail(fixture->sim, SIM_WRITE,
                 (struct sim_fault){.effect = SIM_WHOLLY,
                                    .offset = sb_header_offset(fixture->keyring->header.end, copy),
                                    .length = SB_HEADER_BYTES});
        assert_int_equal(try_begin(fixture), SB_IO);
        fixture_write(fixture, 4, 1, 1);
        fixture_flush(fixture);
        assert_false(opens_with(fixture, fixture->sim, new_passphrase, NULL, NULL));
        assert_true(opens_with(fixture, fixture->sim, fixture->format.passphrase, NULL, NULL));
    }
}

static void what_is_from_before_is_refused_with_the_reason(void **state)
{
    struct fixture *fixture = *state;
    start(fixture, 32 * SB_MIB, SB_FORWARD);
    fixture_close(fixture);
    struct fixture before;
    fixture_fork(&before, fixture, sim_clone(fixture->sim));
    fixture_open(fixture);
    begin(fixture);
    fixture_close(fixture);

    sim_restore_counters(before.sim, fixture->sim);
    assert_int_equal(fixture_try_open(&before), SB_ROLLBACK);
    sim_restore_store(before.sim, fixture->sim);
    assert_int_equal(fixture_try_open(&before), SB_DENIED);
    assert_non_null(strstr(before.error.message, "rekeyed"));
    assert_int_equal(
        sb_volume_restore_header(sim_store(fixture->sim), before.keyring, &before.error),
        SB_DENIED);
    assert_non_null(strstr(before.error.message, "rekeyed"));
    fixture_free(&before);
}

static void only_a_present_key_can_begin(void **state)
{
    struct fixture *fixture = *state;
    start(fixture, 32 * SB_MIB, SB_FORWARD);
    fixture->keyring->master[0] ^= 1;
    assert_int_equal(try_begin(fixture), SB_DENIED);
    fixture->keyring->master[0] ^= 1;
    fixture->keyring->header.sequence--;
    assert_int_equal(try_begin(fixture), SB_BUSY);
    assert_false(fixture_info(fixture).summary.rekeying);
}

static void an_rpmb_follows(void **state)
{
    static const uint8_t device_key[SB_COUNTER_KEY_BYTES] = "the key that the RPMB was given";
    struct fixture *fixture = *state;
    assert_int_equal(host_run("touch node"), 0);
    rpmb_sim_reset(device_key, 0);
    prepare(fixture, 48 * SB_MIB, SB_FORWARD);
    fixture->format.counter = (struct sb_binding){
        .spec = host_text("rpmb:%s/node", host_directory()), .device_key = device_key};
    fixture->format.open_counter = fixture->options.open_counter = NULL;
    fixture_format(fixture);
    fixture_open(fixture);
    fixture_write(fixture, 0, NUGGET, 1);
    begin(fixture);
    struct sim *halfway = sim_clone(fixture->sim);
    finish(fixture);
    fixture_close(fixture);
    fixture_open(fixture);
    fixture_expect(fixture, 0, NUGGET, 1);
    fixture_close(fixture);

    sim_restore_store(fixture->sim, halfway);
    sim_free(halfway);
    assert_int_equal(fixture_try_open(fixture), SB_ROLLBACK);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        STAGED(nothing_of_the_old_keys_is_left),
        STAGED(nothing_is_left_behind_a_stream),
        STAGED(nothing_is_left_in_a_volume_that_grew),
        STAGED(nothing_is_left_to_a_discard),
        STAGED(a_block_that_cannot_be_zeroed_is_reported),
        STAGED(no_cut_ends_a_rekey_early),
        STAGED(a_page_with_nothing_below_it_gets_the_new_key),
        STAGED(an_unreadable_flake_keeps_its_key),
        STAGED(damage_waits_for_a_repair),
        STAGED(a_panic_destroys_both_generations),
        STAGED(a_cut_between_the_headers_leaves_either_key_whole),
        STAGED(a_header_that_cannot_be_written_changes_nothing),
        STAGED(what_is_from_before_is_refused_with_the_reason),
        STAGED(only_a_present_key_can_begin),
        STAGED(an_rpmb_follows),
    };
    stage_select(argc, argv);
    return cmocka_run_group_tests(tests, host_enter, host_leave);
}
