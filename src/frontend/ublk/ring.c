#include "frontend/ublk/ring.h"

#include <assert.h>
#include <string.h>

#include "base/util.h"

static const struct io_uring_restriction restrictions[] = {
    {.opcode = IORING_RESTRICTION_SQE_OP, .sqe_op = IORING_OP_URING_CMD},
    {.opcode = IORING_RESTRICTION_SQE_OP, .sqe_op = IORING_OP_POLL_ADD},
    {.opcode = IORING_RESTRICTION_SQE_FLAGS_REQUIRED, .sqe_flags = IOSQE_FIXED_FILE},
    /* Recent kernels allow every registration unless one is named. This one changes nothing. */
    {.opcode = IORING_RESTRICTION_REGISTER_OP, .register_op = IORING_REGISTER_PROBE},
};

int sb_ring_open(struct io_uring *ring, unsigned entries, unsigned flags, const int *fds,
                 unsigned count)
{
    int rc = io_uring_queue_init(entries, ring, flags | IORING_SETUP_R_DISABLED);
    if (rc < 0)
        return rc;
    /* liburing 2.3 declares functions for the last two steps, but does not export them. */
    unsigned fd = (unsigned)ring->ring_fd;
    rc = io_uring_register_files(ring, fds, count);
    if (rc >= 0)
        rc = io_uring_register(fd, IORING_REGISTER_RESTRICTIONS, restrictions,
                               SB_COUNT_OF(restrictions));
    if (rc >= 0)
        rc = io_uring_register(fd, IORING_REGISTER_ENABLE_RINGS, NULL, 0);
    if (rc < 0)
        io_uring_queue_exit(ring);
    return SB_MIN(rc, 0);
}

void sb_ring_command(struct io_uring *ring, uint32_t opcode, const void *command, size_t length,
                     uint64_t user_data)
{
    struct io_uring_sqe *sqe = io_uring_get_sqe(ring);
    assert(sqe);
    *sqe = (struct io_uring_sqe){
        .opcode = IORING_OP_URING_CMD,
        .flags = IOSQE_FIXED_FILE,
        .cmd_op = opcode,
        .user_data = user_data,
    };
    memcpy((char *)sqe + offsetof(struct io_uring_sqe, cmd), command, length);
}
