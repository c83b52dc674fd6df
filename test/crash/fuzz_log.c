/*
 * The log, through a replay. Anybody can give a delta a good hash, and it must then count for
 * nothing. With the key the fuzzer writes any runs: those must be refused or served, but not crash.
 */
#include <assert.h>

#include "crash/fuzz_edits.h"
#include "superblocks/log.h"
#include "superblocks/records.h"
#include "support/fixture.h"

enum {
    WRITTEN = 4,
    AT_LENGTH = 60,
    AT_RUNS = 64,
    SHORT = 256,      /* edits within this many bytes are likely to hit a run */
    STRIDE = 1 << 21, /* in flakes: a new path of pages for each delta */

    /* An input's first byte. The second is how many deltas to write, and two more their length. */
    WIDE = 1 << 0,
    WRITABLE = 1 << 1,
    KEYED = 1 << 2,
    LONG = 1 << 3,
    RESIZED = 1 << 4,
    HEAD_BYTES = 4,
};

/* A volume whose daemon was killed, with one delta in its log. */
static struct original {
    struct fixture fixture;
    struct sb_delta delta;
} originals[2];

static void prepare(struct original *original, bool wide)
{
    struct fixture *fixture = &original->fixture;
    fixture_init(fixture, 1024 * SB_GIB);
    fixture->format.format = 2;
    fixture->format.wide = wide;
    fixture->format.counter.spec = fixture->options.counter = "none";
    fixture_format(fixture);
    fixture_open(fixture);
    fixture_write(fixture, 0, WRITTEN, 1);
    fixture_close(fixture);
    fixture_open(fixture);
    fixture_write(fixture, 0, 1, 2);
    fixture_write(fixture, WRITTEN, 1, 2);
    fixture_flush(fixture);
    fixture_kill(fixture);
    fixture->options.cache_bytes = 1; /* Any log must replay in the smallest. */

    static struct sb_survey survey;
    struct sb_store *store = sim_store(fixture->sim);
    const struct sb_keyring *keyring = fixture->keyring;
    if (sb_survey_records(&survey, store, keyring->master, &fixture->error) != SB_OK ||
        sb_log_read(&original->delta, store, keyring->header.end, &survey.found[0].record, 0,
                    keyring->master) != 0)
        abort();
    assert(original->delta.length == 2 * (SB_RUN_HEAD_BYTES + (size_t)keyring->header.entry_bytes));
}

static void put(struct fixture *fixture, unsigned index, const uint8_t *block)
{
    for (unsigned copy = 0; copy < SB_RECORD_COPIES; copy++)
        sim_poke(fixture->sim, block, SB_BLOCK_BYTES,
                 sb_log_offset(fixture->keyring->header.end, index, copy));
}

static void write_with_key(struct fixture *fixture, struct sb_delta delta, const uint8_t *data,
                           size_t size)
{
    apply_edits(delta.runs, data[0] & LONG ? SB_DELTA_ROOM : SHORT, data + HEAD_BYTES,
                size - HEAD_BYTES);
    if (data[0] & RESIZED)
        delta.length = sb_get_le16(data + 2) % (SB_DELTA_ROOM + 1U);
    for (unsigned index = 0; index <= data[1] % SB_LOG_BLOCKS; index++) {
        uint8_t block[SB_BLOCK_BYTES];
        sb_delta_encode(block, &delta, fixture->keyring->master);
        put(fixture, index, block);
        delta.version++;
        memcpy(delta.previous, delta.hash, SB_HASH_BYTES);
        sb_put_le32(delta.runs, sb_get_le32(delta.runs) + STRIDE);
    }
}

static void write_without_key(struct fixture *fixture, const uint8_t *data, size_t size)
{
    uint8_t block[SB_BLOCK_BYTES];
    sim_peek(fixture->sim, block, sizeof(block), sb_log_offset(0, 0, 0));
    apply_edits(block, data[0] & LONG ? sizeof(block) : SHORT, data + HEAD_BYTES,
                size - HEAD_BYTES);
    size_t length = sb_get_le32(block + AT_LENGTH);
    if (length <= SB_DELTA_ROOM) {
        size_t hashed = AT_RUNS + length + SB_HASH_BYTES;
        sb_hash(block + hashed, block, hashed);
    }
    put(fixture, 0, block);

    static struct sb_survey survey;
    sb_survey_records(&survey, sim_store(fixture->sim), NULL, &fixture->error);
}

static void use(struct fixture *fixture, bool keyed)
{
    uint64_t stamps[WRITTEN + 1];
    for (uint64_t flake = 0; flake <= WRITTEN; flake++)
        if (fixture_try_read(fixture, flake, &stamps[flake]) != 0)
            stamps[flake] = NO_STAMP;
    /* With no counter, the delta may be taken away, but only as a whole. */
    assert(keyed || (stamps[0] == 2 && stamps[WRITTEN] == 2) ||
           (stamps[0] == 1 && stamps[WRITTEN] == 0));

    struct sb_findings findings = {0};
    fixture_try_write(fixture, 0, WRITTEN, 3);
    sb_volume_verify(fixture->volume, NULL, &findings, &fixture->error);
    free(findings.ranges);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < HEAD_BYTES)
        return 0;
    struct original *original = &originals[data[0] & WIDE];
    if (!original->fixture.sim)
        prepare(original, data[0] & WIDE);

    struct fixture fixture;
    fixture_fork(&fixture, &original->fixture, sim_clone(original->fixture.sim));
    fixture.options.read_only = !(data[0] & WRITABLE);
    bool keyed = data[0] & KEYED;
    if (keyed)
        write_with_key(&fixture, original->delta, data, size);
    else
        write_without_key(&fixture, data, size);

    enum sb_status status = fixture_try_open(&fixture);
    assert(keyed || status == SB_OK);
    if (status == SB_OK)
        use(&fixture, keyed);
    fixture_free(&fixture);
    return 0;
}
