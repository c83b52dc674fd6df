/* Which flakes' entries have changed since the last delta, for as long as one delta can say it. */
#pragma once

#include "format/delta.h"
#include "volume/tree/tree.h"

/* All under the lock. */
int sb_changes_new(struct sb_volume *volume);

/* The leaf is in the open transaction, and so stays pinned until the next checkpoint. */
void sb_changes_note(struct sb_volume *volume, const struct sb_page *leaf, uint64_t flake);

/* Puts the entries, as they are now, into a delta. False if it takes a checkpoint to record them.
 */
bool sb_changes_describe(const struct sb_volume *volume, struct sb_delta *delta);

void sb_changes_clear(struct sb_volume *volume);
