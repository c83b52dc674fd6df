/* The header's bytes, and its two copies on the store. */
#include "volume/header.h"

#include <string.h>

#include "base/bytes.h"
#include "base/log.h"
#include "volume/header_codec.h"
#include "volume/layout.h"
#include "volume/recover.h"
#include "volume/reread.h"

static const char magic[SB_HEADER_MAGIC_BYTES] = {'S', 'T', 'R', 'O', 'N', 'G', 'B', 'X'};

enum {
    AT_FORMAT = 8,
    AT_RECORD_BYTES = 12,
    AT_UUID = 16,
    AT_SEQUENCE = 32,
    AT_SPARES = 40,
    AT_FLAKE_BYTES = 44,
    AT_NUGGET_FLAKES = 48,
    AT_OPTIONAL = 56,
    AT_REQUIRED = 64,
    AT_SLOTS = 448,
    AT_MAC = 4032,
    AT_CHECKSUM = 4064,

    REQUIRED_FEATURES = 8,
    FEATURE_BYTES = 16,

    SLOT_BYTES = 112,
    SLOT_MEMORY = 4,
    SLOT_ITERATIONS = 8,
    SLOT_LANES = 12,
    SLOT_SALT = 16,
    SLOT_WRAPPED = 32,
    SLOT_ARGON2ID = 1,

    MAC_STACK_BYTES = 4 << 10,
};

bool sb_header_recognise(const struct sb_header_block *block)
{
    return memcmp(block->bytes, magic, sizeof(magic)) == 0;
}

static bool is_intact(const struct sb_header_block *block)
{
    uint8_t checksum[SB_HASH_BYTES];
    sb_hash(checksum, block->bytes, AT_CHECKSUM);
    return sb_header_recognise(block) &&
           memcmp(checksum, block->bytes + AT_CHECKSUM, sizeof(checksum)) == 0;
}

static void compute_mac(uint8_t mac[static SB_HASH_BYTES], const struct sb_header_block *block,
                        const uint8_t master[static SB_KEY_BYTES])
{
    sb_derive(mac, master, "header", block->bytes, AT_MAC);
    sb_wipe_stack(MAC_STACK_BYTES);
}

bool sb_keyring_owns(const struct sb_keyring *keyring, const struct sb_header_block *block)
{
    uint8_t mac[SB_HASH_BYTES];
    compute_mac(mac, block, keyring->master);
    return is_intact(block) && sb_equal(mac, block->bytes + AT_MAC, sizeof(mac));
}

static void encode_slot(uint8_t *p, const struct sb_key_slot *slot)
{
    sb_put_le32(p, SLOT_ARGON2ID);
    sb_put_le32(p + SLOT_MEMORY, slot->cost.memory_kib);
    sb_put_le32(p + SLOT_ITERATIONS, slot->cost.iterations);
    sb_put_le32(p + SLOT_LANES, slot->cost.lanes);
    memcpy(p + SLOT_SALT, slot->salt, SB_SALT_BYTES);
    memcpy(p + SLOT_WRAPPED, slot->wrapped, SB_WRAPPED_BYTES);
}

static bool decode_slot(struct sb_key_slot *slot, const uint8_t *p)
{
    if (sb_is_zero(p, SLOT_BYTES))
        return true;
    slot->used = true;
    slot->cost.memory_kib = sb_get_le32(p + SLOT_MEMORY);
    slot->cost.iterations = sb_get_le32(p + SLOT_ITERATIONS);
    slot->cost.lanes = sb_get_le32(p + SLOT_LANES);
    memcpy(slot->salt, p + SLOT_SALT, SB_SALT_BYTES);
    memcpy(slot->wrapped, p + SLOT_WRAPPED, SB_WRAPPED_BYTES);
    return sb_get_le32(p) == SLOT_ARGON2ID && sb_cost_valid(&slot->cost);
}

void sb_header_encode(struct sb_header_block *block, const struct sb_header *header,
                      const uint8_t *master)
{
    uint8_t *p = block->bytes;
    memset(block, 0, sizeof(*block));
    memcpy(p, magic, sizeof(magic));
    sb_put_le32(p + AT_FORMAT, header->format);
    sb_put_le32(p + AT_RECORD_BYTES, header->record_bytes);
    memcpy(p + AT_UUID, header->uuid, SB_UUID_BYTES);
    sb_put_le64(p + AT_SEQUENCE, header->sequence);
    sb_put_le32(p + AT_SPARES, header->spares);
    sb_put_le32(p + AT_FLAKE_BYTES, SB_BLOCK_BYTES);
    sb_put_le32(p + AT_NUGGET_FLAKES, SB_NUGGET_FLAKES);
    sb_put_le64(p + AT_OPTIONAL, header->optional_features);
    for (size_t i = 0; i < SB_KEY_SLOTS; i++)
        if (header->slots[i].used)
            encode_slot(p + AT_SLOTS + i * SLOT_BYTES, &header->slots[i]);
    if (master)
        compute_mac(p + AT_MAC, block, master);
    sb_hash(p + AT_CHECKSUM, p, AT_CHECKSUM);
}

static enum sb_status check_supported(const uint8_t *p, const char *name, struct sb_error *error)
{
    uint32_t format = sb_get_le32(p + AT_FORMAT);
    if (format > SB_FORMAT_VERSION)
        return sb_fail(error, SB_IO, "%s has format %u, which is too new; upgrade StrongBox", name,
                       format);
    /* Format 1 defines no required feature. */
    for (size_t i = 0; i < REQUIRED_FEATURES; i++) {
        const uint8_t *feature = p + AT_REQUIRED + i * FEATURE_BYTES;
        if (!sb_is_zero(feature, FEATURE_BYTES))
            return sb_fail(error, SB_IO,
                           "%s requires the feature \"%.*s\", which is too new; upgrade StrongBox",
                           name, FEATURE_BYTES, (const char *)feature);
    }
    return SB_OK;
}

static bool decode_fields(struct sb_header *header, const uint8_t *p)
{
    *header = (struct sb_header){
        .format = sb_get_le32(p + AT_FORMAT),
        .sequence = sb_get_le64(p + AT_SEQUENCE),
        .record_bytes = sb_get_le32(p + AT_RECORD_BYTES),
        .spares = sb_get_le32(p + AT_SPARES),
        .optional_features = sb_get_le64(p + AT_OPTIONAL),
    };
    memcpy(header->uuid, p + AT_UUID, SB_UUID_BYTES);
    for (size_t i = 0; i < SB_KEY_SLOTS; i++)
        if (!decode_slot(&header->slots[i], p + AT_SLOTS + i * SLOT_BYTES))
            return false;

    return header->format == SB_FORMAT_VERSION && header->sequence <= INT64_MAX &&
           (header->record_bytes == SB_NARROW_RECORD || header->record_bytes == SB_WIDE_RECORD) &&
           header->spares >= SB_MIN_SPARES && header->spares <= SB_MAX_SPARES &&
           sb_get_le32(p + AT_FLAKE_BYTES) == SB_BLOCK_BYTES &&
           sb_get_le32(p + AT_NUGGET_FLAKES) == SB_NUGGET_FLAKES;
}

enum sb_status sb_header_decode(struct sb_header *header, const struct sb_header_block *block,
                                const char *name, struct sb_error *error)
{
    SB_TRY(sb_crypto_init(error));
    if (!sb_header_recognise(block))
        return sb_fail(error, SB_IO,
                       "%s is not a StrongBox volume: it has no header; check the name, and that "
                       "the right disk is there",
                       name);
    if (is_intact(block)) {
        SB_TRY(check_supported(block->bytes, name, error));
        if (decode_fields(header, block->bytes))
            return SB_OK;
    }
    return sb_fail(error, SB_INTEGRITY,
                   "the header of %s is damaged; restore a backup with sb-ctl header restore",
                   name);
}

enum sb_status sb_header_newest(struct sb_header *header, const struct sb_header_block *copies,
                                size_t count, const char *name, struct sb_error *error)
{
    bool found = false;
    bool damaged = false;
    for (size_t i = 0; i < count; i++) {
        struct sb_header copy;
        struct sb_error why;
        enum sb_status status = sb_header_decode(&copy, &copies[i], name, &why);
        if (status == SB_OK) {
            if (!found || copy.sequence > header->sequence)
                *header = copy;
            found = true;
            continue;
        }
        bool too_new = status == SB_IO && sb_header_recognise(&copies[i]);
        if (too_new || !damaged)
            *error = why;
        if (too_new)
            return status; /* The other copy may be from before an upgrade. */
        damaged |= status == SB_INTEGRITY;
    }
    return found ? SB_OK : error->status;
}

static int read_copy(struct sb_header_block *block, struct sb_store *store, unsigned copy)
{
    int rc = 0;
    bool present = store->size >= sb_header_offset(copy) + sizeof(*block);
    if (present)
        rc = sb_store_read(store, block, sizeof(*block), sb_header_offset(copy));
    if (!present || rc != 0)
        memset(block, 0, sizeof(*block));
    return rc;
}

int sb_header_fetch(struct sb_header_block *block, struct sb_store *store, unsigned copy)
{
    unsigned readings = 0;
    int rc = read_copy(block, store, copy);
    while (!is_intact(block) && sb_read_again(store, &readings))
        rc = read_copy(block, store, copy);
    return rc;
}

/* Commit records tell a volume that has lost its headers from something that never was one. */
static enum sb_status explain_absence(struct sb_store *store, struct sb_error *error)
{
    struct sb_survey survey;
    struct sb_error ignored;
    if (sb_recover_survey(&survey, store, NULL, &ignored) != SB_OK)
        return error->status;
    return sb_fail(error, SB_IO,
                   "%s holds the StrongBox volume %s, but both its headers are gone; sb-ctl header "
                   "restore brings them back from a header backup",
                   store->name, sb_uuid_text((char[SB_UUID_TEXT]){0}, survey.found[0].record.uuid));
}

enum sb_status sb_header_read(struct sb_header_block copies[static SB_HEADER_COPIES],
                              struct sb_store *store, struct sb_error *error)
{
    SB_TRY(sb_crypto_init(error));
    int failure = 0;
    bool recognised = false;
    for (unsigned copy = 0; copy < SB_HEADER_COPIES; copy++) {
        int rc = sb_header_fetch(&copies[copy], store, copy);
        failure = rc ? rc : failure;
        recognised |= sb_header_recognise(&copies[copy]);
    }
    struct sb_header header;
    enum sb_status status = sb_header_newest(&header, copies, SB_HEADER_COPIES, store->name, error);
    if (status != SB_OK && failure)
        return sb_fail_errno(error, failure, "cannot read the header of %s", store->name);
    return recognised ? status : explain_absence(store, error);
}

enum sb_status sb_header_put(struct sb_store *store, const struct sb_header_block *block,
                             unsigned copy, struct sb_error *error)
{
    int rc = sb_store_write(store, block, sizeof(*block), sb_header_offset(copy));
    if (rc == 0)
        rc = store->ops->barrier(store);
    return rc ? sb_fail_errno(error, rc, "cannot write the header of %s", store->name) : SB_OK;
}

/* How much would be lost if this copy were torn. */
static uint64_t worth(struct sb_store *store, unsigned copy)
{
    struct sb_header_block block;
    if (sb_header_fetch(&block, store, copy) != 0)
        return 1; /* It may be whole, so it is worth more than one that is known not to be. */
    return is_intact(&block) ? 1 + sb_get_le64(block.bytes + AT_SEQUENCE) : 0;
}

bool sb_header_reads_back(struct sb_store *store, const struct sb_header_block *block,
                          unsigned copy)
{
    struct sb_header_block stored;
    for (unsigned readings = 0; readings < SB_READINGS; readings++)
        if (store->ops->drop_cache(store) == 0 && read_copy(&stored, store, copy) == 0 &&
            memcmp(&stored, block, sizeof(stored)) == 0)
            return true;
    return false;
}

static enum sb_status fail_to_read_back(const struct sb_store *store, struct sb_error *error)
{
    return sb_fail(error, SB_IO,
                   "the header of %s does not read back as it was written, so the change may or "
                   "may not hold; discard no key, and check the disk",
                   store->name);
}

enum sb_status sb_header_write(struct sb_store *store, const struct sb_header_block *block,
                               struct sb_error *error)
{
    /* Rule 3: a copy that looks whole may be so only in the cache, after a kill or an error. */
    SB_TRY(sb_recover_sync_store(store, error));

    unsigned first = worth(store, 1) < worth(store, 0);
    SB_TRY(sb_header_put(store, block, first, error));
    /* The other copy may have the only key that works. Where the aim is to have none, go on. */
    bool erasing = sb_is_zero(block->bytes + AT_SLOTS, AT_MAC - AT_SLOTS);
    bool first_holds = sb_header_reads_back(store, block, first);
    if (!first_holds && !erasing)
        return fail_to_read_back(store, error);

    SB_TRY(sb_header_put(store, block, !first, error));
    bool second_holds = sb_header_reads_back(store, block, !first);
    if (erasing && !(first_holds && second_holds))
        return fail_to_read_back(store, error);
    if (!second_holds)
        sb_log(SB_LOG_WARNING, "%s: copy %u of the header does not read back; check the disk",
               store->name, !first);
    return SB_OK;
}
