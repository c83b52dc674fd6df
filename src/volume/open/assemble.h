/* Building and freeing a volume in memory, for format, open and rebinding. Without the lock. */
#pragma once

#include "volume/volume.h"

/* Keys and locks, and no state yet. */
enum sb_status sb_volume_new(struct sb_volume **volume, struct sb_store *store,
                             const struct sb_keyring *keyring,
                             const struct sb_open_options *options, struct sb_error *error);

/* Allocates all else that I/O needs. */
enum sb_status sb_volume_equip(struct sb_volume *volume, const struct sb_open_options *options,
                               struct sb_error *error);

/* Writes nothing. NULL is ignored. */
void sb_volume_free(struct sb_volume *volume);
