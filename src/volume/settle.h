/*
 * Settling: emptying spares, by adoption or by copying flakes home. One thread settles at a time.
 * Everything here is called under the lock with no claim and no workspace, and may wait.
 */
#pragma once

#include <pthread.h>

#include "volume/volume.h"

struct sb_settler {
    bool running; /* the token */
    pthread_cond_t idle;
    /* Until every leaf with parked flakes has been read, no spare place is known to be free. */
    bool blind;
    uint64_t unread_leaf;

    pthread_t thread;
    bool has_thread, wanted;
    pthread_cond_t wake;
};

/* Reads on through the leaves with "parked below". It ends the blindness, or logs why not. */
int sb_settle_find_parked(struct sb_volume *volume);

/* Settles, if spares are about to run short. */
void sb_settle_ahead(struct sb_volume *volume);

/* For a writer that found no place: commits and settles. An error means that nothing can help. */
int sb_settle_make_room(struct sb_volume *volume);

/* Adopts the spare that is lent to this nugget, if that now holds all of it. */
void sb_settle_full_loan(struct sb_volume *volume, uint64_t nugget);
