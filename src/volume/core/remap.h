/*
 * Blocks that cannot be written, and the reserve blocks that stand in for them, as in a disk's own
 * defect list. Any thread may call these, without the lock.
 *
 * A block is remapped only while it is being written, so no commit refers to it (Rule 1). The list
 * as it is at any later time therefore serves the last commit as well.
 */
#pragma once

#include <pthread.h>

#include "format/record.h"
#include "store/store.h"

struct sb_remaps {
    pthread_mutex_t adding;
    _Atomic unsigned count; /* the list only grows, and an offset is set before it is counted */
    uint64_t offsets[SB_RESERVE_BLOCKS];
};

/* Before the volume is shared. */
void sb_remaps_assume(struct sb_remaps *remaps, const struct sb_record *record);

/* Puts the list into a record, and says whether that changed it. */
bool sb_remaps_note(const struct sb_remaps *remaps, struct sb_record *record);

typedef int sb_transfer(struct sb_store *store, const struct sb_io *ios, size_t count);

/* Runs a read, a write or a discard, with each remapped block replaced by its reserve block. */
int sb_remaps_apply(const struct sb_remaps *remaps, struct sb_store *store, sb_transfer *transfer,
                    const struct sb_io *ios, size_t count);

/*
 * For a block whose write has just failed. Returns 1 if it is now remapped and written, 0 if the
 * fault has passed and it is written, or else the store's error.
 */
int sb_remaps_add(struct sb_remaps *remaps, struct sb_store *store, const struct sb_io *block);

/* Whether a write's error may be the fault of one block, and not of the whole store. */
bool sb_may_be_bad_block(int error);
