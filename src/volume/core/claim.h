/*
 * Claims on ranges of flakes. Whoever reads a flake's place holds a shared claim on the flake, and
 * whoever changes or moves the flake an exclusive one. A place belongs to one flake, so no place
 * is let go of, let alone reused, under a read or write in progress (Rule 1), and no move can
 * install an entry that a client has replaced.
 *
 * Claims are granted in the order asked. Take several only in rising order of flakes, and hold
 * none while waiting for a workspace or for settling.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

struct sb_claim {
    uint64_t first, end;
    bool exclusive;
    struct sb_claim *earlier, *later;
};

struct sb_claims {
    struct sb_claim *last;
    pthread_cond_t dropped;
};

/* Both under `lock`, which is released while waiting. */
void sb_claim_take(struct sb_claims *claims, pthread_mutex_t *lock, struct sb_claim *claim,
                   uint64_t first, uint64_t count, bool exclusive);
void sb_claim_drop(struct sb_claims *claims, struct sb_claim *claim);
