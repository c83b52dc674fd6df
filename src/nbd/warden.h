/*
 * A warden is a tiny process that looks after one attached device. It is a process, not a thread,
 * so that it outlives a daemon that is killed and is not stopped with it. It shares the daemon's
 * memory, because a copy would keep keys that the daemon has since destroyed.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>

#define SB_WARDEN_NAME "sb-nbd-warden"

enum {
    SB_WARDEN_FDS = 3,
};

/* A duty may use only syscall(): the C library and the sanitizers do not know its process. */
#define SB_WARDEN_CODE __attribute__((no_sanitize("address", "thread", "undefined")))

struct sb_warden {
    void (*duty)(void *context);
    void *context;
    int fds[SB_WARDEN_FDS]; /* the only descriptors that it keeps; -1 for none */

    /* private */
    pthread_t thread;
    bool started;
    int ready_fd;
    long fd_limit;
    int result;
};

/* Returns once it has let go of every other descriptor: 0 or a negative errno. */
int sb_warden_start(struct sb_warden *warden);

/* Waits for its duty to end, if it was started. */
void sb_warden_join(struct sb_warden *warden);
