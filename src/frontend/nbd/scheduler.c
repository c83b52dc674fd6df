/*
 * Which turn comes next, and how many workers are awake to take it.
 *
 * Waking a thread costs more than serving a small request, so a worker serves what it receives,
 * and epoll does not watch a socket that a worker will come back to. Others are woken only for
 * heavy work, up to one for each processor, or when the export is waiting on a slow store.
 */
#include <sys/eventfd.h>

#include "base/util.h"
#include "frontend/nbd/private.h"

enum {
    SEND_WEIGHT = 32 << 10,   /* replies wait for company during at most this much work */
    FLUSH_WEIGHT = 256 << 10, /* and flushes, during this much */

    /* A call that takes longer than any processor would need was waiting for the store. */
    SLOW_NS = 40000,
    SLOW_NS_PER_BYTE = 4,
    /* Slowness climbs when more than a quarter of the calls are slow. */
    SLOWNESS_STEP = 3,
    SLOWNESS_THRESHOLD = 8,
    SLOWNESS_MAX = 24,
};

void sb_note_call(struct sb_scheduler *scheduler, uint64_t ns, size_t weight)
{
    if (ns > SLOW_NS + SLOW_NS_PER_BYTE * (uint64_t)weight)
        scheduler->slowness = SB_MIN(scheduler->slowness + SLOWNESS_STEP, SLOWNESS_MAX);
    else if (scheduler->slowness > 0)
        scheduler->slowness--;
}

bool sb_export_is_slow(const struct sb_scheduler *scheduler)
{
    return scheduler->slowness >= SLOWNESS_THRESHOLD;
}

enum sb_turn sb_next_turn(const struct sb_connection *connection)
{
    const struct sb_output *output = &connection->output;
    bool can_run = !STAILQ_EMPTY(&connection->runnable);
    bool can_receive = connection->input.state == SB_INPUT_READY;
    bool more_coming = can_run || can_receive || connection->input.state == SB_INPUT_BUSY;

    if (output->state == SB_OUTPUT_READY && !STAILQ_EMPTY(&output->queue) &&
        (!can_run || output->weight >= SEND_WEIGHT ||
         sb_export_is_slow(&connection->server->scheduler)))
        return SB_TURN_SEND;
    if (connection->unflushed && (!more_coming || connection->flush_delay >= FLUSH_WEIGHT))
        return SB_TURN_FLUSH;
    if (can_run)
        return SB_TURN_RUN;
    return can_receive ? SB_TURN_RECEIVE : SB_NO_TURN;
}

void sb_reschedule(struct sb_connection *connection)
{
    struct sb_connections *schedule = &connection->server->scheduler.schedule;
    if (connection->scheduled == (sb_next_turn(connection) != SB_NO_TURN))
        return;
    connection->scheduled = !connection->scheduled;
    if (connection->scheduled)
        TAILQ_INSERT_TAIL(schedule, connection, schedule_link);
    else
        TAILQ_REMOVE(schedule, connection, schedule_link);
}

void sb_connection_resume(struct sb_connection *connection)
{
    if (connection->input.state == SB_INPUT_HELD) {
        connection->input.state = SB_INPUT_READY;
        sb_reschedule(connection);
    }
}

bool sb_claim_wakeup(struct sb_scheduler *scheduler)
{
    unsigned wanted = sb_export_is_slow(scheduler) ? scheduler->started
                                                   : scheduler->processors + scheduler->blocked;
    if (scheduler->waking || TAILQ_EMPTY(&scheduler->schedule) ||
        scheduler->awake >= SB_MIN(wanted, scheduler->started))
        return false;
    scheduler->waking = true;
    return true;
}

void sb_wake_worker(struct sb_server *server)
{
    if (sb_claim_wakeup(&server->scheduler))
        eventfd_write(server->scheduler.wake_fd, 1);
}

void sb_wake_supervisor(struct sb_server *server)
{
    if (!server->supervisor.watching) {
        server->supervisor.watching = true;
        eventfd_write(server->supervisor.wake_fd, 1);
    }
}
