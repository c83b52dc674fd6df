/*
 * Which turn comes next, and how many workers are awake to take it.
 *
 * Waking a thread costs more than serving a small request, so a worker serves what it receives,
 * and epoll does not watch a socket that a worker will come back to. Others are woken only for
 * heavy work, up to one for each processor, or when the export is waiting on a slow store.
 */
#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/util.h"
#include "frontend/nbd/private.h"

enum {
    SEND_WEIGHT = 32 << 10,    /* replies wait for company during at most this much work */
    FLUSH_WEIGHT = 256 << 10,  /* and flushes, during this much */
    HEAVY_WEIGHT = 32 << 10,   /* a piece that takes longer than waking a worker */
    BACKLOG_WEIGHT = 96 << 10, /* small pieces that are worth a second worker */

    /* A call that takes longer than any processor would need was waiting for the store. */
    SLOW_NS = 40000,
    SLOW_NS_PER_BYTE = 4,
    /* Slowness climbs when more than a quarter of the calls are slow. */
    SLOWNESS_STEP = 3,
    SLOWNESS_THRESHOLD = 8,
    SLOWNESS_MAX = 24,
};

enum turn {
    NO_TURN,
    SEND,
    FLUSH,
    RUN,
    RECEIVE,
};

static bool is_slow(const struct sb_scheduler *scheduler)
{
    return scheduler->slowness >= SLOWNESS_THRESHOLD;
}

static enum turn next_turn(const struct sb_connection *connection)
{
    const struct sb_output *output = &connection->output;
    bool can_run = !STAILQ_EMPTY(&connection->runnable);
    bool can_receive = connection->input.state == SB_INPUT_READY;
    bool more_coming = can_run || can_receive || connection->input.state == SB_INPUT_BUSY;

    if (output->state == SB_OUTPUT_READY && !STAILQ_EMPTY(&output->queue) &&
        (!can_run || output->weight >= SEND_WEIGHT || is_slow(&connection->server->scheduler)))
        return SEND;
    if (connection->unflushed && (!more_coming || connection->flush_delay >= FLUSH_WEIGHT))
        return FLUSH;
    if (can_run)
        return RUN;
    return can_receive ? RECEIVE : NO_TURN;
}

bool sb_has_turn(const struct sb_connection *connection)
{
    return next_turn(connection) != NO_TURN;
}

static bool claim_wakeup(struct sb_scheduler *scheduler)
{
    unsigned wanted =
        is_slow(scheduler) ? scheduler->started : scheduler->processors + scheduler->blocked;
    if (scheduler->waking || TAILQ_EMPTY(&scheduler->schedule) ||
        scheduler->awake >= SB_MIN(wanted, scheduler->started))
        return false;
    scheduler->waking = true;
    return true;
}

void sb_wake_worker(struct sb_server *server)
{
    if (claim_wakeup(&server->scheduler))
        eventfd_write(server->scheduler.wake_fd, 1);
}

void sb_enter_export(struct sb_worker *worker, struct sb_connection *connection, size_t weight)
{
    struct sb_server *server = worker->server;
    struct sb_scheduler *scheduler = &server->scheduler;
    struct sb_input *input = &connection->input;
    bool store_waits = is_slow(scheduler) || scheduler->blocked > 0;
    bool long_call = weight >= HEAVY_WEIGHT || store_waits;

    /*
     * If a second worker would find nothing, in socket or inbox, and not busy-poll, let the next
     * request wake it.
     */
    if (long_call && (store_waits || connection->busy_poll.rest > 0) &&
        input->state == SB_INPUT_READY && input->drained && input->start == input->end &&
        !input->request && STAILQ_EMPTY(&connection->runnable) && !server->stopping)
        input->state = SB_INPUT_WAITING;
    sb_connection_update(connection);

    bool wants_help = long_call || connection->runnable_weight >= BACKLOG_WEIGHT ||
                      TAILQ_FIRST(&scheduler->schedule) != connection;
    bool wake = wants_help && claim_wakeup(scheduler);
    scheduler->calls++;
    worker->called_at = sb_now_ns();
    sb_wake_supervisor(server);

    pthread_mutex_unlock(&server->lock);
    if (wake)
        eventfd_write(scheduler->wake_fd, 1);
}

void sb_leave_export(struct sb_worker *worker, size_t weight)
{
    struct sb_scheduler *scheduler = &worker->server->scheduler;
    bool slow = sb_now_ns() - worker->called_at > SLOW_NS + SLOW_NS_PER_BYTE * (uint64_t)weight;
    pthread_mutex_lock(&worker->server->lock);

    worker->called_at = 0;
    if (weight == 0)
        return;
    if (slow)
        scheduler->slowness = SB_MIN(scheduler->slowness + SLOWNESS_STEP, SLOWNESS_MAX);
    else if (scheduler->slowness > 0)
        scheduler->slowness--;
}

static void take_turn(struct sb_worker *worker, struct sb_connection *connection)
{
    TAILQ_REMOVE(&worker->server->scheduler.schedule, connection, schedule_link);
    connection->scheduled = false;
    connection->turns++;
    enum turn turn = next_turn(connection);
    switch (turn) {
    case SEND:
        sb_send_turn(connection);
        break;
    case FLUSH:
        sb_flush_turn(connection, worker);
        break;
    case RUN:
        sb_run_turn(connection, worker);
        break;
    case RECEIVE:
        sb_receive_turn(connection);
        break;
    case NO_TURN:
        break;
    }
    connection->turns--;
    sb_connection_update(connection);

    if (turn == RECEIVE && connection->busy_poll.since != 0) {
        /* The client may be waiting for this very processor. */
        pthread_mutex_unlock(&worker->server->lock);
        sched_yield();
        pthread_mutex_lock(&worker->server->lock);
    }
}

/* An event may be left over from the slot's last connection. That costs only an idle turn. */
static void note_event(struct sb_connection *connection, uint32_t events)
{
    if (connection->fd < 0)
        return;
    connection->events = 0;
    if (events & ~(uint32_t)EPOLLOUT && connection->input.state == SB_INPUT_WAITING)
        connection->input.state = SB_INPUT_READY;
    if (events & ~(uint32_t)EPOLLIN && connection->output.state == SB_OUTPUT_WAITING)
        connection->output.state = SB_OUTPUT_READY;
    sb_connection_update(connection);
}

/* Epoll wakes the thread that slept last, so a light load stays on one warm thread. */
static void take_event(struct sb_server *server, bool sleep)
{
    struct sb_scheduler *scheduler = &server->scheduler;
    struct epoll_event event;
    scheduler->awake -= sleep;
    pthread_mutex_unlock(&server->lock);
    int count = epoll_wait(scheduler->epoll_fd, &event, 1, sleep ? -1 : 0);
    pthread_mutex_lock(&server->lock);
    scheduler->awake += sleep;

    if (count == 1 && event.data.ptr)
        note_event(event.data.ptr, event.events);
    else if (count == 1)
        scheduler->waking = false;
}

void *sb_worker_main(void *argument)
{
    struct sb_worker *worker = argument;
    struct sb_scheduler *scheduler = &worker->server->scheduler;
    SB_LOCKED(&worker->server->lock);

    scheduler->awake++;
    while (!scheduler->ending) {
        /* With nobody asleep in epoll, busy connections would shut out the others. */
        if (TAILQ_EMPTY(&scheduler->schedule) || scheduler->awake == scheduler->started)
            take_event(worker->server, TAILQ_EMPTY(&scheduler->schedule));
        if (!TAILQ_EMPTY(&scheduler->schedule))
            take_turn(worker, TAILQ_FIRST(&scheduler->schedule));
    }
    eventfd_write(scheduler->wake_fd, 1); /* passes the word on */
    return NULL;
}
