/* The background threads: when they commit, settle, convert and patrol. */
#pragma once

#include "volume/volume.h"

/* Without the lock. After a stop the volume works on, with its callers doing everything. */
enum sb_status sb_keeper_start(struct sb_volume *volume, struct sb_error *error);
void sb_keeper_stop(struct sb_volume *volume);

/* Under the lock. Wakes whichever thread a change has made work for. */
void sb_keeper_nudge(struct sb_volume *volume);

/* Under the lock. When a timed bump must start, or UINT64_MAX. */
uint64_t sb_keeper_bump_deadline(const struct sb_volume *volume);
