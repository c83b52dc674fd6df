#include "base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "base/util.h"

int sb_pread_all(int fd, void *buffer, size_t length, uint64_t offset)
{
    for (size_t done = 0; done < length;) {
        ssize_t n = pread(fd, (char *)buffer + done, length - done, (off_t)(offset + done));
        if (n > 0)
            done += (size_t)n;
        else if (n == 0 || errno != EINTR)
            return n == 0 ? -EIO : -errno;
    }
    return 0;
}

int sb_pwrite_all(int fd, const void *buffer, size_t length, uint64_t offset)
{
    for (size_t done = 0; done < length;) {
        ssize_t n = pwrite(fd, (const char *)buffer + done, length - done, (off_t)(offset + done));
        if (n > 0)
            done += (size_t)n;
        else if (n == 0 || errno != EINTR)
            return n == 0 ? -ENOSPC : -errno;
    }
    return 0;
}

int sb_write_all(int fd, const void *buffer, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t count = TEMP_FAILURE_RETRY(write(fd, (const char *)buffer + done, length - done));
        if (count <= 0)
            return count < 0 ? -errno : -EIO;
        done += (size_t)count;
    }
    return 0;
}

int sb_sync_parent(const char *path)
{
    SB_AUTO_FREE char *copy = strdup(path);
    if (!copy)
        return -ENOMEM;
    SB_AUTO_CLOSE int fd = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    /* Some network and FUSE file systems have no fsync for directories, and need none. */
    return fsync(fd) == 0 || errno == EINVAL ? 0 : -errno;
}

int sb_lock_file(int fd)
{
    if (flock(fd, LOCK_EX | LOCK_NB) == 0)
        return 0;
    /* NFS gives a read-only descriptor only a shared lock, which still keeps writers out. */
    if (errno == EBADF && flock(fd, LOCK_SH | LOCK_NB) == 0)
        return 0;
    return errno == EWOULDBLOCK ? -EBUSY : -errno;
}

/* An abstract socket needs no directory or permission, and goes with its process. */
int sb_lock_name(const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int length = snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "strongbox/%s", name);
    if ((size_t)length >= sizeof(address.sun_path) - 1)
        return -ENAMETOOLONG;

    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    size_t size = offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length;
    if (bind(fd, (const struct sockaddr *)&address, (socklen_t)size) == 0)
        return fd;
    int rc = errno == EADDRINUSE ? -EBUSY : -errno;
    close(fd);
    return rc;
}

bool sb_is_in_dev(const char *path)
{
    struct stat directory;
    struct stat dev;
    struct stat root;
    SB_AUTO_FREE char *copy = strdup(path);
    return copy && strncmp(path, "/dev/shm/", 9) != 0 && stat(dirname(copy), &directory) == 0 &&
           stat("/dev", &dev) == 0 && stat("/", &root) == 0 && dev.st_dev != root.st_dev &&
           directory.st_dev == dev.st_dev;
}
