/*
 * The forward strategy: bringing nuggets under the active cipher. A write always uses that cipher.
 * The rest of a touched nugget follows a moment later, in the background, so that a request does
 * not wait for it and a stream does not re-cipher what it is about to overwrite.
 *
 * Everything here is called under the lock with no claim and no workspace, and may wait.
 */
#pragma once

#include <pthread.h>

#include "volume/volume.h"

enum {
    SB_CONVERT_QUEUE = 2048
};

struct sb_converter {
    unsigned forward;
    bool mixed; /* some flake may be under another cipher */
    uint64_t last_touch;
    struct {
        uint64_t nugget, time;
    } queue[SB_CONVERT_QUEUE];
    unsigned head, queued;
    uint64_t seen[SB_CONVERT_QUEUE]; /* 1 + a nugget that is queued or done, at its remainder */

    uint64_t switches;   /* of the active cipher */
    uint64_t sweep;      /* the next flake of a conversion of everything */
    unsigned sweepers;   /* threads that are in one */
    bool sweep_is_stuck; /* it is not resumed in the background again */

    pthread_t thread;
    bool has_thread;
    pthread_cond_t wake;
};

/* At open, and whenever the active cipher has changed. */
void sb_convert_restart(struct sb_volume *volume);

void sb_convert_touch(struct sb_volume *volume, uint64_t length, uint64_t offset, bool is_read);

/* Does a little that is due. Returns when to call again: 0, a time, or UINT64_MAX once woken. */
uint64_t sb_convert_step(struct sb_volume *volume);

/* Converts the nuggets that were touched, until sb_now_ms() reaches the deadline. */
void sb_convert_drain(struct sb_volume *volume, uint64_t deadline);
