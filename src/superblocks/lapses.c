#include "superblocks/lapses.h"

static const char magic[8] = {'S', 'B', 'X', 'L', 'A', 'P', 'S', 'E'};

enum {
    DISTANCE = 8 * SB_BLOCK_BYTES,
    AT_UUID = 8,
    AT_VERSION = 24,
};
_Static_assert((int)SB_RECORD_MAX_BYTES <= DISTANCE, "a lapse lies beyond the longest record");

int sb_lapse_write(struct sb_store *store, uint64_t offset,
                   const uint8_t uuid[static SB_UUID_BYTES], uint64_t version)
{
    uint8_t block[SB_BLOCK_BYTES] = {0};
    memcpy(block, magic, sizeof(magic));
    memcpy(block + AT_UUID, uuid, SB_UUID_BYTES);
    sb_put_le64(block + AT_VERSION, version);
    return sb_store_write(store, block, sizeof(block), offset + DISTANCE);
}

bool sb_may_have_lapsed(struct sb_store *store, uint64_t offset, const struct sb_record *record)
{
    uint8_t block[SB_BLOCK_BYTES];
    return sb_store_read(store, block, sizeof(block), offset + DISTANCE) != 0 ||
           (memcmp(block, magic, sizeof(magic)) == 0 &&
            memcmp(block + AT_UUID, record->uuid, SB_UUID_BYTES) == 0 &&
            sb_get_le64(block + AT_VERSION) > record->version);
}
