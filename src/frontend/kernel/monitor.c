#include "frontend/kernel/monitor.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/util.h"

enum {
    STACK_BYTES = 64 << 10,
};

SB_MONITOR_CODE static void close_between(long first, long last, long limit)
{
    if (first > last || syscall(SYS_close_range, first, last, 0) == 0)
        return;
    for (long fd = first; fd <= last && fd < limit; fd++) /* before Linux 5.9 */
        syscall(SYS_close, fd);
}

/* The lowest descriptor to keep, from `first` on, or INT32_MAX. */
SB_MONITOR_CODE static int next_kept(const struct sb_monitor *monitor, int first)
{
    int next = monitor->ready_fd >= first ? monitor->ready_fd : INT32_MAX;
    for (unsigned i = 0; i < SB_MONITOR_FDS; i++) {
        if (monitor->fds[i] >= first && monitor->fds[i] < next)
            next = monitor->fds[i];
    }
    return next;
}

/* It inherits a mask that blocks every signal. */
SB_MONITOR_CODE static int monitor_main(void *argument)
{
    const struct sb_monitor *monitor = argument;
    syscall(SYS_setsid);
    syscall(SYS_prctl, PR_SET_NAME, SB_MONITOR_NAME, 0, 0, 0);
    for (int first = 0;;) {
        int kept = next_kept(monitor, first);
        close_between(first, kept - 1, monitor->fd_limit);
        if (kept == INT32_MAX)
            break;
        first = kept + 1;
    }
    static const int success = 0;
    syscall(SYS_write, monitor->ready_fd, &success, sizeof(success));
    syscall(SYS_close, monitor->ready_fd);
    monitor->run(monitor->context);
    return 0;
}

/* Lends the monitor a stack and an errno that nothing else is using, and reaps it. */
static void *host_main(void *argument)
{
    struct sb_monitor *monitor = argument;
    _Alignas(16) char stack[STACK_BYTES];
    int ready_fd = monitor->ready_fd;
    pid_t pid = clone(monitor_main, stack + sizeof(stack), CLONE_VM, monitor);
    if (pid < 0)
        monitor->result = -errno;
    close(ready_fd);
    if (pid > 0)
        waitpid(pid, NULL, __WALL);
    return NULL;
}

int sb_monitor_start(struct sb_monitor *monitor)
{
    int ready[2];
    if (pipe2(ready, O_CLOEXEC) != 0)
        return -errno;
    SB_AUTO_CLOSE int reader = ready[0];
    monitor->ready_fd = ready[1];
    monitor->fd_limit = sysconf(_SC_OPEN_MAX);
    monitor->result = -ECHILD;

    int rc = sb_thread_start(&monitor->thread, "sb-nbd-host", host_main, monitor);
    if (rc != 0) {
        close(ready[1]);
        return rc;
    }
    monitor->started = true;
    if (TEMP_FAILURE_RETRY(read(reader, &rc, sizeof(rc))) == sizeof(rc))
        return 0;
    sb_monitor_join(monitor);
    return monitor->result;
}

void sb_monitor_join(struct sb_monitor *monitor)
{
    if (monitor->started)
        pthread_join(monitor->thread, NULL);
    monitor->started = false;
}
