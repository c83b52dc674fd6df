#include "frontend/ublk/guard.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/util.h"

enum {
    ARCHITECTURE_RULE = 1,
};

static struct sock_filter rules[] = {
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, arch)),
    [ARCHITECTURE_RULE] = BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 4),
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_read, 3, 0),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_munmap, 2, 0),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit, 1, 0),
    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
};
static const struct sock_fprog program = {SB_COUNT_OF(rules), rules};

SB_MONITOR_CODE static void unmap_at_death(void *context)
{
    const struct sb_ublk_guard *guard = context;
    /* It shares the daemon's memory, so it must not be a way round the daemon's filter. */
    syscall(SYS_prctl, PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program, 0, 0);
    char byte;
    if (syscall(SYS_read, guard->monitor.fds[0], &byte, 1) != 0)
        return;
    for (size_t i = 0; i < guard->count; i++)
        syscall(SYS_munmap, guard->mappings[i].iov_base, guard->mappings[i].iov_len);
}

int sb_ublk_guard_start(struct sb_ublk_guard *guard, struct sb_ublk_queue *const *queues,
                        unsigned count)
{
    for (size_t i = 0; i < count; i++)
        sb_ublk_queue_mappings(queues[i], &guard->mappings[i * SB_UBLK_QUEUE_MAPPINGS]);

    rules[ARCHITECTURE_RULE].k = seccomp_arch_native();

    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return -errno;
    SB_AUTO_CLOSE int reader = ends[0];
    guard->monitor =
        (struct sb_monitor){.run = unmap_at_death, .context = guard, .fds = {reader, -1, -1}};
    int rc = sb_monitor_start(&guard->monitor);
    if (rc != 0) {
        close(ends[1]);
        return rc;
    }
    guard->pipe_fd = ends[1];
    guard->count = (size_t)count * SB_UBLK_QUEUE_MAPPINGS;
    return 0;
}

void sb_ublk_guard_stop(struct sb_ublk_guard *guard)
{
    if (atomic_exchange(&guard->count, 0) == 0)
        return;
    close(guard->pipe_fd);
    sb_monitor_join(&guard->monitor);
}
