/*
 * Putting a worker to sleep and waking it again takes longer than serving a small request, and the
 * client pays for the waking. So a worker with nothing else to do keeps looking at an empty socket
 * for a moment. Where that does not pay, as with a leisurely client or on a crowded machine, it is
 * tried more rarely.
 */
#include "base/clock.h"
#include "base/util.h"
#include "frontend/nbd/private.h"

enum {
    BUSY_POLL_NS = 200000,
    MAX_AWAKE = 2,
    DISPLACED_NS = 500000, /* another program took the processor that the worker offered */
    MAX_PENALTY = 16,
};

static void give_up(struct sb_busy_poll *busy_poll)
{
    busy_poll->since = 0;
    busy_poll->rest = busy_poll->penalty;
    busy_poll->penalty = SB_MIN(2 * busy_poll->penalty + 1, MAX_PENALTY);
}

bool sb_busy_poll(struct sb_connection *connection)
{
    struct sb_busy_poll *busy_poll = &connection->busy_poll;
    const struct sb_scheduler *scheduler = &connection->server->scheduler;
    if (scheduler->processors == 1 || scheduler->awake > MAX_AWAKE ||
        !TAILQ_EMPTY(&scheduler->schedule) || connection->unflushed ||
        connection->phase != SB_TRANSMITTING) {
        busy_poll->since = 0;
        return false;
    }
    if (busy_poll->rest > 0) {
        busy_poll->rest--;
        return false;
    }
    uint64_t now = sb_now_ns();
    if (busy_poll->since == 0)
        busy_poll->since = now;
    else if (now - busy_poll->since > BUSY_POLL_NS)
        give_up(busy_poll);
    return busy_poll->since != 0;
}

void sb_busy_poll_end(struct sb_connection *connection)
{
    struct sb_busy_poll *busy_poll = &connection->busy_poll;
    if (busy_poll->since == 0)
        return;
    if (sb_now_ns() - busy_poll->since > DISPLACED_NS)
        give_up(busy_poll);
    else
        busy_poll->penalty -= (busy_poll->penalty + 3) / 4;
    busy_poll->since = 0;
}
