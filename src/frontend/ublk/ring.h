/*
 * Restricted rings. A seccomp filter does not see what is done through a ring, so each of ours can
 * only send commands to, and poll, the files that it was made with.
 */
#pragma once

#include <liburing.h>

/* Call it on the thread that will submit. Returns 0 or a negative errno. */
int sb_ring_open(struct io_uring *ring, unsigned entries, unsigned flags, const int *fds,
                 unsigned count);

/* Queues a command for the first of those files. The ring must have room. */
void sb_ring_command(struct io_uring *ring, uint32_t opcode, const void *command, size_t length,
                     uint64_t user_data);
