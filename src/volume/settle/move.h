/* Moving the flakes of a spare to their homes, in batches whose I/O overlaps. */
#pragma once

#include "volume/core/workspace.h"

struct sb_moved {
    unsigned flakes;
    bool blocked; /* a flake stayed, because a commit still refers to its home place */
    int error;    /* why a flake stayed otherwise */
};

/*
 * Under the lock, with the settler's token; may wait. `buffer` has room for a spare. An error
 * means that the tree could not take the change.
 */
int sb_move_home(struct sb_volume *volume, unsigned spare, uint8_t *buffer, struct sb_moved *moved);
