/* An open volume's keys, and what is opened with them. Without the lock. */
#pragma once

#include "volume/core/state.h"

/* In guarded memory. */
struct sb_secrets {
    struct sb_keyring keyring; /* its header changes under the commit token */
    uint8_t tree_key[SB_KEY_BYTES];
    uint8_t wrap_key[SB_KEY_BYTES];
    uint8_t region_keys[SB_MAX_REGIONS][SB_KEY_BYTES]; /* use one only under a claim */
    uint8_t counter_secret[SB_KEY_BYTES];
    uint8_t device_key[SB_KEY_BYTES];
};

static inline const uint8_t *sb_master(const struct sb_volume *volume)
{
    return volume->secrets->keyring.master;
}

/* Copies the keyring, and derives the rest. 0 or -ENOMEM. */
int sb_keys_new(struct sb_volume *volume, const struct sb_keyring *keyring);

/* Takes a record's region keys in place of the present ones. False if one does not unwrap. */
bool sb_keys_unwrap(struct sb_volume *volume, const struct sb_record *record);

/* A keycount that this volume has never used. */
void sb_next_keycount(struct sb_volume *volume, uint8_t keycount[static SB_KEYCOUNT_BYTES]);

/* Gives a region a new random key. */
void sb_region_new_key(struct sb_volume *volume, struct sb_record *record, unsigned region);

/*
 * Opens a counter. An RPMB's key is the binding's, or else the one in `record`. With mode CREATE,
 * `record` takes the counter's address and key.
 */
enum sb_status sb_volume_open_counter(struct sb_volume *volume, struct sb_counter **counter,
                                      struct sb_record *record, const struct sb_binding *binding,
                                      enum sb_counter_mode mode,
                                      const struct sb_open_options *options,
                                      struct sb_error *error);
