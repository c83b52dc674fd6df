/* Moving the flakes of some spares to their homes, in batches whose I/O overlaps. */
#pragma once

#include "volume/core/workspace.h"
#include "volume/tree/held.h"

struct sb_moved {
    unsigned flakes;
    bool blocked; /* a flake stayed, because a commit still refers to its home place */
    int error;    /* why a flake stayed otherwise */
};

/* What moving needs, made at open. */
struct sb_move_memory {
    uint8_t buffer[SB_NUGGET_BYTES];
    uint64_t flakes[SB_MAX_SPARES * SB_NUGGET_FLAKES];
};

/*
 * Under the lock, with the settler's token; may wait. `spares` has a bit for each. An error means
 * that the tree could not take the change.
 */
int sb_move_home(struct sb_volume *volume, const struct sb_bits *spares,
                 struct sb_move_memory *memory, struct sb_moved *moved);
