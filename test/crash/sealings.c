#include "crash/sealings.h"

#include <string.h>

#include "base/bytes.h"
#include "base/util.h"
#include "crypto/cipher.h"
#include "support/image.h"

/* 128 bits of a key, and the nonces that it has sealed under. */
struct entry {
    uint64_t key[2];
    uint64_t nonces[4];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct entry *table;
static size_t room, keys;
static struct sealings tally;

static bool is_used(const struct entry *entry)
{
    return !sb_is_zero(entry->nonces, sizeof(entry->nonces));
}

static struct entry *place_of(const uint64_t key[2])
{
    size_t i = (size_t)(key[0] % room);
    while (is_used(&table[i]) && memcmp(table[i].key, key, sizeof(table[i].key)) != 0)
        i = (i + 1) % room;
    return &table[i];
}

static void enlarge(void)
{
    struct entry *old = table;
    size_t old_room = room;
    room = SB_MAX(2 * room, 1024);
    table = memset(must_resize(NULL, room, sizeof(*table)), 0, room * sizeof(*table));
    for (size_t i = 0; i < old_room; i++) {
        if (is_used(&old[i]))
            *place_of(old[i].key) = old[i];
    }
    free(old);
}

static void record(const struct sb_run *run)
{
    const uint64_t key[2] = {sb_get_le64(run->key), sb_get_le64(run->key + 8)};
    SB_LOCKED(&lock);
    if (2 * keys >= room)
        enlarge();
    struct entry *entry = place_of(key);
    keys += !is_used(entry);
    memcpy(entry->key, key, sizeof(key));
    for (unsigned nonce = run->index; nonce < run->index + run->count; nonce++) {
        tally.count++;
        tally.repeats += entry->nonces[nonce / 64] >> nonce % 64 & 1;
        entry->nonces[nonce / 64] |= UINT64_C(1) << nonce % 64;
    }
}

__typeof__(sb_cipher_seal) __real_sb_cipher_seal, __wrap_sb_cipher_seal;

int __wrap_sb_cipher_seal(struct sb_engine *engine, const struct sb_cipher *cipher,
                          const struct sb_run *run)
{
    record(run);
    return __real_sb_cipher_seal(engine, cipher, run);
}

struct sealings sealings_take(void)
{
    SB_LOCKED(&lock);
    struct sealings taken = tally;
    free(table);
    table = NULL;
    room = keys = 0;
    tally = (struct sealings){0};
    return taken;
}
