#include "cmd/common/log_queue.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/util.h"

enum {
    CAPACITY = 128,
    HAND_OVER_MS = 50,
    FLUSH_MS = 2000,
};

struct line {
    enum sb_level level;
    char text[SB_LOG_LINE_BYTES];
};

static struct {
    sb_log_sink *output;
    pthread_mutex_t lock; /* over all that follows; never held across `output` */
    pthread_cond_t filled, emptied;
    struct line lines[CAPACITY];
    uint64_t added, written;
    uint64_t dropped, reported;
} queue = {.lock = PTHREAD_MUTEX_INITIALIZER};

static struct line *next_line(enum sb_level level)
{
    struct line *line = &queue.lines[queue.added++ % CAPACITY];
    line->level = level;
    return line;
}

static _Noreturn void *write_lines(void *unused)
{
    (void)unused;
    pthread_mutex_lock(&queue.lock);
    for (;;) {
        while (queue.written == queue.added) {
            pthread_cond_broadcast(&queue.emptied);
            pthread_cond_wait(&queue.filled, &queue.lock);
        }
        const struct line *line = &queue.lines[queue.written % CAPACITY];
        pthread_mutex_unlock(&queue.lock);
        queue.output(line->level, line->text);
        pthread_mutex_lock(&queue.lock);
        queue.written++;

        /* Not at the first free place, or a slow reader would get nothing but these counts. */
        if (queue.dropped > queue.reported && queue.added - queue.written <= CAPACITY / 2) {
            snprintf(next_line(SB_LOG_WARNING)->text, SB_LOG_LINE_BYTES,
                     "%" PRIu64 " lines were dropped, because the log was not read in time",
                     queue.dropped - queue.reported);
            queue.reported = queue.dropped;
        }
    }
}

int log_queue_start(sb_log_sink *output)
{
    queue.output = output;
    sb_cond_init(&queue.filled);
    sb_cond_init(&queue.emptied);
    pthread_t thread;
    int rc = sb_thread_start(&thread, "sb-log", write_lines, NULL);
    if (rc == 0)
        pthread_detach(thread);
    return rc;
}

static void wait_until_empty(unsigned limit_ms)
{
    uint64_t deadline = sb_now_ms() + limit_ms;
    while (queue.written < queue.added && sb_now_ms() < deadline)
        sb_cond_wait_until(&queue.emptied, &queue.lock, deadline);
}

void log_queue_add(enum sb_level level, const char *line)
{
    SB_LOCKED(&queue.lock);
    uint64_t waiting = queue.added - queue.written;
    if (waiting == CAPACITY) {
        queue.dropped++;
        return;
    }
    snprintf(next_line(level)->text, SB_LOG_LINE_BYTES, "%s", line);
    pthread_cond_signal(&queue.filled);

    /*
     * A log that keeps up gets a moment, so that a line is out before the failure that it explains
     * is seen, and before a crash. One that is stuck costs that moment once.
     */
    if (waiting == 0)
        wait_until_empty(HAND_OVER_MS);
}

void log_queue_flush(void)
{
    SB_LOCKED(&queue.lock);
    wait_until_empty(FLUSH_MS);
}

uint64_t log_queue_dropped(void)
{
    SB_LOCKED(&queue.lock);
    return queue.dropped;
}
