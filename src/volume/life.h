/* Building and freeing a volume in memory, for format, open and rebinding. Without the lock. */
#pragma once

#include "volume/record.h"

/* Keys and locks, and no state yet. */
enum sb_status sb_volume_new(struct sb_volume **volume, struct sb_store *store,
                             const struct sb_keyring *keyring,
                             const struct sb_open_options *options, struct sb_error *error);

/* Makes a record the current state, and unwraps its keys. Another may still replace it. */
enum sb_status sb_volume_assume(struct sb_volume *volume, const struct sb_record *record,
                                struct sb_error *error);

/* Allocates all else that I/O needs. */
enum sb_status sb_volume_equip(struct sb_volume *volume, const struct sb_open_options *options,
                               struct sb_error *error);

/* Writes nothing. NULL is ignored. */
void sb_volume_free(struct sb_volume *volume);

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
