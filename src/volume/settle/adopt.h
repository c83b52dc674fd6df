/*
 * Adoption: a spare becomes a nugget's home, and the old home becomes that spare. No data moves.
 * The flakes in the spare are then at home, and those left in the old home are parked, to be
 * copied home like any others.
 */
#pragma once

#include "volume/core/workspace.h"

/*
 * Adopts the spare if it holds more of one nugget than that nugget's home does, and nothing else.
 * Under the lock, with no claim and with room to change the tree; may wait.
 */
void sb_adopt(struct sb_volume *volume, struct sb_workspace *work, unsigned spare);
