#include "frontend/ublk/workers.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/util.h"

enum {
    WORKERS = SB_MAX_CHANGING + SB_READ_RESERVE,
    HEAVY_BYTES = 32 << 10, /* a request that takes longer than waking a worker */

    /* A request that takes longer than any processor would need was waiting for the store. */
    SLOW_NS = 100000,
    SLOW_NS_PER_BYTE = 16,
    /* Slowness rises by the excess, and falls by what a needless hand-off costs. */
    HAND_OFF_NS = 10000,
    SLOWNESS_THRESHOLD_NS = 300000,
    SLOWNESS_MAX_NS = 1000000,
};

struct worker {
    pthread_t thread;
    void *buffer;
};

static struct {
    unsigned devices, started, processors;
    struct worker workers[WORKERS];
    atomic_uint slowness_ns; /* only a guide, so an update may be lost */
    atomic_uint load;        /* requests that are waiting here or being run */

    pthread_mutex_t lock;
    pthread_cond_t wake;
    struct sb_ublk_requests reads, changes;
    unsigned changing;
    bool dismissed;
} pool = {
    .lock = PTHREAD_MUTEX_INITIALIZER,
    .wake = PTHREAD_COND_INITIALIZER,
    .reads = STAILQ_HEAD_INITIALIZER(pool.reads),
    .changes = STAILQ_HEAD_INITIALIZER(pool.changes),
};

static bool moves_data(const struct sb_ublk_request *request)
{
    return request->operation == UBLK_IO_OP_READ || request->operation == UBLK_IO_OP_WRITE;
}

static long times_slept(void)
{
    struct rusage usage = {0};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

/*
 * Runs a read or a write, unless it would be held back, and notes whether the store made it late.
 *
 * Workers that share a processor make each other late, which would keep requests going to them for
 * ever. So a worker also asks whether it slept. That costs too much for a queue's thread, whose
 * mistakes the workers soon correct.
 */
static bool try_timed(struct sb_ublk_request *request, void *buffer, bool is_worker)
{
    long sleeps = is_worker ? times_slept() : 0;
    uint64_t due = sb_now_ns() + SLOW_NS + SLOW_NS_PER_BYTE * request->length;
    if (!sb_ublk_request_run(request, buffer, false))
        return false;
    uint64_t now = sb_now_ns();
    unsigned slowness = pool.slowness_ns;
    if (now > due && (!is_worker || times_slept() != sleeps))
        pool.slowness_ns =
            SB_MIN(slowness + (unsigned)SB_MIN(now - due, SLOWNESS_THRESHOLD_NS), SLOWNESS_MAX_NS);
    else if (slowness > 0)
        pool.slowness_ns = slowness - SB_MIN(slowness, HAND_OFF_NS);
    return true;
}

/* A change goes first while there is room for it: the other workers are enough for reads. */
static struct sb_ublk_request *take(void)
{
    bool change = !STAILQ_EMPTY(&pool.changes) && pool.changing < SB_MAX_CHANGING;
    struct sb_ublk_requests *list = change ? &pool.changes : &pool.reads;
    struct sb_ublk_request *request = STAILQ_FIRST(list);
    if (request)
        STAILQ_REMOVE_HEAD(list, link);
    pool.changing += change;
    return request;
}

static void *worker_main(void *buffer)
{
    SB_LOCKED(&pool.lock);
    while (!pool.dismissed) {
        struct sb_ublk_request *request = take();
        if (!request) {
            pthread_cond_wait(&pool.wake, &pool.lock);
            continue;
        }
        bool change = request->operation != UBLK_IO_OP_READ;
        pthread_mutex_unlock(&pool.lock);
        if (!moves_data(request) || request->result == -EAGAIN || !try_timed(request, buffer, true))
            sb_ublk_request_run(request, buffer, true);
        pool.load--;
        sb_ublk_request_finish(request);
        pthread_mutex_lock(&pool.lock);
        pool.changing -= change;
    }
    return NULL;
}

static void hand_off(struct sb_ublk_request *request)
{
    bool is_read = request->operation == UBLK_IO_OP_READ;
    struct sb_ublk_requests *list = is_read ? &pool.reads : &pool.changes;
    pool.load++;
    pthread_mutex_lock(&pool.lock);
    STAILQ_INSERT_TAIL(list, request, link);
    bool can_start = is_read || pool.changing < SB_MAX_CHANGING;
    pthread_mutex_unlock(&pool.lock);
    if (can_start)
        pthread_cond_signal(&pool.wake);
}

static bool suits_a_worker(const struct sb_ublk_request *request, bool more)
{
    /* Two for each other processor, so that it has one to go on with while this thread is busy. */
    return pool.slowness_ns >= SLOWNESS_THRESHOLD_NS ||
           (more && request->length >= HEAVY_BYTES && pool.load < 2 * (pool.processors - 1));
}

bool sb_ublk_serve(struct sb_ublk_request *request, void *buffer, bool more)
{
    bool served = moves_data(request)
                      ? !suits_a_worker(request, more) && try_timed(request, buffer, false)
                      : sb_ublk_request_run(request, buffer, false);
    if (!served)
        hand_off(request);
    return served;
}

int sb_ublk_workers_retain(void)
{
    if (pool.devices++ > 0)
        return 0;
    pool.processors = sb_processors();
    pool.slowness_ns = SLOWNESS_MAX_NS; /* until the store shows otherwise */
    for (; pool.started < WORKERS; pool.started++) {
        struct worker *worker = &pool.workers[pool.started];
        worker->buffer = sb_ublk_buffer_new();
        int rc = worker->buffer
                     ? sb_worker_start(&worker->thread, "sb-ublk", worker_main, worker->buffer)
                     : -ENOMEM;
        if (rc != 0) {
            sb_ublk_buffer_free(worker->buffer);
            sb_ublk_workers_release();
            return rc;
        }
    }
    return 0;
}

void sb_ublk_workers_release(void)
{
    if (--pool.devices > 0)
        return;
    pthread_mutex_lock(&pool.lock);
    pool.dismissed = true;
    pthread_cond_broadcast(&pool.wake);
    pthread_mutex_unlock(&pool.lock);
    while (pool.started > 0) {
        struct worker *worker = &pool.workers[--pool.started];
        pthread_join(worker->thread, NULL);
        sb_ublk_buffer_free(worker->buffer);
    }
    pool.dismissed = false;
}
