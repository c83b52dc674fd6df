/*
 * The commit record. `sb-ctl dump` reads it with no key, so the fuzzer may mend its checksum. It
 * may even mend the MAC: a record from a faulty writer must be refused or served, but not crash.
 */
#include <assert.h>

#include "crash/fuzz_edits.h"
#include "format/record.h"
#include "support/fixture.h"

enum {
    AT_LENGTH = 8,
    WRITTEN = 4,
};

static struct fixture original;
static uint8_t newest[SB_RECORD_MAX_BYTES];

static void prepare(void)
{
    fixture_start(&original, 40 * SB_MIB);
    fixture_write(&original, 0, WRITTEN, 1);
    fixture_flush(&original);
    fixture_write(&original, 0, WRITTEN / 2, 1);
    fixture_close(&original);
    original.options.read_only = original.options.force = true;
    original.options.cache_bytes = 1;

    struct sb_record_dump dumps[SB_RECORD_PLACES][SB_RECORD_COPIES];
    if (sb_dump_records(sim_store(original.sim), dumps, &original.error) != SB_OK)
        abort();
    unsigned place = dumps[1][0].summary.version > dumps[0][0].summary.version;
    sim_peek(original.sim, newest, sizeof(newest), dumps[place][0].offset);
}

static void mend(uint8_t *bytes, bool mac)
{
    size_t length = sb_get_le32(bytes + AT_LENGTH);
    if (length < 2 * SB_HASH_BYTES || length > SB_RECORD_MAX_BYTES)
        return;
    uint8_t *hash = bytes + length - SB_HASH_BYTES;
    if (mac)
        sb_derive(hash - SB_HASH_BYTES, original.keyring->master, "commit", bytes,
                  length - 2 * SB_HASH_BYTES);
    sb_hash(hash, bytes, length - SB_HASH_BYTES);
}

static void use(struct fixture *fixture, bool as_written)
{
    struct sb_findings findings = {0};
    fixture_info(fixture);
    for (uint64_t flake = 0; flake < WRITTEN; flake++) {
        uint64_t stamp;
        int result = fixture_try_read(fixture, flake, &stamp);
        assert(!as_written || (result == 0 && stamp == 1));
    }
    sb_volume_verify(fixture->volume, NULL, &findings, &fixture->error);
    free(findings.ranges);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!original.sim)
        prepare();
    if (size == 0)
        return 0;
    bool checksum = data[0] & 1;
    bool mac = checksum && data[0] & 2;
    uint8_t bytes[SB_RECORD_MAX_BYTES];
    memcpy(bytes, newest, sizeof(bytes));
    apply_edits(bytes, data[0] & 4 ? sizeof(bytes) : SB_BLOCK_BYTES, data + 1, size - 1);
    if (checksum)
        mend(bytes, mac);

    struct fixture fixture;
    fixture_fork(&fixture, &original, sim_clone(original.sim));
    for (unsigned i = 0; i < SB_RECORD_PLACES * SB_RECORD_COPIES; i++)
        sim_poke(fixture.sim, bytes, sizeof(bytes), sb_record_offset(0, i / 2, i % 2));
    struct sb_record_dump dumps[SB_RECORD_PLACES][SB_RECORD_COPIES];
    sb_dump_records(sim_store(fixture.sim), dumps, &fixture.error);
    if (fixture_try_open(&fixture) == SB_OK)
        use(&fixture, !mac);
    fixture_free(&fixture);
    return 0;
}
