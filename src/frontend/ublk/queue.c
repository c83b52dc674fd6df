/*
 * The thread works in rounds. One system call sends the last round's answers and fetches what has
 * arrived. Then reads and changes each get a share of the thread, so that neither waits for a long
 * line of the other. Flushes come last, so that one commit covers the round.
 */
#include "frontend/ublk/queue.h"

#include <assert.h>
#include <errno.h>
#include <poll.h>
#include <semaphore.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/util.h"
#include "frontend/ublk/ring.h"
#include "frontend/ublk/workers.h"

enum {
    SHARE_BYTES = 256 << 10,
    BELL = SB_UBLK_DEPTH, /* in place of a tag */
    BELL_FILE = 1,
    RETRY_MS = 1,
};

struct slot {
    struct sb_ublk_request request;
    struct sb_ublk_queue *queue;
    bool used; /* the next command answers a request */
};

struct sb_ublk_queue {
    struct sb_ublk_channel *channel;
    uint16_t id;
    pthread_t thread;
    sem_t ready;
    int start_result;
    const struct ublksrv_io_desc *descriptors;
    int bell_fd;

    /* Only the thread uses these. */
    struct io_uring ring;
    void *buffer;
    struct sb_ublk_requests reads, changes;
    unsigned unanswered;
    bool ending;
    struct slot slots[SB_UBLK_DEPTH];

    pthread_mutex_t lock;
    struct sb_ublk_requests finished; /* by other threads */
    bool stopping;
};

static const size_t descriptor_bytes = SB_UBLK_DEPTH * sizeof(struct ublksrv_io_desc);
static _Thread_local const struct sb_ublk_queue *own_queue;

/* Each slot has one command at a time, so the ring always has room. */
static void send_command(struct sb_ublk_queue *queue, const struct slot *slot)
{
    const struct ublksrv_io_cmd command = {
        .q_id = queue->id,
        .tag = (uint16_t)(slot - queue->slots),
        .result = sb_ublk_request_outcome(&slot->request),
    };
    sb_ring_command(&queue->ring, slot->used ? UBLK_U_IO_COMMIT_AND_FETCH_REQ : UBLK_U_IO_FETCH_REQ,
                    &command, sizeof(command), command.tag);
}

static void watch_bell(struct sb_ublk_queue *queue)
{
    struct io_uring_sqe *sqe = io_uring_get_sqe(&queue->ring);
    assert(sqe);
    *sqe = (struct io_uring_sqe){0};
    io_uring_prep_poll_multishot(sqe, BELL_FILE, POLLIN); /* each write fires it, unread */
    sqe->flags = IOSQE_FIXED_FILE;
    sqe->user_data = BELL;
}

static void answer(struct sb_ublk_request *request)
{
    struct slot *slot = SB_CONTAINER_OF(request, struct slot, request);
    struct sb_ublk_queue *queue = slot->queue;
    if (queue == own_queue) {
        send_command(queue, slot);
        queue->unanswered--;
        return;
    }
    /* The bell is rung under the lock, because the queue may be freed as soon as that is free. */
    SB_LOCKED(&queue->lock);
    if (STAILQ_EMPTY(&queue->finished))
        eventfd_write(queue->bell_fd, 1);
    STAILQ_INSERT_TAIL(&queue->finished, request, link);
}

static struct sb_ublk_request *pop(struct sb_ublk_requests *list)
{
    struct sb_ublk_request *request = STAILQ_FIRST(list);
    if (request)
        STAILQ_REMOVE_HEAD(list, link);
    return request;
}

static void answer_for_others(struct sb_ublk_queue *queue)
{
    SB_LOCKED(&queue->lock);
    for (struct sb_ublk_request *request; (request = pop(&queue->finished));)
        answer(request);
    queue->ending |= queue->stopping;
}

static bool is_passing(int rc)
{
    return rc == -EINTR || rc == -EAGAIN || rc == -ENOMEM;
}

static void hang_up(struct sb_ublk_queue *queue, int rc)
{
    if (rc != UBLK_IO_RES_ABORT && !queue->ending)
        queue->channel->failure = rc;
    queue->ending = true;
    shutdown(queue->channel->hangup_fd, SHUT_RDWR);
}

static void receive(struct sb_ublk_queue *queue, size_t tag)
{
    struct sb_ublk_request *request = &queue->slots[tag].request;
    queue->slots[tag].used = true;
    queue->unanswered++;
    sb_ublk_request_begin(request, &queue->descriptors[tag]);
    if (queue->ending) {
        request->result = -EIO;
        answer(request);
    } else if (request->operation == UBLK_IO_OP_READ) {
        STAILQ_INSERT_TAIL(&queue->reads, request, link);
    } else {
        STAILQ_INSERT_TAIL(&queue->changes, request, link);
    }
}

static void take_completion(struct sb_ublk_queue *queue, const struct io_uring_cqe *cqe)
{
    if (cqe->user_data == BELL) {
        answer_for_others(queue);
        if (!(cqe->flags & IORING_CQE_F_MORE))
            watch_bell(queue);
    } else if (cqe->res == UBLK_IO_RES_OK) {
        receive(queue, (size_t)cqe->user_data);
    } else if (is_passing(cqe->res)) {
        send_command(queue, &queue->slots[cqe->user_data]); /* the driver never saw it */
    } else {
        hang_up(queue, cqe->res);
    }
}

static bool has_work(const struct sb_ublk_queue *queue)
{
    return !STAILQ_EMPTY(&queue->reads) || !STAILQ_EMPTY(&queue->changes);
}

static void exchange(struct sb_ublk_queue *queue)
{
    struct io_uring *ring = &queue->ring;
    int rc =
        has_work(queue) ? io_uring_submit_and_get_events(ring) : io_uring_submit_and_wait(ring, 1);
    if (rc < 0) {
        if (!is_passing(rc))
            hang_up(queue, rc);
        sb_sleep_ms(RETRY_MS);
        answer_for_others(queue);
    }

    unsigned head = 0;
    unsigned count = 0;
    struct io_uring_cqe *cqe = NULL;
    io_uring_for_each_cqe(ring, head, cqe)
    {
        take_completion(queue, cqe);
        count++;
    }
    io_uring_cq_advance(ring, count);
}

static void serve_share(struct sb_ublk_queue *queue, struct sb_ublk_requests *list,
                        struct sb_ublk_requests *served)
{
    struct sb_ublk_request *request = NULL;
    for (uint64_t bytes = 0; bytes < SHARE_BYTES && (request = pop(list));) {
        if (sb_ublk_serve(request, queue->buffer, has_work(queue))) {
            bytes += request->length;
            STAILQ_INSERT_TAIL(served, request, link);
        }
    }
}

static void serve_round(struct sb_ublk_queue *queue)
{
    struct sb_ublk_requests served = STAILQ_HEAD_INITIALIZER(served);
    serve_share(queue, &queue->reads, &served);
    serve_share(queue, &queue->changes, &served);
    for (struct sb_ublk_request *request; (request = pop(&served));)
        sb_ublk_request_finish(request);
}

/* The kernel ties the ring and the queue to the thread that does this. */
static int open_ring(struct sb_ublk_queue *queue)
{
    const int fds[] = {queue->channel->fd, [BELL_FILE] = queue->bell_fd};
    const unsigned flags =
        IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN | IORING_SETUP_SUBMIT_ALL;
    int rc = sb_ring_open(&queue->ring, SB_UBLK_DEPTH + 1, flags, fds, SB_COUNT_OF(fds));
    if (rc != 0)
        return rc;

    watch_bell(queue);
    for (unsigned tag = 0; tag < SB_UBLK_DEPTH; tag++)
        send_command(queue, &queue->slots[tag]);
    rc = io_uring_submit_and_get_events(&queue->ring);

    /* Until the device starts, only a refusal completes. */
    struct io_uring_cqe *cqe = NULL;
    if (io_uring_peek_cqe(&queue->ring, &cqe) == 0)
        rc = cqe->res;
    if (rc == SB_UBLK_DEPTH + 1)
        return 0;
    io_uring_queue_exit(&queue->ring);
    return rc < 0 ? rc : -ENOMEM;
}

static void *queue_main(void *argument)
{
    struct sb_ublk_queue *queue = argument;
    own_queue = queue;
    queue->start_result = open_ring(queue);
    sem_post(&queue->ready);
    if (queue->start_result != 0)
        return NULL;

    while (!queue->ending || queue->unanswered > 0) {
        exchange(queue);
        serve_round(queue);
    }
    io_uring_submit(&queue->ring);
    return NULL;
}

static int equip(struct sb_ublk_queue *queue)
{
    const struct sb_ublk_channel *channel = queue->channel;
    for (uint64_t tag = 0; tag < SB_UBLK_DEPTH; tag++)
        queue->slots[tag] = (struct slot){
            .request.export = channel->export,
            .request.data_fd = channel->fd,
            .request.data_position = UBLKSRV_IO_BUF_OFFSET + ((uint64_t)queue->id << UBLK_QID_OFF) +
                                     (tag << UBLK_TAG_OFF),
            .request.answer = answer,
            .queue = queue,
        };

    queue->bell_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (queue->bell_fd < 0)
        return -errno;
    uint64_t page = (uint64_t)getpagesize();
    uint64_t stride = page * sb_div_up(UBLK_MAX_QUEUE_DEPTH * sizeof(*queue->descriptors), page);
    void *descriptors = mmap(NULL, descriptor_bytes, PROT_READ, MAP_SHARED | MAP_POPULATE,
                             channel->fd, (off_t)(UBLKSRV_CMD_BUF_OFFSET + queue->id * stride));
    if (descriptors == MAP_FAILED)
        return -errno;
    queue->descriptors = descriptors;
    queue->buffer = sb_ublk_buffer_new();
    return queue->buffer ? 0 : -ENOMEM;
}

static void destroy(struct sb_ublk_queue *queue)
{
    sb_ublk_buffer_free(queue->buffer);
    if (queue->descriptors)
        munmap((void *)queue->descriptors, descriptor_bytes);
    sb_cleanup_close(&queue->bell_fd);
    sem_destroy(&queue->ready);
    pthread_mutex_destroy(&queue->lock);
    free(queue);
}

static int start_thread(struct sb_ublk_queue *queue)
{
    int rc = sb_worker_start(&queue->thread, "sb-ublk-queue", queue_main, queue);
    if (rc != 0)
        return rc;
    TEMP_FAILURE_RETRY(sem_wait(&queue->ready));
    if (queue->start_result != 0)
        pthread_join(queue->thread, NULL);
    return queue->start_result;
}

int sb_ublk_queue_start(struct sb_ublk_queue **queue, struct sb_ublk_channel *channel, unsigned id)
{
    struct sb_ublk_queue *made = calloc(1, sizeof(*made));
    if (!made)
        return -ENOMEM;
    made->channel = channel;
    made->id = (uint16_t)id;
    sem_init(&made->ready, 0, 0);
    pthread_mutex_init(&made->lock, NULL);
    STAILQ_INIT(&made->reads);
    STAILQ_INIT(&made->changes);
    STAILQ_INIT(&made->finished);

    int rc = equip(made);
    if (rc == 0)
        rc = start_thread(made);
    if (rc == 0)
        *queue = made;
    else
        destroy(made);
    return rc;
}

void sb_ublk_queue_mappings(const struct sb_ublk_queue *queue,
                            struct iovec mappings[static SB_UBLK_QUEUE_MAPPINGS])
{
    const struct io_uring_sq *sq = &queue->ring.sq; /* whose mapping holds the completions too */
    mappings[0] = (struct iovec){(void *)queue->descriptors, descriptor_bytes};
    mappings[1] = (struct iovec){sq->ring_ptr, sq->ring_sz};
    mappings[2] = (struct iovec){sq->sqes, sq->ring_entries * sizeof(*sq->sqes)};
}

void sb_ublk_queue_stop(struct sb_ublk_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    queue->stopping = true;
    pthread_mutex_unlock(&queue->lock);
    eventfd_write(queue->bell_fd, 1);
    pthread_join(queue->thread, NULL);
    io_uring_queue_exit(&queue->ring);
    destroy(queue);
}
