/* The commit's state, for the two files that keep it: commit.c runs commits, schedule.c asks for
 * them. */
#pragma once

#include "volume/commit/commit.h"
#include "volume/tree/snapshot.h"

struct sb_commit {
    /* Transactions are numbered from 1 at every open. */
    uint64_t open;        /* takes changes */
    uint64_t flushed;     /* the last that is durable */
    uint64_t finished;    /* and whose places are free, which waits for any discards */
    uint64_t last_client; /* the last that a flush must cover */
    uint64_t unbumped_at; /* when the oldest closed one that no bump covers first changed, or 0 */
    uint64_t open_bytes;  /* written in the open one */
    bool must_bump;       /* with the open one, whatever the mode */
    struct sb_flush *waiters;
    uint64_t last_duration_ns, next_retry;

    /* The commit in flight; the token's holder uses these without the lock. */
    bool in_flight, sealed, bumps;
    bool durable; /* its barrier has returned, and only its bump is in doubt */
    struct sb_record record;
    struct sb_snapshot snapshot;
    uint8_t encoded[SB_RECORD_MAX_BYTES];
    size_t encoded_length;

    struct sb_last_commit last;
    bool last_wants_mark; /* only the counter knows that all it wrote is there */
    bool unmarked;        /* no mark says any longer that the volume is closed */
    uint64_t highest_version;
    struct sb_counter_value anchor; /* what the counter holds */
};

/* With the token. Makes the commit in flight durable, or else the open transaction. */
int sb_commit_run(struct sb_volume *volume);
/* With the token, after that has succeeded. */
void sb_commit_finish(struct sb_volume *volume);

/* When a timed bump must start, or UINT64_MAX. */
static inline uint64_t sb_bump_deadline(const struct sb_volume *volume)
{
    enum {
        LEAD_MS = 2000 /* a bump takes time, and is to be done when its window ends */
    };
    uint64_t window = volume->bump * UINT64_C(1000);
    uint64_t since = volume->commit->unbumped_at ? volume->commit->unbumped_at : volume->changed_at;
    if (!since || volume->bump > SB_BUMP_MAX_SECONDS || volume->counter->absent)
        return UINT64_MAX;
    return since + window - SB_MIN(window / 4, LEAD_MS);
}
