/* Verifying, as repair needs it: with a list of where to look again. */
#pragma once

#include "base/list.h"
#include "volume/admin.h"
#include "volume/work.h"

/* A page above the leaves with a bad copy; or, at level 0, a disk's leaf with any bad flake. */
struct sb_suspect {
    unsigned level;
    unsigned disk;
    uint64_t index; /* of the page, or of the leaf's first flake on the disk */
};

/* Without the lock. `suspects` may be NULL; the caller frees it in any case. */
enum sb_status sb_verify(struct sb_volume *volume, const struct sb_progress *progress,
                         struct sb_findings *findings, struct sb_list *suspects,
                         struct sb_error *error);

enum {
    SB_WHOLE = -1
};

/*
 * Under the lock; may wait. Gives each flake of one leaf of a region its sb_damage, or SB_WHOLE.
 * Returns how many hold data.
 */
unsigned sb_verify_leaf(struct sb_volume *volume, struct sb_work *work, uint64_t first,
                        unsigned count, int *damage);
