#include "frontend/kernel/openers.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/loop.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/clock.h"
#include "base/util.h"
#include "frontend/kernel/monitor.h"

enum {
    LOOKS = 20,
    PAUSE_MS = 100,
    NAME_BYTES = 16, /* of a process */
};

static void cleanup_directory(DIR **directory)
{
    if (*directory)
        closedir(*directory);
}

static struct dirent *next_entry(DIR *directory)
{
    return directory ? readdir(directory) : NULL;
}

/* In sysfs, a partition's directory is inside its disk's. */
static bool is_part_of(dev_t device, const struct stat *disk)
{
    static const char *const places[] = {".", ".."};
    for (size_t i = 0; i < SB_COUNT_OF(places); i++) {
        char path[64];
        struct stat status;
        snprintf(path, sizeof(path), "/sys/dev/block/%u:%u/%s", major(device), minor(device),
                 places[i]);
        if (stat(path, &status) == 0 && status.st_ino == disk->st_ino)
            return true;
    }
    return false;
}

static enum sb_status check_loops(const char *path, const struct stat *disk, struct sb_error *error)
{
    SB_AUTO(cleanup_directory) DIR *nodes = opendir("/dev");
    for (struct dirent *node = next_entry(nodes); node; node = next_entry(nodes)) {
        if (node->d_type != DT_BLK || strncmp(node->d_name, "loop", 4) != 0)
            continue;
        /* Sysfs has only the name of its backing file, which depends on the mount namespace. */
        SB_AUTO_CLOSE int fd = openat(dirfd(nodes), node->d_name, O_RDONLY | O_CLOEXEC);
        struct loop_info64 info = {0};
        if (fd >= 0 && ioctl(fd, LOOP_GET_STATUS64, &info) == 0 &&
            is_part_of(info.lo_rdevice, disk))
            return sb_fail(error, SB_BUSY, "%s is in use by /dev/%s; unmount or detach that first",
                           path, node->d_name);
    }
    return SB_OK;
}

static bool has_open(const char *pid, const struct stat *disk)
{
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "/proc/%s/fd", pid);
    SB_AUTO(cleanup_directory) DIR *fds = opendir(path);
    for (struct dirent *fd = next_entry(fds); fd; fd = next_entry(fds)) {
        /* From the cache alone, or a file on a dead server would hang it. */
        struct statx file;
        if (statx(dirfd(fds), fd->d_name, AT_STATX_DONT_SYNC, STATX_TYPE, &file) == 0 &&
            S_ISBLK(file.stx_mode) &&
            is_part_of(makedev(file.stx_rdev_major, file.stx_rdev_minor), disk))
            return true;
    }
    return false;
}

/* A process chooses its own name, so this ends at the first byte that is not printable. */
static void read_name(const char *pid, char name[static NAME_BYTES])
{
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "/proc/%s/comm", pid);
    SB_AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? 0 : read(fd, name, NAME_BYTES - 1);
    ssize_t end = 0;
    while (end < length && isprint((unsigned char)name[end]))
        end++;
    name[end] = '\0';
}

static enum sb_status check_processes(const char *path, const struct stat *disk,
                                      struct sb_error *error)
{
    SB_AUTO(cleanup_directory) DIR *all = opendir("/proc");
    for (struct dirent *process = next_entry(all); process; process = next_entry(all)) {
        const char *pid = process->d_name;
        if (!isdigit((unsigned char)pid[0]) || !has_open(pid, disk))
            continue;
        char name[NAME_BYTES];
        read_name(pid, name);
        /* The second is its name under a daemon of release 1.0, which may still be running. */
        if (strcmp(name, SB_MONITOR_NAME) != 0 && strcmp(name, "sb-nbd-warden") != 0)
            return sb_fail(error, SB_BUSY, "%s is in use by process %s (%s); let that end first",
                           path, pid, name);
    }
    return SB_OK;
}

enum sb_status sb_openers_check(const char *path, struct sb_error *error)
{
    char directory[64];
    struct stat node;
    struct stat disk;
    if (stat(path, &node) != 0)
        return SB_OK;
    snprintf(directory, sizeof(directory), "/sys/dev/block/%u:%u", major(node.st_rdev),
             minor(node.st_rdev));
    if (stat(directory, &disk) != 0)
        return SB_OK;

    for (unsigned look = 1;; look++) {
        if (check_loops(path, &disk, error) == SB_OK &&
            check_processes(path, &disk, error) == SB_OK)
            return SB_OK;
        if (look == LOOKS)
            return SB_BUSY;
        sb_sleep_ms(PAUSE_MS);
    }
}
