/* One of a device's queues: a thread, and the ring by which it fetches and answers requests. */
#pragma once

#include <stdatomic.h>
#include <sys/uio.h>

#include "frontend/export.h"

enum {
    SB_UBLK_QUEUE_MAPPINGS = 3,
};

/* What a device's queues share. */
struct sb_ublk_channel {
    const struct sb_export *export;
    int fd;             /* of /dev/ublkcN */
    int hangup_fd;      /* a socket, which a queue shuts down when it can serve no longer */
    atomic_int failure; /* a negative errno, unless the device was only stopped from outside */
};

struct sb_ublk_queue;

/* Returns once the kernel can use the queue: 0 or a negative errno. It needs the workers. */
int sb_ublk_queue_start(struct sb_ublk_queue **queue, struct sb_ublk_channel *channel, unsigned id);

/* The memory through which the queue keeps its ring and the channel open. */
void sb_ublk_queue_mappings(const struct sb_ublk_queue *queue,
                            struct iovec mappings[static SB_UBLK_QUEUE_MAPPINGS]);

/* Answers the requests that it has begun, fails later ones, and frees the queue. */
void sb_ublk_queue_stop(struct sb_ublk_queue *queue);
