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
    AT_ADDRESS = 2816 + 224, /* with one region; the parts follow it */
    PARTS_BYTES = 256,
    WRITTEN = 4,
};

static struct fixture originals[SB_FORMAT_VERSION];
static uint8_t records[SB_FORMAT_VERSION][SB_RECORD_MAX_BYTES];

static void prepare(struct fixture *original, unsigned format)
{
    fixture_init(original, 40 * SB_MIB);
    original->format.format = format;
    fixture_format(original);
    fixture_open(original);
    fixture_write(original, 0, WRITTEN, 1);
    fixture_flush(original);
    fixture_write(original, 0, WRITTEN / 2, 1);
    fixture_close(original);
    original->options.force = true;
    original->options.cache_bytes = 1;

    struct sb_record_dump dumps[SB_RECORD_PLACES][SB_RECORD_COPIES];
    if (sb_dump_records(sim_store(original->sim), dumps, &original->error) != SB_OK)
        abort();
    unsigned place = dumps[1][0].summary.version > dumps[0][0].summary.version;
    sim_peek(original->sim, records[format - 1], SB_RECORD_MAX_BYTES, dumps[place][0].offset);
}

static void mend(uint8_t *bytes, const uint8_t *master)
{
    size_t length = sb_get_le32(bytes + AT_LENGTH);
    if (length < 2 * SB_HASH_BYTES || length > SB_RECORD_MAX_BYTES)
        return;
    uint8_t *hash = bytes + length - SB_HASH_BYTES;
    if (master)
        sb_derive(hash - SB_HASH_BYTES, master, "commit", bytes, length - 2 * SB_HASH_BYTES);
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
    if (size == 0)
        return 0;
    unsigned format = data[0] & 8 ? 2 : 1;
    struct fixture *original = &originals[format - 1];
    if (!original->sim)
        prepare(original, format);
    bool checksum = data[0] & 1;
    bool mac = checksum && data[0] & 2;
    uint8_t bytes[SB_RECORD_MAX_BYTES];
    memcpy(bytes, records[format - 1], sizeof(bytes));
    if (data[0] & 16)
        apply_edits(bytes + AT_ADDRESS, PARTS_BYTES, data + 1, size - 1);
    else
        apply_edits(bytes, data[0] & 4 ? sizeof(bytes) : SB_BLOCK_BYTES, data + 1, size - 1);
    if (checksum)
        mend(bytes, mac ? original->keyring->master : NULL);

    struct fixture fixture;
    fixture_fork(&fixture, original, sim_clone(original->sim));
    /* Only a writable open reads the table. */
    fixture.options.read_only = !(format == 2 && data[0] & 32);
    for (unsigned i = 0; i < SB_RECORD_PLACES * SB_RECORD_COPIES; i++)
        sim_poke(fixture.sim, bytes, sizeof(bytes),
                 sb_record_offset(original->keyring->header.end, i / 2, i % 2));
    struct sb_record_dump dumps[SB_RECORD_PLACES][SB_RECORD_COPIES];
    sb_dump_records(sim_store(fixture.sim), dumps, &fixture.error);
    if (fixture_try_open(&fixture) == SB_OK)
        use(&fixture, !mac);
    fixture_free(&fixture);
    return 0;
}
