/*
 * Reading and changing flakes, at the same position in a set of regions: a change reaches all of
 * them in one transaction, and a read takes each flake from any that has it whole.
 *
 * `regions` has a bit for each; destroyed ones are passed over. Flakes are numbered from the start
 * of the region. Everything here is called under the lock with no claim, and may wait.
 */
#pragma once

#include "volume/space/span.h"

/* How many of `count` flakes from `first` lie in its leaf: as many as one call below can take. */
unsigned sb_leaf_part(const struct sb_volume *volume, uint64_t first, uint64_t count);

/* The set's region that reads try first. */
unsigned sb_preferred_region(const struct sb_volume *volume, unsigned regions);

/* Advances `*flake` to `end`, or to one whose leaf exists, or cannot be reached, in some region. */
void sb_seek_written(struct sb_volume *volume, struct sb_workspace *work, unsigned regions,
                     uint64_t *flake, uint64_t end);

/* Fetches the flakes that are still `missing`, and strikes off those that it gets. */
int sb_fetch_missing(struct sb_volume *volume, struct sb_workspace *work, struct sb_span *span,
                     uint8_t *buffer, bool *missing);

/* Returns 0, an error, or SB_READ_DEGRADED if it succeeded though some mirror failed. */
enum {
    SB_READ_DEGRADED = 1
};
int sb_read_flakes(struct sb_volume *volume, struct sb_workspace *work, unsigned regions,
                   uint64_t first, unsigned count, uint8_t *buffer);

struct sb_change {
    unsigned regions;
    uint64_t first;
    unsigned count;
    bool stream;
    bool by_client; /* the next flush must cover it */
    bool hurried;   /* fail with -EAGAIN, and do not wait for a commit or for settling */
    bool rebuilds;  /* it is part of a rebuilding, and starts no other */
    /*
     * If set, runs once the spans are open, perhaps more than once. It may unchoose flakes, and
     * set `plaintext`.
     */
    int (*prepare)(struct sb_volume *volume, struct sb_workspace *work, struct sb_change *change);
    const uint8_t *plaintext; /* NULL: install the entries as `prepare` left them */
    unsigned spans;           /* how many of work->spans are open */
};

/* These take their own workspace. */
int sb_change_apply(struct sb_volume *volume, struct sb_change *change);

/* Replaces part of one flake; with `bytes` NULL, by zeros. */
int sb_change_patch(struct sb_volume *volume, unsigned regions, uint64_t flake, size_t at,
                    const uint8_t *bytes, size_t length);

/* Makes any number of flakes clean, skipping what was never written. */
int sb_change_clean(struct sb_volume *volume, unsigned regions, uint64_t first, uint64_t count);

/* For `prepare`: fills `buffer` from the first of the open spans that has each flake whole. */
int sb_change_fetch(struct sb_volume *volume, struct sb_workspace *work,
                    const struct sb_change *change, uint8_t *buffer);
