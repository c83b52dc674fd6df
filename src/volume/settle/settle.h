/*
 * Settling: emptying spares, by adoption or by copying flakes home. One thread settles at a time.
 * Everything here is called under the lock with no claim and no workspace, and may wait.
 */
#pragma once

#include "volume/volume.h"

int sb_settle_new(struct sb_volume *volume);
void sb_settle_free(struct sb_volume *volume);

/* How long a writer of scattered flakes should wait first, so that settling keeps up. */
uint64_t sb_settle_pace_ns(struct sb_volume *volume, unsigned flakes);

/* Wakes the committer or the settler, if a change has made work for it. */
void sb_settle_note_change(struct sb_volume *volume);

/* Forgets every parked flake, and finds them again. No commit may be in flight, or due. */
int sb_settle_find_parked_anew(struct sb_volume *volume);

/* Reads on through the leaves with "parked below". It makes the spares known, or logs why not. */
int sb_settle_find_parked(struct sb_volume *volume);

/* The settler's task. Settles, if spares are about to run short; returns when to call again. */
uint64_t sb_settle_step(struct sb_volume *volume);

/* For a writer that found no place: commits and settles. An error means that nothing can help. */
int sb_settle_make_room(struct sb_volume *volume);

/* Adopts the spare that is lent to this nugget, if that now holds all of it. */
void sb_settle_full_loan(struct sb_volume *volume, uint64_t nugget);
