/*
 * Claims on flakes. Whoever reads a flake's place holds a shared claim on the flake, and whoever
 * changes or moves the flake an exclusive one. A place belongs to one flake, so no place is let go
 * of, let alone reused, under a read or write in progress (Rule 1), and no move can install an
 * entry that a client has replaced.
 *
 * Claims are granted in the order asked. Take several only in rising order of regions, and hold
 * none while waiting for a workspace or for settling. All calls are under `lock`, and may wait.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct sb_claim {
    uint64_t first, end;
    const uint64_t *members; /* if set, it is only on these flakes of the range */
    size_t member_count;
    bool exclusive, granted;
    pthread_cond_t *waiter;
    struct sb_claim *earlier, *later;
};

struct sb_claims {
    struct sb_claim *last;
    unsigned waiting;
};

void sb_claim_take(struct sb_claims *claims, pthread_mutex_t *lock, struct sb_claim *claim,
                   uint64_t first, uint64_t count, bool exclusive);

/* A shared claim on scattered flakes of one region, in rising order. Only one exists at a time. */
void sb_claim_take_scattered(struct sb_claims *claims, pthread_mutex_t *lock,
                             struct sb_claim *claim, const uint64_t *flakes, size_t count);

/* Makes a shared claim exclusive, once the others who share it have gone. */
void sb_claim_upgrade(struct sb_claims *claims, pthread_mutex_t *lock, struct sb_claim *claim);

void sb_claim_drop(struct sb_claims *claims, struct sb_claim *claim);
