/* Giving space back to the store. Under the lock; both may wait. */
#pragma once

#include "volume/volume.h"

/* Discards the places that the commit in flight frees, once it is durable and before they are. */
void sb_discard_freed(struct sb_volume *volume);

/* Empties a destroyed region, and discards all of its places. */
int sb_discard_region(struct sb_volume *volume, unsigned region);
