/* A snapshot: the changed pages as a commit writes them, while clients go on changing the tree. */
#pragma once

#include "volume/tree/tree.h"

struct sb_snapshot {
    size_t count;
    struct sb_page **pages; /* children before parents */
    struct sb_link *links;  /* theirs, once sealed */
    uint8_t *bytes;
    struct sb_io *ios; /* that write it, once sealed */
    size_t io_count;
};

int sb_snapshot_init(struct sb_snapshot *snapshot, const struct sb_volume *volume);
void sb_snapshot_destroy(struct sb_snapshot *snapshot);

/* Under the lock. Takes every changed page, and leaves the tree with none. */
void sb_snapshot_take(struct sb_snapshot *snapshot, struct sb_volume *volume);

/* With the commit token, and without the lock. Seals each page into its parent, up to `roots`. */
int sb_snapshot_seal(struct sb_snapshot *snapshot, struct sb_volume *volume, uint8_t *roots);

/* Under the lock, once it is durable. Gives the tree the new links, and frees the held places. */
void sb_snapshot_finish(const struct sb_snapshot *snapshot, struct sb_volume *volume);
