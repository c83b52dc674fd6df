/*
 * Rebuilding what one mirror has lost from another, while the volume serves. Everything here is
 * called under the lock, with no claim and no workspace, and may wait.
 */
#pragma once

#include "volume/io/change.h"

/* Whether the set has several mirrors, and the volume rebuilds them. */
bool sb_can_rebuild(const struct sb_volume *volume, unsigned regions);

/*
 * Replaces each mirror's leaf of this flake that keeps failing while another mirror can stand in
 * for it, and rebuilds its flakes.
 */
void sb_rebuild_leaves(struct sb_volume *volume, unsigned regions, uint64_t flake);

/*
 * Writes anew, in each mirror that lacks them, those of a leaf's flakes that another has. What it
 * cannot do is left to the next read.
 */
void sb_rebuild_flakes(struct sb_volume *volume, unsigned regions, uint64_t first, unsigned count);
