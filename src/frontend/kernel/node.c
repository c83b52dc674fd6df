#include "frontend/kernel/node.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/major.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include "base/util.h"
#include "frontend/kernel/isolated.h"

/* Whether `text` is `prefix`, a decimal number, and at most a newline. */
static bool parse_numbered(const char *text, const char *prefix, unsigned *number)
{
    size_t length = strlen(prefix);
    if (strncmp(text, prefix, length) != 0 || text[length] < '0' || text[length] > '9')
        return false;
    char *end = NULL;
    unsigned long long value = strtoull(text + length, &end, 10);
    *number = (unsigned)value;
    return value <= INT_MAX && (*end == '\0' || strcmp(end, "\n") == 0);
}

static enum sb_status explain_absence(const char *path, struct sb_error *error)
{
    unsigned index = 0;
    if (!parse_numbered(path, "/dev/nbd", &index))
        return sb_fail(error, SB_USAGE, "%s is not an NBD device; name one such as /dev/nbd0",
                       path);
    if (access("/sys/module/nbd", F_OK) != 0)
        return sb_fail(error, SB_IO,
                       "%s does not exist: the nbd driver is not loaded; run 'modprobe nbd' as "
                       "root, or serve on a socket instead",
                       path);
    return sb_fail(error, SB_IO,
                   "%s does not exist; choose another device, or load the driver with 'modprobe "
                   "nbd nbds_max=%u'",
                   path, index + 1);
}

static bool may_administer(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    return syscall(SYS_capget, &header, sets) == 0 &&
           (sets[CAP_TO_INDEX(CAP_SYS_ADMIN)].effective & CAP_TO_MASK(CAP_SYS_ADMIN));
}

static enum sb_status find_index(struct sb_node *node, dev_t number, struct sb_error *error)
{
    char link[64];
    char target[PATH_MAX] = "";
    snprintf(link, sizeof(link), "/sys/dev/block/%u:%u", major(number), minor(number));
    if (readlink(link, target, sizeof(target) - 1) < 0)
        return sb_fail(error, SB_IO,
                       "%s is unknown to the kernel; run 'modprobe nbd' as root, and check that "
                       "/sys is mounted",
                       node->path);
    const char *name = strrchr(target, '/');
    if (!name || !parse_numbered(name, "/nbd", &node->index))
        return sb_fail(error, SB_USAGE, "%s is a partition; name the whole device", node->path);
    return SB_OK;
}

enum sb_status sb_node_find(struct sb_node *node, const char *path, struct sb_error *error)
{
    struct stat status;
    if (!realpath(path, node->path) || stat(node->path, &status) != 0)
        return errno == ENOENT ? explain_absence(path, error)
                               : sb_fail_errno(error, errno, "cannot find %s", path);
    if (!S_ISBLK(status.st_mode) || major(status.st_rdev) != NBD_MAJOR)
        return sb_fail(error, SB_USAGE, "%s is not an NBD device; name one such as /dev/nbd0",
                       path);
    if (!may_administer())
        return sb_fail(
            error, SB_DENIED,
            "attaching %s needs CAP_SYS_ADMIN; run as root, or serve on a socket instead", path);
    return find_index(node, status.st_rdev, error);
}

int sb_node_open_attribute(const struct sb_node *node, const char *name, int flags)
{
    char path[128];
    snprintf(path, sizeof(path), "/sys/block/nbd%u/%s", node->index, name);
    return open(path, flags | O_CLOEXEC);
}

void sb_node_read_attribute(const struct sb_node *node, const char *name, char *text, size_t size)
{
    SB_AUTO_CLOSE int fd = sb_node_open_attribute(node, name, O_RDONLY);
    ssize_t length = fd < 0 ? 0 : read(fd, text, size - 1);
    text[SB_MAX(length, 0)] = '\0';
}

int sb_node_write_attribute(const struct sb_node *node, const char *name, const char *text)
{
    SB_AUTO_CLOSE int fd = sb_node_open_attribute(node, name, O_WRONLY);
    return fd < 0 || write(fd, text, strlen(text)) < 0 ? -errno : 0;
}

bool sb_node_is_configured(const struct sb_node *node)
{
    SB_AUTO_CLOSE int fd = sb_node_open_attribute(node, "pid", O_RDONLY);
    return fd >= 0;
}

static int claim(const void *path)
{
    SB_AUTO_CLOSE int fd = open(path, O_RDONLY | O_EXCL | O_CLOEXEC);
    return fd < 0 ? -errno : 0;
}

int sb_node_try_claim(const struct sb_node *node)
{
    return sb_run_isolated(claim, node->path);
}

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
    if (!label_prefix(prefix) || !parse_numbered(label, prefix, &pid))
        return false;

    /* Unlike kill(), this also sees a process that has died but not been reaped. */
    SB_AUTO_CLOSE int fd = (int)syscall(SYS_pidfd_open, pid, 0);
    if (fd < 0)
        return errno == ESRCH;
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) == 1;
}
