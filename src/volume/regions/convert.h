/*
 * The forward strategy: bringing nuggets under the active cipher. A write always uses that cipher.
 * The rest of a touched nugget follows in the background, when clients pause or at a fraction of
 * their rate. So no request waits for it, and a stream does not re-cipher what it will overwrite.
 *
 * Everything here is called under the lock with no claim and no workspace, and may wait.
 */
#pragma once

#include "volume/volume.h"

/* `forward` is as in struct sb_open_options. */
int sb_convert_new(struct sb_volume *volume, unsigned forward);

/* Whenever the active cipher has changed. */
void sb_convert_restart(struct sb_volume *volume);

/*
 * Brings flakes of one leaf under their region's cipher and present key. One that cannot be read
 * stays as it is; if it has the old key, `*missed` is its error.
 */
int sb_convert_flakes(struct sb_volume *volume, unsigned region, uint64_t first, unsigned count,
                      int *missed);

void sb_convert_touch(struct sb_volume *volume, uint64_t length, uint64_t offset, bool is_read);

/* The converter's task. Does a little that is due. Returns when to call again: 0, a time, or
 * UINT64_MAX once woken. */
uint64_t sb_convert_step(struct sb_volume *volume);

/* Converts the nuggets that were touched, until sb_now_ms() reaches the deadline. */
void sb_convert_drain(struct sb_volume *volume, uint64_t deadline);
