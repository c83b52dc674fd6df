/*
 * The kernel fails a dead daemon's requests only once its rings and /dev/ublkcN are closed, and a
 * mapping keeps them open. If the daemon is killed while an isolated call waits for the device,
 * that thread keeps the memory alive, and each would wait for the other for ever. So a monitor
 * unmaps it.
 */
#pragma once

#include "frontend/kernel/monitor.h"
#include "frontend/ublk/queue.h"

enum {
    SB_UBLK_MAX_QUEUES = 16,
};

struct sb_ublk_guard {
    struct sb_monitor monitor;
    struct iovec mappings[SB_UBLK_MAX_QUEUES * SB_UBLK_QUEUE_MAPPINGS];
    atomic_size_t count;
    int pipe_fd; /* closing it, as by dying, sets the monitor off */
};

/* Returns 0 or a negative errno. */
int sb_ublk_guard_start(struct sb_ublk_guard *guard, struct sb_ublk_queue *const *queues,
                        unsigned count);

/* Ends the monitor, if it was started, and leaves the mappings alone. */
void sb_ublk_guard_stop(struct sb_ublk_guard *guard);
