#include "format/record.h"

#include <errno.h>
#include <string.h>

#include "base/bytes.h"
#include "format/parts.h"

static const char record_magic[8] = {'S', 'B', 'X', 'C', 'O', 'M', 'I', 'T'};
static const char mark_magic[8] = {'S', 'B', 'X', 'F', 'I', 'N', 'I', 'S'};

enum {
    AT_LENGTH = 8,
    AT_FLAGS = 12,
    AT_UUID = 16,
    AT_VERSION = 32,
    AT_BASE = 40,
    AT_NUGGETS = 168,
    AT_STRATEGY = 176,
    AT_ACTIVE = 177,
    AT_REGION_COUNT = 178,
    AT_ADDRESS_LENGTH = 180,
    AT_DEVICE_KEY = 184,
    AT_ROOTS = 256,
    AT_SPARES = 2304,
    AT_REGIONS = 2816,
    TRAILER_BYTES = 2 * SB_HASH_BYTES, /* the MAC, then the hash */

    CONVERTING = 1 << 0,
    HAS_DEVICE_KEY = 1 << 1,
    HAS_PARTS = 1 << 2,

    REGION_BYTES = 224,
    REGION_SIZE = 8,
    REGION_CIPHER = 16,
    REGION_DESTROYED = 17,
    REGION_KEY = 24,
    REGION_FLAKES = 96,

    HASHING_STACK_BYTES = 4096,
};

_Static_assert(AT_REGIONS + SB_MAX_REGIONS * REGION_BYTES + SB_COUNTER_ADDRESS_MAX +
                       SB_PARTS_MAX_BYTES + TRAILER_BYTES <=
                   SB_RECORD_MAX_BYTES,
               "the longest record fits");

static void encode_region(uint8_t *p, const struct sb_region *region)
{
    sb_put_le64(p, region->first_nugget);
    sb_put_le64(p + REGION_SIZE, region->size);
    p[REGION_CIPHER] = region->cipher;
    p[REGION_DESTROYED] = region->destroyed;
    memcpy(p + REGION_KEY, region->wrapped_key, SB_WRAPPED_BYTES);
    for (size_t i = 0; i < SB_CIPHER_COUNT; i++)
        sb_put_le64(p + REGION_FLAKES + 8 * i, region->flakes[i]);
}

static bool decode_region(struct sb_region *region, const uint8_t *p)
{
    region->first_nugget = sb_get_le64(p);
    region->size = sb_get_le64(p + REGION_SIZE);
    region->cipher = p[REGION_CIPHER];
    region->destroyed = p[REGION_DESTROYED];
    memcpy(region->wrapped_key, p + REGION_KEY, SB_WRAPPED_BYTES);
    for (size_t i = 0; i < SB_CIPHER_COUNT; i++) {
        region->flakes[i] = sb_get_le64(p + REGION_FLAKES + 8 * i);
        if (region->flakes[i] > SB_MAX_VOLUME_BYTES / SB_FLAKE_BYTES)
            return false;
    }
    return region->size > 0 && region->size <= SB_MAX_VOLUME_BYTES &&
           region->size % SB_FLAKE_BYTES == 0 && region->cipher < SB_CIPHER_COUNT &&
           p[REGION_DESTROYED] <= 1;
}

static size_t address_offset(unsigned regions)
{
    return AT_REGIONS + (size_t)regions * REGION_BYTES;
}

size_t sb_record_encode(uint8_t bytes[static SB_RECORD_MAX_BYTES], struct sb_record *record,
                        const uint8_t master[static SB_KEY_BYTES])
{
    size_t address_length = strlen(record->counter);
    size_t used = address_offset(record->regions) + address_length;
    memset(bytes, 0, SB_RECORD_MAX_BYTES);
    used += record->end ? sb_parts_encode(bytes + used, record) : 0;
    size_t length = (size_t)sb_div_up(used + TRAILER_BYTES, SB_BLOCK_BYTES) * SB_BLOCK_BYTES;

    memcpy(bytes, record_magic, sizeof(record_magic));
    sb_put_le32(bytes + AT_LENGTH, (uint32_t)length);
    sb_put_le32(bytes + AT_FLAGS, (record->converting ? CONVERTING : 0U) |
                                      (record->has_device_key ? HAS_DEVICE_KEY : 0U) |
                                      (record->end ? HAS_PARTS : 0U));
    memcpy(bytes + AT_UUID, record->uuid, SB_UUID_BYTES);
    sb_put_le64(bytes + AT_VERSION, record->version);
    memcpy(bytes + AT_BASE, record->base.bytes, SB_COUNTER_VALUE_BYTES);
    sb_put_le64(bytes + AT_NUGGETS, record->nuggets);
    bytes[AT_STRATEGY] = record->strategy;
    bytes[AT_ACTIVE] = record->active;
    bytes[AT_REGION_COUNT] = (uint8_t)record->regions;
    sb_put_le32(bytes + AT_ADDRESS_LENGTH, (uint32_t)address_length);
    memcpy(bytes + AT_DEVICE_KEY, record->wrapped_device_key, SB_WRAPPED_BYTES);
    memcpy(bytes + AT_ROOTS, record->roots, sizeof(record->roots));
    for (size_t i = 0; i < SB_MAX_SPARES; i++)
        sb_put_le32(bytes + AT_SPARES + 4 * i, record->spare_slots[i]);
    for (unsigned i = 0; i < record->regions; i++)
        encode_region(bytes + address_offset(i), &record->region[i]);
    memcpy(bytes + address_offset(record->regions), record->counter, address_length);

    sb_derive(bytes + length - TRAILER_BYTES, master, "commit", bytes, length - TRAILER_BYTES);
    sb_hash(bytes + length - SB_HASH_BYTES, bytes, length - SB_HASH_BYTES);
    if (!record->aliased)
        memcpy(record->hash, bytes + length - SB_HASH_BYTES, SB_HASH_BYTES);
    sb_wipe_stack(HASHING_STACK_BYTES);
    /* The old keys lie near the end, where a shorter record would leave them on the store. */
    return record->rekey.stage == SB_REKEY_DONE ? length : SB_RECORD_MAX_BYTES;
}

size_t sb_record_length(const uint8_t *bytes)
{
    uint32_t length = sb_get_le32(bytes + AT_LENGTH);
    bool plausible = memcmp(bytes, record_magic, sizeof(record_magic)) == 0 &&
                     length % SB_BLOCK_BYTES == 0 && length <= SB_RECORD_MAX_BYTES;
    return plausible ? length : 0;
}

/* Regions lie end to end, and agree with the strategy. */
static bool regions_agree(const struct sb_record *record)
{
    bool mirrored = record->strategy == SB_MIRRORED;
    uint64_t next = 0;
    for (unsigned i = 0; i < record->regions; i++) {
        const struct sb_region *region = &record->region[i];
        if (region->first_nugget != next ||
            (mirrored ? region->size != record->region[0].size : region->destroyed))
            return false;
        next += sb_region_nuggets(region);
    }
    return next == record->nuggets && next <= SB_MAX_VOLUME_BYTES / SB_NUGGET_BYTES &&
           record->active < record->regions && !record->region[record->active].destroyed &&
           !record->region[record->regions - 1].destroyed && record->strategy <= SB_MIRRORED &&
           (record->strategy != SB_FORWARD || record->regions == 1);
}

static bool decode_fields(struct sb_record *record, const uint8_t *bytes, size_t length)
{
    uint32_t flags = sb_get_le32(bytes + AT_FLAGS);
    uint32_t address_length = sb_get_le32(bytes + AT_ADDRESS_LENGTH);
    record->regions = bytes[AT_REGION_COUNT];
    if (flags > (CONVERTING | HAS_DEVICE_KEY | HAS_PARTS) || record->regions > SB_MAX_REGIONS ||
        address_length >= SB_COUNTER_ADDRESS_MAX ||
        address_offset(record->regions) + address_length + TRAILER_BYTES > length)
        return false;

    record->converting = flags & CONVERTING;
    record->has_device_key = flags & HAS_DEVICE_KEY;
    memcpy(record->uuid, bytes + AT_UUID, SB_UUID_BYTES);
    record->version = sb_get_le64(bytes + AT_VERSION);
    memcpy(record->base.bytes, bytes + AT_BASE, SB_COUNTER_VALUE_BYTES);
    record->nuggets = sb_get_le64(bytes + AT_NUGGETS);
    record->strategy = bytes[AT_STRATEGY];
    record->active = bytes[AT_ACTIVE];
    memcpy(record->wrapped_device_key, bytes + AT_DEVICE_KEY, SB_WRAPPED_BYTES);
    memcpy(record->roots, bytes + AT_ROOTS, sizeof(record->roots));
    for (size_t i = 0; i < SB_MAX_SPARES; i++)
        record->spare_slots[i] = sb_get_le32(bytes + AT_SPARES + 4 * i);
    for (unsigned i = 0; i < record->regions; i++)
        if (!decode_region(&record->region[i], bytes + address_offset(i)))
            return false;
    memcpy(record->counter, bytes + address_offset(record->regions), address_length);
    size_t used = address_offset(record->regions) + address_length;
    return strlen(record->counter) == address_length && record->version <= INT64_MAX &&
           regions_agree(record) &&
           (!(flags & HAS_PARTS) ||
            sb_parts_decode(record, bytes + used, length - TRAILER_BYTES - used));
}

int sb_record_decode(struct sb_record *record, const uint8_t *bytes, size_t available,
                     const uint8_t *master)
{
    memset(record, 0, sizeof(*record));
    size_t length = available >= SB_BLOCK_BYTES ? sb_record_length(bytes) : 0;
    if (length == 0 || length > available)
        return -EBADMSG;

    sb_hash(record->hash, bytes, length - SB_HASH_BYTES);
    if (memcmp(record->hash, bytes + length - SB_HASH_BYTES, SB_HASH_BYTES) != 0)
        return -EBADMSG;
    if (master) {
        uint8_t mac[SB_HASH_BYTES];
        sb_derive(mac, master, "commit", bytes, length - TRAILER_BYTES);
        if (!sb_equal(mac, bytes + length - TRAILER_BYTES, sizeof(mac)))
            return -EBADMSG;
    }
    return decode_fields(record, bytes, length) ? 0 : -ENOTSUP;
}

bool sb_record_has_journal(const struct sb_record *record)
{
    for (size_t at = SB_AT_FLAGS; at < sizeof(record->roots); at += SB_LINK_BYTES)
        if (record->roots[at] & SB_JOURNAL)
            return true;
    return record->deltas > 0;
}

void sb_record_drop_mirror_keys(struct sb_record *record)
{
    record->active = (uint8_t)(record->regions - 1);
    for (unsigned i = 0; i < record->active; i++) {
        record->region[i].destroyed = true;
        sb_wipe(record->region[i].wrapped_key, SB_WRAPPED_BYTES);
        sb_wipe(record->rekey.old_region_keys[i], SB_WRAPPED_BYTES);
    }
}

unsigned sb_region_of(const struct sb_record *record, uint64_t flake)
{
    unsigned region = record->regions - 1;
    while (sb_region_first_flake(&record->region[region]) > flake)
        region--;
    return region;
}

void sb_mark_encode(uint8_t block[static SB_BLOCK_BYTES], const uint8_t hash[static SB_HASH_BYTES],
                    const uint8_t master[static SB_KEY_BYTES])
{
    memset(block, 0, SB_BLOCK_BYTES);
    memcpy(block, mark_magic, sizeof(mark_magic));
    memcpy(block + sizeof(mark_magic), hash, SB_HASH_BYTES);
    sb_derive(block + sizeof(mark_magic) + SB_HASH_BYTES, master, "finished", hash, SB_HASH_BYTES);
}

const char *sb_strategy_name(unsigned strategy)
{
    static const char *const names[] = {
        [SB_FORWARD] = "forward",
        [SB_SELECTIVE] = "selective",
        [SB_MIRRORED] = "mirrored",
    };
    return strategy < SB_COUNT_OF(names) ? names[strategy] : NULL;
}
