/* No 4 MiB of the store is vital: each stretch is destroyed in turn, and costs only its own. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "crash/stage.h"
#include "volume/commit/commit.h"
#include "volume/space/span.h"

#define STRETCH (4 * SB_MIB)
#define USED_BYTES (40 * SB_MIB) /* two groups */

enum {
    STRIDE = 100, /* flakes between those that are written: one or two in each leaf */
    FLAKES = USED_BYTES / SB_FLAKE_BYTES / STRIDE,
    MIRRORS = 2,
};

struct place {
    uint64_t data, twins[2];
};

struct sweep {
    struct fixture fixture;
    bool crashed;
    uint64_t stamps[FLAKES];
    struct place places[FLAKES][MIRRORS];
};

static uint64_t start; /* of the stretch */

/* As on a disk, a block that cannot be read comes back when it is written. */
static bool unreadable[STRETCH / SB_BLOCK_BYTES];
static struct sb_store_ops sound_ops, ailing_ops;

static bool *flag_of(uint64_t offset)
{
    return offset - start < STRETCH ? &unreadable[(offset - start) / SB_BLOCK_BYTES] : NULL;
}

static int ailing_read(struct sb_store *store, const struct sb_io *ios, size_t count)
{
    for (const struct sb_io *io = ios; io < ios + count; io++)
        for (uint64_t at = io->offset; at < io->offset + io->length; at += SB_BLOCK_BYTES)
            if (flag_of(at) && *flag_of(at))
                return -EIO;
    return sound_ops.read(store, ios, count);
}

static int ailing_write(struct sb_store *store, const struct sb_io *ios, size_t count)
{
    for (const struct sb_io *io = ios; io < ios + count; io++)
        for (uint64_t at = io->offset; at < io->offset + io->length; at += SB_BLOCK_BYTES)
            if (flag_of(at))
                *flag_of(at) = false;
    return sound_ops.write(store, ios, count);
}

static void destroy(struct sim *sim, bool make_unreadable)
{
    static const uint8_t zeros[SB_BLOCK_BYTES];
    for (uint64_t at = start; (at = sim_next_block(sim, at)) < start + STRETCH; at += sizeof(zeros))
        sim_poke(sim, zeros, sizeof(zeros), at);
    memset(unreadable, make_unreadable, sizeof(unreadable));
    ailing_ops = sound_ops = *sim_store(sim)->ops;
    ailing_ops.read = ailing_read;
    ailing_ops.write = ailing_write;
    sim_store(sim)->ops = &ailing_ops;
}

static void write_every(struct sweep *sweep, size_t step, uint64_t stamp)
{
    for (size_t i = 0; i < FLAKES; i += step)
        fixture_write(&sweep->fixture, i * STRIDE, 1, sweep->stamps[i] = stamp);
    fixture_flush(&sweep->fixture);
}

static void locate_all(struct sweep *sweep)
{
    struct sb_volume *volume = sweep->fixture.volume;
    SB_LOCKED(&volume->lock);
    struct sb_workspace *work = sb_workspace_take(volume);
    for (size_t i = 0; i < FLAKES; i++) {
        for (unsigned mirror = 0; mirror < MIRRORS; mirror++) {
            const struct sb_region *region =
                &volume->record.region[mirror % volume->record.regions];
            struct place *place = &sweep->places[i][mirror];
            assert_int_equal(sb_span_open(volume, work, work->spans,
                                          sb_region_first_flake(region) + i * STRIDE, 1, false),
                             0);
            place->data = work->spans->flakes->offset;
            for (unsigned twin = 0; twin < 2; twin++)
                place->twins[twin] =
                    sb_page_offset(&volume->layout, 0, work->spans->leaf->index, twin, 0);
            sb_span_close(volume, work->spans);
        }
    }
    sb_workspace_return(volume, work);
}

/* Flakes at home and parked; if it crashes, some of each are only in the log. */
static void prepare(struct sweep *sweep, bool mirrored, bool crashed)
{
    struct fixture *fixture = &sweep->fixture;
    /* One has a page that stands above both groups, and the other has the fewest spares. */
    fixture_init(fixture, mirrored ? USED_BYTES : 2 * SB_GIB);
    fixture->format.format = 2;
    if (mirrored) {
        fixture->format.strategy = SB_MIRRORED;
        fixture->format.regions = MIRRORS;
        fixture->format.ciphers[1] = sb_cipher_by_id(SB_AES_256_GCM);
    }
    fixture_format(fixture);
    fixture_open(fixture);
    write_every(sweep, 1, 1);
    write_every(sweep, 3, 2);
    fixture_close(fixture);
    fixture_open(fixture);
    uint64_t checkpoint = sb_commit_last(fixture->volume)->record.version;
    for (size_t step = 7; step < 12; step += 2)
        write_every(sweep, step, step);
    assert_int_equal(sb_commit_last(fixture->volume)->record.version, checkpoint);
    locate_all(sweep);
    sweep->crashed = crashed;
    if (crashed)
        fixture_cut(fixture, 1);
    else
        fixture_close(fixture);
}

static bool is_described(const struct place *place)
{
    return flag_of(place->twins[0]) || flag_of(place->twins[1]);
}

static bool is_struck(const struct place *place)
{
    return flag_of(place->data) || is_described(place);
}

static bool any_leaf_is_struck(const struct sweep *sweep)
{
    for (size_t i = 0; i < FLAKES; i++)
        if (is_described(&sweep->places[i][0]) || is_described(&sweep->places[i][1]))
            return true;
    return false;
}

static void expect_survivors(const struct sweep *sweep, struct fixture *after,
                             const uint64_t *stamps, const char *when)
{
    for (size_t i = 0; i < FLAKES; i++) {
        uint64_t stamp;
        int rc = fixture_try_read(after, i * STRIDE, &stamp);
        /* Mirrors of this size lose nothing at all. */
        bool may_be_lost = stamps[i] == sweep->stamps[i] && is_struck(&sweep->places[i][0]) &&
                           sweep->fixture.format.regions == 1;
        if (rc ? !may_be_lost : stamp != stamps[i])
            fail_msg("%s damage at %" PRIu64 " KiB, flake %zu gives %d, or stamp %" PRIu64, when,
                     start / SB_KIB, i * STRIDE, rc, stamp);
    }
}

static void strike(const struct sweep *sweep, bool make_unreadable)
{
    struct fixture after;
    uint64_t stamps[FLAKES];
    memcpy(stamps, sweep->stamps, sizeof(stamps));
    fixture_fork(&after, &sweep->fixture, sim_clone(sweep->fixture.sim));
    destroy(after.sim, make_unreadable);
    fixture_unlock(&after);
    enum sb_status status = fixture_try_open(&after);
    /* To replay the log, a leaf that may yet be read must be given up. That takes the owner's word.
     */
    if (status == SB_IO && sweep->crashed && make_unreadable && any_leaf_is_struck(sweep)) {
        after.options.force = true;
        status = fixture_try_open(&after);
        after.options.force = false;
    }
    if (status != SB_OK)
        fail_msg("after damage at %" PRIu64 " KiB: %s", start / SB_KIB, after.error.message);
    expect_survivors(sweep, &after, stamps, "after");

    for (size_t i = 0; i < FLAKES; i += 2) {
        if (is_described(&sweep->places[i][0]) && is_described(&sweep->places[i][1]))
            continue;
        int rc = fixture_try_write(&after, i * STRIDE, 1, stamps[i] = 20);
        if (rc)
            fail_msg("after damage at %" PRIu64 " KiB, writing flake %zu gives %d", start / SB_KIB,
                     i * STRIDE, rc);
    }
    fixture_flush(&after);

    struct sb_findings left = fixture_repair(&after, true).left;
    if (left.damaged_copies)
        fail_msg("damaged copies outlast the repair at %" PRIu64 " KiB", start / SB_KIB);
    fixture_close(&after);
    fixture_open(&after);
    expect_survivors(sweep, &after, stamps, "after repairing");
    assert_int_equal(sb_volume_verify(after.volume, NULL, &left, &after.error), SB_OK);
    assert_int_equal(sb_findings_bytes(&left, SB_DAMAGE_LOST), left.bad_bytes);
    assert_int_equal(left.damaged_copies, 0);
    free(left.ranges);
    fixture_free(&after);
}

/* SB_SWEEP_KIB sets a finer step. */
static void sweep_store(bool mirrored, bool crashed)
{
    static struct sweep sweep;
    const char *fine = getenv("SB_SWEEP_KIB");
    uint64_t step = fine ? strtoull(fine, NULL, 10) * SB_KIB : STRETCH;
    prepare(&sweep, mirrored, crashed);
    uint64_t last = sim_store(sweep.fixture.sim)->size - STRETCH;
    for (uint64_t at = 0; at < last + step; at += step) {
        start = SB_MIN(at, last);
        if (!flag_of(sim_next_block(sweep.fixture.sim, start)))
            continue;
        strike(&sweep, false);
        strike(&sweep, true);
    }
    fixture_free(&sweep.fixture);
}

static void a_closed_volume(void **state)
{
    (void)state;
    sweep_store(false, false);
}

static void a_crashed_volume(void **state)
{
    (void)state;
    sweep_store(false, true);
}

static void a_closed_mirrored_volume(void **state)
{
    (void)state;
    sweep_store(true, false);
}

static void a_crashed_mirrored_volume(void **state)
{
    (void)state;
    sweep_store(true, true);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        STAGED(a_closed_volume),
        STAGED(a_crashed_volume),
        STAGED(a_closed_mirrored_volume),
        STAGED(a_crashed_mirrored_volume),
    };
    stage_select(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
