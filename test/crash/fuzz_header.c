/* The header is read before any key is known. Anybody can give it a good checksum, but no MAC. */
#include <assert.h>

#include "crash/fuzz_edits.h"
#include "format/layout.h"
#include "support/fixture.h"

static struct fixture originals[SB_FORMAT_VERSION];

/* Checks the bounds, and says whether trying every slot is quick. */
static bool check_fields(const struct sb_header *header)
{
    uint64_t work = 0;
    assert(header->entry_bytes == SB_NARROW_ENTRY || header->entry_bytes == SB_WIDE_ENTRY);
    assert(header->spares >= SB_MIN_SPARES && header->spares <= SB_MAX_SPARES);
    assert(header->format == 1 ? header->end == 0 : sb_is_possible_end(header->end));
    assert(sb_header_sector_size(header) == 512 || sb_header_sector_size(header) == 4096);
    assert(strlen(header->label) <= SB_LABEL_BYTES);
    for (size_t i = 0; i < SB_KEY_SLOTS; i++) {
        const struct sb_cost *cost = &header->slots[i].cost;
        if (!sb_takes_passphrase(&header->slots[i]))
            continue;
        uint64_t slot_work = (uint64_t)cost->memory_kib * cost->iterations;
        assert(cost->memory_kib <= SB_COST_MAX_MEMORY_KIB && cost->lanes <= SB_COST_MAX_LANES);
        assert(slot_work > 0 && slot_work <= SB_COST_MAX_WORK_KIB);
        work += slot_work;
    }
    return work <= 1024;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    unsigned format = data[0] & 4 ? 2 : 1;
    struct fixture *original = &originals[format - 1];
    if (!original->sim) {
        fixture_init(original, SB_MIB);
        original->format.format = format;
        fixture_format(original);
        fixture_unlock(original);
    }
    bool checksum = data[0] & 1;
    bool both = data[0] & 2;
    struct sb_header_block block = original->keyring->block;
    apply_edits(block.bytes, SB_HEADER_BYTES, data + 1, size - 1);
    if (checksum)
        sb_hash(block.bytes + SB_HEADER_BYTES - SB_HASH_BYTES, block.bytes,
                SB_HEADER_BYTES - SB_HASH_BYTES);

    struct sb_header header;
    struct sb_error error;
    if (sb_header_decode(&header, &block, "fuzz", &error) != SB_OK)
        assert(error.message[0] && !strchr(error.message, '\n'));
    else if (!check_fields(&header))
        return 0;

    /* Whatever the store holds, only the true header is ever unlocked. */
    struct fixture fixture;
    fixture_fork(&fixture, original, sim_clone(original->sim));
    for (unsigned copy = 0; copy <= both; copy++)
        sim_poke(fixture.sim, &block, sizeof(block),
                 sb_header_offset(original->keyring->header.end, copy));
    if (fixture_try_unlock(&fixture) == SB_OK)
        assert(memcmp(&fixture.keyring->block, &original->keyring->block, sizeof(block)) == 0);
    fixture_free(&fixture);
    return 0;
}
