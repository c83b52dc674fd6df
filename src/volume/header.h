/*
 * The header, and its key slots. Editing slots needs no open volume: unlock a keyring, change it,
 * and write what it encodes, with sb_header_write() or sb_volume_set_header().
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "base/text.h"
#include "crypto/keys.h"
#include "store/store.h"

enum {
    SB_FORMAT_VERSION = 1,
    SB_HEADER_BYTES = 4096,
    SB_HEADER_COPIES = 2,
    SB_KEY_SLOTS = 32,
    SB_ANY_SLOT = -1,
};

struct sb_key_slot {
    bool used;
    struct sb_cost cost;
    uint8_t salt[SB_SALT_BYTES];
    uint8_t wrapped[SB_WRAPPED_BYTES];
};

struct sb_header {
    uint32_t format;
    uint64_t sequence;
    uint8_t uuid[SB_UUID_BYTES];
    uint32_t record_bytes; /* of a flake's record: 32, or 256 where Freestyle is permitted */
    uint32_t spares;
    uint64_t optional_features;
    struct sb_key_slot slots[SB_KEY_SLOTS];
};

/* One copy as it is on the store. A header backup is these bytes. */
struct sb_header_block {
    uint8_t bytes[SB_HEADER_BYTES];
};

/* Whether the block starts with the header's magic. */
bool sb_header_recognise(const struct sb_header_block *block);

/*
 * Checks the checksum and bounds every field, with no key. Damage is SB_INTEGRITY; no magic, or a
 * format or feature that is too new, SB_IO. `name` is for the message.
 */
enum sb_status sb_header_decode(struct sb_header *header, const struct sb_header_block *block,
                                const char *name, struct sb_error *error);

/* Reads both copies, a bad one repeatedly; an unreadable one is zeros. Fails unless one decodes. */
enum sb_status sb_header_read(struct sb_header_block copies[static SB_HEADER_COPIES],
                              struct sb_store *store, struct sb_error *error);

/* Decodes the newest of `count` copies that decode. Nothing in it is authenticated. */
enum sb_status sb_header_newest(struct sb_header *header, const struct sb_header_block *copies,
                                size_t count, const char *name, struct sb_error *error);

/* Replaces both copies, one at a time and the worse one first, reading each back after a barrier.
 */
enum sb_status sb_header_write(struct sb_store *store, const struct sb_header_block *block,
                               struct sb_error *error);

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

void sb_keyring_clear_slot(struct sb_keyring *keyring, int slot);

/* Encodes the header under the next sequence number, and returns &keyring->block. */
const struct sb_header_block *sb_keyring_encode(struct sb_keyring *keyring);

/* Whether the block carries this keyring's MAC. */
bool sb_keyring_owns(const struct sb_keyring *keyring, const struct sb_header_block *block);

void sb_keyring_free(struct sb_keyring *keyring);
