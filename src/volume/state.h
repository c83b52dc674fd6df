/*
 * An open volume, as the files of this module share it.
 *
 * One mutex, `lock`, guards everything that changes. It is never held across cryptography or I/O.
 * A function marked "under the lock" is entered and left with it held; one that "may wait" lets go
 * of it in between.
 */
#pragma once

#include <stdatomic.h>

#include "base/log.h"
#include "volume/claim.h"
#include "volume/commit.h"
#include "volume/convert.h"
#include "volume/record.h"
#include "volume/settle.h"
#include "volume/spares.h"
#include "volume/tree.h"
#include "volume/work.h"

/* In guarded memory. */
struct sb_secrets {
    struct sb_keyring keyring; /* its header changes under the commit token */
    uint8_t tree_key[SB_KEY_BYTES];
    uint8_t wrap_key[SB_KEY_BYTES];
    uint8_t region_keys[SB_MAX_REGIONS][SB_KEY_BYTES]; /* use one only under a claim */
    uint8_t counter_secret[SB_KEY_BYTES];
    uint8_t device_key[SB_KEY_BYTES];
};

enum {
    SB_RECENT_REPORTS = 32
};

struct sb_volume {
    /* Fixed once the volume is open. */
    struct sb_store *store;
    struct sb_counter *counter; /* NULL for a rescue; used under the commit token */
    struct sb_secrets *secrets;
    struct sb_layout layout;
    unsigned bump;
    bool read_only;
    bool threads;
    uint8_t first_keycount[SB_KEYCOUNT_BYTES];

    _Atomic uint64_t sealings;
    _Atomic uint64_t store_read_bytes, store_written_bytes, integrity_errors;
    _Atomic uint64_t reported[SB_RECENT_REPORTS];
    _Atomic unsigned reports;

    pthread_mutex_t lock;
    struct sb_record record; /* the current state: what the next commit will say */
    struct sb_tree tree;
    struct sb_spares spares;
    struct sb_claims claims;
    struct sb_workshop workshop;
    struct sb_commit commit;
    struct sb_settler settler;
    struct sb_converter converter;
    struct sb_statistics statistics;
    unsigned discard; /* non-zero: commits discard the places that they free */
    bool stopping;
    struct sb_error failure; /* why it turned read-only */
    bool failure_may_pass;   /* it is a bump in doubt, which is being repeated */
    unsigned foreign_copies; /* a bit for each that the patrol has logged */
};

static inline void sb_lock(struct sb_volume *volume)
{
    pthread_mutex_lock(&volume->lock);
}

static inline void sb_unlock(struct sb_volume *volume)
{
    pthread_mutex_unlock(&volume->lock);
}

static inline const uint8_t *sb_master(const struct sb_volume *volume)
{
    return volume->secrets->keyring.master;
}

/* Under the lock. */
static inline bool sb_is_writable(const struct sb_volume *volume)
{
    return !volume->read_only && volume->failure.status == SB_OK;
}

/* Under the lock. The same for a person: SB_OK, or why not. */
enum sb_status sb_need_writable(const struct sb_volume *volume, struct sb_error *error);

/* Under the lock; may wait, since nothing logs with the lock held. */
#define SB_LOG_UNLOCKED(volume, ...) (sb_unlock(volume), sb_log(__VA_ARGS__), sb_lock(volume))

/* The rest are called without the lock. */

/* Whether the damage at this offset on the store has not been logged lately. */
bool sb_is_news(struct sb_volume *volume, uint64_t offset);

/* A keycount that this volume has never used. */
void sb_next_keycount(struct sb_volume *volume, uint8_t keycount[static SB_KEYCOUNT_BYTES]);

/* Turns the volume read-only for good, and logs why. */
void sb_give_up(struct sb_volume *volume, const struct sb_error *why);

/* The store, with its traffic counted. A lost store and a failed barrier give the volume up. */
int sb_load(struct sb_volume *volume, const struct sb_io *ios, size_t count);
int sb_save(struct sb_volume *volume, const struct sb_io *ios, size_t count);
int sb_barrier(struct sb_volume *volume);

/* Appends a block to a list of transfers, as part of the last one where it continues that. */
static inline void sb_io_append(struct sb_io *ios, size_t *count, uint8_t *block, uint64_t offset)
{
    struct sb_io *last = *count ? &ios[*count - 1] : NULL;
    if (last && last->offset + last->length == offset &&
        (uint8_t *)last->buffer + last->length == block)
        last->length += SB_BLOCK_BYTES;
    else
        ios[(*count)++] = (struct sb_io){block, SB_BLOCK_BYTES, offset};
}
