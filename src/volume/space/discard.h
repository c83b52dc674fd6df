/* Giving space back to the store. Under the lock; both may wait. */
#pragma once

#include "volume/tree/snapshot.h"

/* Discards what the commit in flight trims or empties, once it is durable and before that is free.
 */
void sb_discard_freed(struct sb_volume *volume, const struct sb_snapshot *snapshot);

/* For a region with no flake left. Its nuggets never adopt again, so their homes stay theirs. */
int sb_discard_homes(struct sb_volume *volume, const struct sb_region *region);
