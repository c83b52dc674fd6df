/* Recovery's second half: from the checkpoint that was chosen to the end of its log, in memory. */
#pragma once

#include "volume/volume.h"

/*
 * Without the lock, before the volume is shared. `anchor` is what the counter holds, or zeros. With
 * `force` it gives up the leaves that cannot be read, and takes the last delta unchecked if it
 * must.
 */
enum sb_status sb_replay(struct sb_volume *volume, const struct sb_counter_value *anchor,
                         bool force, struct sb_error *error);
