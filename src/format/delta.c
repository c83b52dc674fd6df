#include "format/delta.h"

static const char magic[8] = {'S', 'B', 'X', 'D', 'E', 'L', 'T', 'A'};

/* The MAC and the hash follow the runs at once, so that a short delta costs little to seal. */
enum {
    AT_VERSION = 8,
    AT_PREVIOUS = 16,
    AT_KEYCOUNT = 48,
    AT_LENGTH = 60,
    AT_RUNS = 64,

    RUN_COUNT = 6,
    RUN_CLEAN = 7,
};
_Static_assert(AT_RUNS + SB_DELTA_ROOM + 2 * SB_HASH_BYTES == SB_BLOCK_BYTES, "a delta is a block");

static void crypt_runs(uint8_t *out, const uint8_t *in, const struct sb_delta *delta,
                       const uint8_t *master)
{
    uint8_t key[SB_KEY_BYTES];
    sb_derive(key, master, "delta key", delta->keycount, SB_KEYCOUNT_BYTES);
    sb_crypt_once(out, in, delta->length, key);
    sb_wipe(key, sizeof(key));
}

void sb_delta_encode(uint8_t block[static SB_BLOCK_BYTES], struct sb_delta *delta,
                     const uint8_t master[static SB_KEY_BYTES])
{
    size_t used = AT_RUNS + delta->length;
    memset(block, 0, SB_BLOCK_BYTES);
    memcpy(block, magic, sizeof(magic));
    sb_put_le64(block + AT_VERSION, delta->version);
    memcpy(block + AT_PREVIOUS, delta->previous, SB_HASH_BYTES);
    memcpy(block + AT_KEYCOUNT, delta->keycount, SB_KEYCOUNT_BYTES);
    sb_put_le32(block + AT_LENGTH, (uint32_t)delta->length);
    crypt_runs(block + AT_RUNS, delta->runs, delta, master);
    sb_derive(block + used, master, "delta", block, used);
    sb_hash(delta->hash, block, used + SB_HASH_BYTES);
    memcpy(block + used + SB_HASH_BYTES, delta->hash, SB_HASH_BYTES);
}

bool sb_delta_decode(struct sb_delta *delta, const uint8_t block[static SB_BLOCK_BYTES],
                     const uint8_t *master)
{
    delta->length = sb_get_le32(block + AT_LENGTH);
    if (memcmp(block, magic, sizeof(magic)) != 0 || delta->length > SB_DELTA_ROOM)
        return false;
    size_t used = AT_RUNS + delta->length;
    sb_hash(delta->hash, block, used + SB_HASH_BYTES);
    if (memcmp(delta->hash, block + used + SB_HASH_BYTES, SB_HASH_BYTES) != 0)
        return false;

    delta->version = sb_get_le64(block + AT_VERSION);
    memcpy(delta->previous, block + AT_PREVIOUS, SB_HASH_BYTES);
    memcpy(delta->keycount, block + AT_KEYCOUNT, SB_KEYCOUNT_BYTES);
    if (!master)
        return true;
    uint8_t mac[SB_HASH_BYTES];
    sb_derive(mac, master, "delta", block, used);
    if (!sb_equal(mac, block + used, sizeof(mac)))
        return false;
    crypt_runs(delta->runs, block + AT_RUNS, delta, master);
    return true;
}

bool sb_delta_add(struct sb_delta *delta, const struct sb_layout *layout,
                  const struct sb_delta_run *run)
{
    size_t length = run->entries ? (size_t)run->count * layout->entry_bytes : 0;
    if (SB_RUN_HEAD_BYTES + length > SB_DELTA_ROOM - delta->length)
        return false;
    uint8_t *head = delta->runs + delta->length;
    sb_put_le64(head, run->first);
    head[RUN_COUNT] = (uint8_t)run->count;
    head[RUN_CLEAN] = !run->entries;
    if (run->entries)
        memcpy(head + SB_RUN_HEAD_BYTES, run->entries, length);
    delta->length += SB_RUN_HEAD_BYTES + length;
    return true;
}

bool sb_delta_next(const struct sb_delta *delta, const struct sb_layout *layout, size_t *at,
                   struct sb_delta_run *run)
{
    if (delta->length - *at < SB_RUN_HEAD_BYTES)
        return false;
    const uint8_t *head = delta->runs + *at;
    run->first = sb_get_le64(head) & ((UINT64_C(1) << 8 * RUN_COUNT) - 1);
    run->count = head[RUN_COUNT];
    run->entries = head[RUN_CLEAN] ? NULL : head + SB_RUN_HEAD_BYTES;
    size_t length = run->entries ? (size_t)run->count * layout->entry_bytes : 0;
    if (run->count == 0 || run->first % layout->leaf_flakes + run->count > layout->leaf_flakes ||
        head[RUN_CLEAN] > 1 || length > delta->length - *at - SB_RUN_HEAD_BYTES ||
        !sb_entries_are_sound(layout, head + SB_RUN_HEAD_BYTES, length))
        return false;
    *at += SB_RUN_HEAD_BYTES + length;
    return true;
}
