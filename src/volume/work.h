/* Workspaces: all the memory that one operation needs, made at open so that I/O allocates none. */
#pragma once

#include "volume/span.h"

struct sb_work {
    struct sb_engine *engine;
    uint8_t *buffer;       /* a leaf's worth of flakes */
    uint8_t *block;        /* one more, for pages and for parts of flakes */
    struct sb_span *spans; /* one for each region */
    bool must_forget;
    struct sb_work *next;
};

struct sb_workshop {
    struct sb_work *all;
    unsigned count;
    struct sb_work *idle;
    pthread_cond_t returned;
    /* These two go with their tokens, so that what frees space never waits for a client. */
    struct sb_work *committer, *settler;
};

int sb_workshop_init(struct sb_volume *volume);
void sb_workshop_destroy(struct sb_volume *volume);

/* Under the lock; may wait. */
struct sb_work *sb_work_take(struct sb_volume *volume);
void sb_work_return(struct sb_volume *volume, struct sb_work *work);

/* Under the lock. Has every engine forget its keys, as soon as it is next idle. */
void sb_workshop_forget(struct sb_volume *volume);
void sb_work_rest(struct sb_work *work);
