/*
 * Putting a worker to sleep and waking it again takes longer than serving a small request, and the
 * client pays for the waking. So a worker with nothing else to do keeps looking at an empty socket
 * for a moment. Where that does not pay, as with a leisurely client or on a crowded machine, it is
 * tried more rarely.
 */
#include "base/clock.h"
#include "base/util.h"
#include "nbd/internal.h"

enum {
    LINGER_NS = 200000,
    MAX_AWAKE = 2,
    DISPLACED_NS = 500000, /* another program took the processor that the worker offered */
    MAX_PENALTY = 16,
};

static void give_up(struct sb_linger *linger)
{
    linger->since = 0;
    linger->rest = linger->penalty;
    linger->penalty = SB_MIN(2 * linger->penalty + 1, MAX_PENALTY);
}

bool sb_linger(struct sb_connection *connection)
{
    struct sb_linger *linger = &connection->linger;
    const struct sb_crew *crew = &connection->server->crew;
    if (crew->processors == 1 || crew->awake > MAX_AWAKE || !TAILQ_EMPTY(&crew->schedule) ||
        connection->unflushed || connection->phase != SB_TRANSMITTING) {
        linger->since = 0;
        return false;
    }
    if (linger->rest > 0) {
        linger->rest--;
        return false;
    }
    uint64_t now = sb_now_ns();
    if (linger->since == 0)
        linger->since = now;
    else if (now - linger->since > LINGER_NS)
        give_up(linger);
    return linger->since != 0;
}

void sb_linger_end(struct sb_connection *connection)
{
    struct sb_linger *linger = &connection->linger;
    if (linger->since == 0)
        return;
    if (sb_now_ns() - linger->since > DISPLACED_NS)
        give_up(linger);
    else
        linger->penalty -= (linger->penalty + 3) / 4;
    linger->since = 0;
}
