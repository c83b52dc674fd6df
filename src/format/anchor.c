#include "format/anchor.h"

#include <inttypes.h>
#include <string.h>

#include "base/bytes.h"

enum {
    AT_UUID = SB_COUNTER_MAGIC_BYTES,
    AT_VERSION = 24,
    AT_RETIRED = 32,
    AT_GENERATION = 36,
    AT_HASH = 64,
    AT_MAC = 96,
};

void sb_anchor_encode(struct sb_counter_value *value, const uint8_t *uuid, uint32_t generation,
                      uint64_t version, const uint8_t *hash, const uint8_t *master)
{
    uint8_t *p = value->bytes;
    memset(value, 0, sizeof(*value));
    for (size_t i = 0; i < SB_COUNTER_MAGIC_BYTES; i++)
        p[i] = (uint8_t)SB_COUNTER_MAGIC[i];
    memcpy(p + AT_UUID, uuid, SB_UUID_BYTES);
    sb_put_le64(p + AT_VERSION, version);
    sb_put_le32(p + AT_GENERATION, generation);
    if (hash)
        memcpy(p + AT_HASH, hash, SB_HASH_BYTES);
    else
        p[AT_RETIRED] = 1;
    sb_derive(p + AT_MAC, master, "counter", p, AT_MAC);
}

void sb_anchor_name(struct sb_counter_value *value, const struct sb_record *record,
                    const uint8_t master[static SB_KEY_BYTES])
{
    sb_anchor_encode(value, record->uuid, record->rekey.generation, sb_tip_version(record),
                     sb_tip_hash(record), master);
}

void sb_anchor_retire(struct sb_counter_value *value, const uint8_t uuid[static SB_UUID_BYTES],
                      uint64_t version, const uint8_t master[static SB_KEY_BYTES])
{
    sb_anchor_encode(value, uuid, 0, version, NULL, master);
}

static bool has_magic(const struct sb_counter_value *value)
{
    return memcmp(value->bytes, SB_COUNTER_MAGIC, SB_COUNTER_MAGIC_BYTES) == 0;
}

static bool claims_uuid(const struct sb_counter_value *value, const uint8_t *uuid)
{
    return has_magic(value) && memcmp(value->bytes + AT_UUID, uuid, SB_UUID_BYTES) == 0;
}

uint64_t sb_anchor_version(const struct sb_counter_value *value,
                           const uint8_t uuid[static SB_UUID_BYTES])
{
    return claims_uuid(value, uuid) ? sb_get_le64(value->bytes + AT_VERSION) : 0;
}

bool sb_anchor_is_authentic(const struct sb_counter_value *value,
                            const uint8_t master[static SB_KEY_BYTES])
{
    uint8_t mac[SB_HASH_BYTES];
    sb_derive(mac, master, "counter", value->bytes, AT_MAC);
    return sb_equal(mac, value->bytes + AT_MAC, sizeof(mac));
}

bool sb_anchor_names(const struct sb_counter_value *value, const struct sb_record *record,
                     const uint8_t master[static SB_KEY_BYTES])
{
    struct sb_counter_value name;
    sb_anchor_name(&name, record, master);
    return sb_equal(&name, value, sizeof(name));
}

/* Whether the value has the version and the hash of the record, or of one of its deltas. */
static bool points_into(const struct sb_counter_value *value, const struct sb_record *record)
{
    uint64_t steps = sb_anchor_version(value, record->uuid) - record->version;
    return steps <= record->deltas && !value->bytes[AT_RETIRED] &&
           memcmp(value->bytes + AT_HASH, steps ? record->delta_hashes[steps - 1] : record->hash,
                  SB_HASH_BYTES) == 0;
}

bool sb_anchor_claims(const struct sb_counter_value *value, const struct sb_record *record)
{
    if (!claims_uuid(value, record->uuid))
        return false;
    if (value->bytes[AT_RETIRED])
        return sb_anchor_version(value, record->uuid) <= sb_tip_version(record);
    return points_into(value, record) || memcmp(value, &record->base, sizeof(*value)) == 0;
}

/* Nothing authenticates such a value, so this only chooses among refusals. */
static enum sb_standing judge_other_generation(const struct sb_counter_value *value,
                                               const struct sb_record *record)
{
    uint32_t generation = sb_get_le32(value->bytes + AT_GENERATION);
    uint64_t version = sb_anchor_version(value, record->uuid);
    bool ahead = generation > record->rekey.generation && version > sb_tip_version(record) &&
                 version < INT64_MAX / 2;
    return ahead ? SB_STANDING_AHEAD : SB_STANDING_UNREACHABLE;
}

enum sb_standing sb_anchor_judge(const struct sb_counter_value *value,
                                 const struct sb_record *record,
                                 const uint8_t master[static SB_KEY_BYTES])
{
    if (has_magic(value) && !claims_uuid(value, record->uuid))
        return SB_STANDING_FOREIGN;
    /* The base of a rekey's first records has the old key's MAC, and the record vouches for it. */
    if (has_magic(value) && sb_equal(value, &record->base, sizeof(*value)))
        return SB_STANDING_CURRENT;
    if (!sb_anchor_is_authentic(value, master))
        return judge_other_generation(value, record);
    if (points_into(value, record))
        return SB_STANDING_CURRENT;
    if (value->bytes[AT_RETIRED])
        return SB_STANDING_RETIRED;

    uint64_t version = sb_anchor_version(value, record->uuid);
    if (version > sb_tip_version(record))
        return SB_STANDING_AHEAD;
    if (version < sb_anchor_version(&record->base, record->uuid))
        return SB_STANDING_BEHIND;
    return SB_STANDING_FORKED;
}

bool sb_standing_is_rollback(enum sb_standing standing)
{
    return standing == SB_STANDING_AHEAD || standing == SB_STANDING_FORKED ||
           standing == SB_STANDING_RETIRED;
}

const char *sb_standing_name(enum sb_standing standing)
{
    static const char *const names[] = {
        [SB_STANDING_CURRENT] = "current", [SB_STANDING_NONE] = "none",
        [SB_STANDING_AHEAD] = "ahead",     [SB_STANDING_FORKED] = "forked",
        [SB_STANDING_RETIRED] = "retired", [SB_STANDING_BEHIND] = "behind",
        [SB_STANDING_FOREIGN] = "foreign", [SB_STANDING_UNREACHABLE] = "unreachable",
    };
    return names[standing];
}

enum sb_status sb_anchor_explain(enum sb_standing standing, const struct sb_counter_value *value,
                                 const struct sb_record *record, const char *volume,
                                 const char *counter, struct sb_error *error)
{
    static const char *const rollbacks[] = {
        [SB_STANDING_AHEAD] = "is ahead, at",
        [SB_STANDING_FORKED] = "follows another history, at",
        [SB_STANDING_RETIRED] = "was retired by sb-ctl counter set, at",
    };
    uint64_t version = sb_anchor_version(value, record->uuid);
    char owner[SB_UUID_TEXT];

    switch (standing) {
    case SB_STANDING_CURRENT:
    case SB_STANDING_NONE:
        break;
    case SB_STANDING_AHEAD:
    case SB_STANDING_FORKED:
    case SB_STANDING_RETIRED:
        return sb_fail(error, SB_ROLLBACK,
                       "rollback: %s is at version %" PRIu64 ", but its counter %s %s version "
                       "%" PRIu64 "; if you restored this copy yourself, accept it with %s, "
                       "or look at it with %s",
                       volume, sb_tip_version(record), counter, rollbacks[standing], version,
                       sb_term(FORCE), sb_term(RESCUE));
    case SB_STANDING_BEHIND:
        return sb_fail(error, SB_ROLLBACK,
                       "%s is at version %" PRIu64 ", but its counter %s is behind, at version "
                       "%" PRIu64 ": it is an old counter, or was put back; if there is no newer "
                       "one and you trust this copy, re-anchor it with sb-ctl counter set",
                       volume, sb_tip_version(record), counter, version);
    case SB_STANDING_FOREIGN:
        return sb_fail(error, SB_ROLLBACK,
                       "%s is at version %" PRIu64 ", but the counter %s belongs to volume %s, at "
                       "version %" PRIu64 "; check that this is the right disk, and the right "
                       "counter",
                       volume, sb_tip_version(record), counter,
                       sb_uuid_text(owner, value->bytes + AT_UUID),
                       sb_get_le64(value->bytes + AT_VERSION));
    case SB_STANDING_UNREACHABLE:
        return sb_fail(error, SB_UNREACHABLE,
                       "%s is at version %" PRIu64 ", but its counter %s is empty or damaged; if "
                       "you trust this copy, bind a new counter with sb-ctl counter set",
                       volume, sb_tip_version(record), counter);
    }
    return SB_OK;
}
