#include "nbd/warden.h"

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

SB_WARDEN_CODE static void close_between(long first, long last, long limit)
{
    if (first > last || syscall(SYS_close_range, first, last, 0) == 0)
        return;
    for (long fd = first; fd <= last && fd < limit; fd++) /* before Linux 5.9 */
        syscall(SYS_close, fd);
}

/* The lowest descriptor to keep, from `first` on, or INT32_MAX. */
SB_WARDEN_CODE static int next_kept(const struct sb_warden *warden, int first)
{
    int next = warden->ready_fd >= first ? warden->ready_fd : INT32_MAX;
    for (unsigned i = 0; i < SB_WARDEN_FDS; i++) {
        if (warden->fds[i] >= first && warden->fds[i] < next)
            next = warden->fds[i];
    }
    return next;
}

/* It inherits a mask that blocks every signal. */
SB_WARDEN_CODE static int warden_main(void *argument)
{
    const struct sb_warden *warden = argument;
    syscall(SYS_setsid);
    syscall(SYS_prctl, PR_SET_NAME, SB_WARDEN_NAME, 0, 0, 0);
    for (int first = 0;;) {
        int kept = next_kept(warden, first);
        close_between(first, kept - 1, warden->fd_limit);
        if (kept == INT32_MAX)
            break;
        first = kept + 1;
    }
    static const int success = 0;
    syscall(SYS_write, warden->ready_fd, &success, sizeof(success));
    syscall(SYS_close, warden->ready_fd);
    warden->duty(warden->context);
    return 0;
}

/* Lends the warden a stack and an errno that nothing else is using, and reaps it. */
static void *host_main(void *argument)
{
    struct sb_warden *warden = argument;
    _Alignas(16) char stack[STACK_BYTES];
    int ready_fd = warden->ready_fd;
    pid_t pid = clone(warden_main, stack + sizeof(stack), CLONE_VM, warden);
    if (pid < 0)
        warden->result = -errno;
    close(ready_fd);
    if (pid > 0)
        waitpid(pid, NULL, __WALL);
    return NULL;
}

int sb_warden_start(struct sb_warden *warden)
{
    int ready[2];
    if (pipe2(ready, O_CLOEXEC) != 0)
        return -errno;
    SB_AUTO_CLOSE int reader = ready[0];
    warden->ready_fd = ready[1];
    warden->fd_limit = sysconf(_SC_OPEN_MAX);
    warden->result = -ECHILD;

    int rc = sb_thread_start(&warden->thread, "sb-nbd-host", host_main, warden);
    if (rc != 0) {
        close(ready[1]);
        return rc;
    }
    warden->started = true;
    if (TEMP_FAILURE_RETRY(read(reader, &rc, sizeof(rc))) == sizeof(rc))
        return 0;
    sb_warden_join(warden);
    return warden->result;
}

void sb_warden_join(struct sb_warden *warden)
{
    if (warden->started)
        pthread_join(warden->thread, NULL);
    warden->started = false;
}
