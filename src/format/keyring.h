/*
 * Key slots: from a passphrase to the master key. Editing them needs no open volume: unlock a
 * keyring, change it, and write what it encodes, with sb_header_write() or sb_volume_set_header().
 */
#pragma once

#include "format/header.h"

/* An authenticated header and its master key, in guarded memory. */
struct sb_keyring {
    struct sb_header header;
    struct sb_header_block block; /* as last read or encoded */
    int opened_slot;
    uint8_t master[SB_KEY_BYTES];
};

struct sb_passphrase {
    const void *bytes;
    size_t length;
};

/* Tries `slot`, or all with SB_ANY_SLOT, in `count` copies. A wrong key is SB_DENIED. */
enum sb_status sb_keyring_unlock(struct sb_keyring **keyring, const struct sb_header_block *copies,
                                 size_t count, const struct sb_passphrase *passphrase, int slot,
                                 const char *name, struct sb_error *error);

/*
 * Fills slot `*slot`, used or not; with SB_ANY_SLOT, the first free one, and says which. Nothing
 * changes unless the new slot has been seen to open, so Argon2 runs twice.
 */
enum sb_status sb_keyring_set_slot(struct sb_keyring *keyring, int *slot,
                                   const struct sb_passphrase *passphrase,
                                   const struct sb_cost *cost, struct sb_error *error);

/* Of a slot of another kind, clears the whole run. */
void sb_keyring_clear_slot(struct sb_keyring *keyring, int slot);

/* Puts a backup's key slots into `header`, and makes that the keyring's. Format 1 drops other
 * kinds. */
void sb_keyring_take_all_but_slots(struct sb_keyring *backup, const struct sb_header *header);

/* Encodes the header under the next sequence number, and returns &keyring->block. */
const struct sb_header_block *sb_keyring_encode(struct sb_keyring *keyring);

void sb_keyring_free(struct sb_keyring *keyring);

/* A random master key and UUID, and no key slots, in format 1. */
enum sb_status sb_keyring_new(struct sb_keyring **keyring, unsigned entry_bytes, unsigned spares,
                              struct sb_error *error);

/* Takes the block as the keyring's header if it is authentic and newer. */
void sb_keyring_follow(struct sb_keyring *keyring, const struct sb_header_block *block);
