/*
 * One request of the kernel's, and how it is served. Its data stays in the kernel, and is copied a
 * piece at a time through /dev/ublkcN. So a buffer belongs to a thread, and stays in its cache;
 * and a deep queue of large requests costs no memory.
 */
#pragma once

#include <sys/queue.h>

#include "frontend/export.h"
#include "frontend/ublk/abi.h"

enum {
    SB_UBLK_BLOCK = 4096,
    SB_UBLK_MAX_REQUEST = 1 << 20,
    SB_UBLK_DEPTH = 256, /* of a queue: enough that waiting writes leave room for reads */
};

struct sb_ublk_request {
    /* These last as long as the queue. */
    const struct sb_export *export;
    int data_fd;
    uint64_t data_position;
    void (*answer)(struct sb_ublk_request *request); /* called on any thread; must not block */

    uint8_t operation; /* UBLK_IO_OP_* */
    bool needs_flush;
    bool allocates; /* zeros that must take up room, as only written data does */
    uint64_t offset, length, done;
    int result; /* 0 or a negative errno */
    struct sb_flush flush;
    STAILQ_ENTRY(sb_ublk_request) link;
};

STAILQ_HEAD(sb_ublk_requests, sb_ublk_request);

/* A thread's buffer. NULL if there is no memory, and allowed by the second call. */
void *sb_ublk_buffer_new(void);
void sb_ublk_buffer_free(void *buffer);

void sb_ublk_request_begin(struct sb_ublk_request *request, const struct ublksrv_io_desc *from);

/*
 * Does all but the flush, and sets the result. Unless it `may_wait`, it returns false where the
 * export would hold a write back, with the result -EAGAIN; the next call goes on from there.
 */
bool sb_ublk_request_run(struct sb_ublk_request *request, void *buffer, bool may_wait);

/* Has it answered: at once, or after the flush that it needs. */
void sb_ublk_request_finish(struct sb_ublk_request *request);

/* The result, as the kernel wants it. */
int32_t sb_ublk_request_outcome(const struct sb_ublk_request *request);
