/* The threads that take turns, and their calls of the export. */
#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/util.h"
#include "frontend/nbd/private.h"

enum {
    HEAVY_WEIGHT = 32 << 10,   /* a piece that takes longer than waking a worker */
    BACKLOG_WEIGHT = 96 << 10, /* small pieces that are worth a second worker */
};

/* These two bracket a call of the export: they let go of the lock, and take it again. */
static void enter_export(struct sb_worker *worker, struct sb_connection *connection, size_t weight)
{
    struct sb_server *server = worker->server;
    struct sb_scheduler *scheduler = &server->scheduler;
    struct sb_input *input = &connection->input;
    bool store_waits = sb_export_is_slow(scheduler) || scheduler->blocked > 0;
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
    bool wake = wants_help && sb_claim_wakeup(scheduler);
    scheduler->calls++;
    worker->called_at = sb_now_ns();
    sb_wake_supervisor(server);

    pthread_mutex_unlock(&server->lock);
    if (wake)
        eventfd_write(scheduler->wake_fd, 1);
}

static void leave_export(struct sb_worker *worker, size_t weight)
{
    uint64_t ns = sb_now_ns() - worker->called_at;
    pthread_mutex_lock(&worker->server->lock);
    worker->called_at = 0;
    if (weight > 0)
        sb_note_call(&worker->server->scheduler, ns, weight);
}

static void run_turn(struct sb_connection *connection, struct sb_worker *worker)
{
    struct sb_piece *piece = STAILQ_FIRST(&connection->runnable);
    size_t weight = sb_piece_weight(piece);
    STAILQ_REMOVE_HEAD(&connection->runnable, link);
    connection->runnable_weight -= weight;

    /* Nobody would see the result. Changes are still made: a client need not wait for them. */
    if (piece->command.type == NBD_CMD_READ &&
        (piece->request->error != 0 || connection->output.broken)) {
        sb_piece_finish(piece, NBD_EIO);
        return;
    }

    enter_export(worker, connection, weight);
    uint32_t error =
        sb_command_run(&piece->command, connection->handshake.terms.export, piece->message.data,
                       SB_PIECE_BYTES, &piece->message.data_length);
    leave_export(worker, weight);

    connection->output.weight += weight;
    connection->flush_delay += weight;
    sb_piece_finish(piece, error);
}

/* Called by the export, without the lock. */
static void flushed(struct sb_flush *flush, int result)
{
    struct sb_request *request = SB_CONTAINER_OF(flush, struct sb_request, flush);
    struct sb_connection *connection = request->connection;
    struct sb_server *server = connection->server;
    SB_LOCKED(&server->lock);

    for (; request; request = request->next) {
        request->error = sb_wire_error(result);
        sb_request_answer(request);
    }
    sb_connection_update(connection);
    sb_wake_worker(server);
}

static void flush_turn(struct sb_connection *connection, struct sb_worker *worker)
{
    const struct sb_export *export = connection->handshake.terms.export;
    struct sb_flush *flush = &connection->unflushed->flush;
    connection->unflushed = NULL;
    flush->done = flushed;

    enter_export(worker, connection, 0);
    export->ops->flush(export, flush);
    leave_export(worker, 0);
}

static void take_turn(struct sb_worker *worker, struct sb_connection *connection)
{
    TAILQ_REMOVE(&worker->server->scheduler.schedule, connection, schedule_link);
    connection->scheduled = false;
    connection->turns++;
    enum sb_turn turn = sb_next_turn(connection);
    switch (turn) {
    case SB_TURN_SEND:
        sb_send_turn(connection);
        break;
    case SB_TURN_FLUSH:
        flush_turn(connection, worker);
        break;
    case SB_TURN_RUN:
        run_turn(connection, worker);
        break;
    case SB_TURN_RECEIVE:
        sb_receive_turn(connection);
        break;
    case SB_NO_TURN:
        break;
    }
    connection->turns--;
    sb_connection_update(connection);

    if (turn == SB_TURN_RECEIVE && connection->busy_poll.since != 0) {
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
