#include "frontend/nbd_kernel/label.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/util.h"

/* A process number means something only in its own namespace. False if ours is unknown. */
static bool label_prefix(char prefix[static SB_LABEL_BYTES])
{
    struct stat status = {0};
    bool known = stat("/proc/self/ns/pid", &status) == 0;
    snprintf(prefix, SB_LABEL_BYTES, "strongbox:%llu:", (unsigned long long)status.st_ino);
    return known;
}

void sb_own_label(char label[static SB_LABEL_BYTES])
{
    label_prefix(label);
    size_t length = strlen(label);
    snprintf(label + length, SB_LABEL_BYTES - length, "%d", (int)getpid());
}

bool sb_node_is_orphan(const struct sb_node *node)
{
    char prefix[SB_LABEL_BYTES];
    char label[SB_LABEL_BYTES];
    unsigned pid = 0;
    sb_node_read_attribute(node, "backend", label, sizeof(label));
    if (!label_prefix(prefix) || !sb_parse_numbered(label, prefix, &pid))
        return false;

    /* Unlike kill(), this also sees a process that has died but not been reaped. */
    SB_AUTO_CLOSE int fd = (int)syscall(SYS_pidfd_open, pid, 0);
    if (fd < 0)
        return errno == ESRCH;
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) == 1;
}
