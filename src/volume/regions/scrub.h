/*
 * The end of a rekey: zeroing every free place, since it may hold ciphertext of the old keys. All
 * that any commit refers to must be of the new generation by then, and no nugget may adopt, or a
 * slot could pass from the part that is still to do into the part that is done.
 *
 * Everything here is called under the lock with no claim and no workspace, and may wait.
 */
#pragma once

#include "volume/volume.h"

struct sb_scrub {
    uint64_t position;   /* a leaf; or after the last, a spare; or after those, the fixed places */
    uint64_t unwritable; /* blocks that had to be left as they were */
};

/* The position at which all is done. */
uint64_t sb_scrub_end(const struct sb_volume *volume);

/* Does a little, and moves on. What it wrote is durable after the next barrier. */
int sb_scrub_step(struct sb_volume *volume, struct sb_scrub *scrub);
