/*
 * A monitor is a tiny process that looks after one attached device. It is a process, not a thread,
 * so that it outlives a daemon that is killed and is not stopped with it. It shares the daemon's
 * memory, because a copy would keep keys that the daemon has since destroyed.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>

#define SB_MONITOR_NAME "sb-monitor"

enum {
    SB_MONITOR_FDS = 3,
};

/* `run` may use only syscall(): the C library and the sanitizers do not know its process. */
#define SB_MONITOR_CODE __attribute__((no_sanitize("address", "thread", "undefined")))

struct sb_monitor {
    void (*run)(void *context);
    void *context;
    int fds[SB_MONITOR_FDS]; /* the only descriptors that it keeps; -1 for none */

    /* private */
    pthread_t thread;
    bool started;
    int ready_fd;
    long fd_limit;
    int result;
};

/* Returns once it has let go of every other descriptor: 0 or a negative errno. */
int sb_monitor_start(struct sb_monitor *monitor);

/* Waits for `run` to return, if it was started. */
void sb_monitor_join(struct sb_monitor *monitor);
