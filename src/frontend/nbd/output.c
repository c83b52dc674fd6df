/* Sending a connection's queue of messages, as many as fit in each system call. */
#include <errno.h>
#include <sys/socket.h>

#include "base/util.h"
#include "frontend/nbd/private.h"

enum {
    MAX_PARTS = 64,
};

struct gather {
    struct iovec parts[MAX_PARTS];
    size_t count;
    size_t skip; /* bytes that an earlier call sent */
};

static void add_part(struct gather *gather, struct iovec part)
{
    size_t skipped = SB_MIN(gather->skip, part.iov_len);
    gather->skip -= skipped;
    if (skipped < part.iov_len)
        gather->parts[gather->count++] =
            (struct iovec){(uint8_t *)part.iov_base + skipped, part.iov_len - skipped};
}

static void retire_sent(struct sb_connection *connection, size_t length)
{
    struct sb_output *output = &connection->output;
    output->sent += length;
    while (!STAILQ_EMPTY(&output->queue)) {
        const struct sb_message *message = STAILQ_FIRST(&output->queue);
        size_t whole = message->head.length + message->data_length;
        if (output->sent < whole)
            break;
        output->sent -= whole;
        sb_retire_message(connection);
    }
}

void sb_send_turn(struct sb_connection *connection)
{
    struct sb_output *output = &connection->output;
    struct gather gather = {.skip = output->sent};
    for (struct sb_message *m = STAILQ_FIRST(&output->queue); m && gather.count + 2 <= MAX_PARTS;
         m = STAILQ_NEXT(m, link)) {
        add_part(&gather, (struct iovec){m->head.bytes, m->head.length});
        add_part(&gather, (struct iovec){m->data, m->data_length});
    }
    output->state = SB_OUTPUT_BUSY;
    output->weight = 0;
    sb_connection_update(connection);

    pthread_mutex_unlock(&connection->server->lock);
    struct msghdr header = {.msg_iov = gather.parts, .msg_iovlen = gather.count};
    ssize_t sent = sendmsg(connection->fd, &header, MSG_NOSIGNAL);
    int code = errno;
    pthread_mutex_lock(&connection->server->lock);

    output->state = SB_OUTPUT_READY;
    if (sent >= 0) {
        retire_sent(connection, (size_t)sent);
    } else if (code == EAGAIN || code == ENOBUFS || code == ENOMEM) {
        output->state = SB_OUTPUT_WAITING;
    } else {
        /* A client that is still there must not wait. What it has sent is still served. */
        shutdown(connection->fd, SHUT_WR);
        output->broken = true;
    }
}
