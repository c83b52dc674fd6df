#include "cmd/daemon/entries.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/util.h"
#include "cmd/common/paths.h"

enum {
    PID_TEXT_BYTES = 9
};

static struct sockaddr_un address_of(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    memcpy(address.sun_path, path, strnlen(path, sizeof(address.sun_path) - 1));
    return address;
}

/*
 * A datagram socket is told "wrong type" by a live stream socket, even one that does not listen
 * yet, and "refused" by a dead one. So its owner never sees a connection.
 */
static int probe(const char *path)
{
    const struct sockaddr_un address = address_of(path);
    SB_AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd >= 0 && connect(fd, (const struct sockaddr *)&address, sizeof(address)) == 0)
        return -EPROTOTYPE;
    return -errno;
}

enum sb_status socket_check(const char *path, struct sb_error *error)
{
    const size_t most = sizeof(address_of("").sun_path) - 1;
    if (strlen(path) > most)
        return sb_fail(error, SB_USAGE, "a socket's path may have at most %zu bytes: %s", most,
                       path);

    struct stat status;
    int rc = check_directory_of(path);
    if (rc == 0 && lstat(path, &status) == 0) {
        if (!S_ISSOCK(status.st_mode))
            return sb_fail(error, SB_BUSY, "%s exists and is not a socket; choose another --socket",
                           path);
        rc = probe(path);
    }
    if (rc == -EPROTOTYPE)
        return sb_fail(error, SB_BUSY, "the socket %s is in use; choose another --socket", path);
    if (rc != 0 && rc != -ECONNREFUSED)
        return sb_fail_errno(error, rc, "cannot listen on %s", path);
    return SB_OK;
}

static int remember(struct entry *entry, const char *path)
{
    return lstat(path, &entry->made) == 0 && (entry->path = absolute_path(path)) ? 0 : -1;
}

enum sb_status socket_make(struct entry *entry, int *fd, const char *path, struct sb_error *error)
{
    SB_TRY(socket_check(path, error));
    const struct sockaddr_un address = address_of(path);
    /* The file takes its mode from the socket, so it is never open to others. */
    *fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (*fd >= 0 && fchmod(*fd, 0600) == 0 && (unlink(path) == 0 || errno == ENOENT) &&
        bind(*fd, (const struct sockaddr *)&address, sizeof(address)) == 0 &&
        listen(*fd, SOMAXCONN) == 0 && remember(entry, path) == 0)
        return SB_OK;
    int code = errno;
    sb_cleanup_close(fd);
    return sb_fail_errno(error, code, "cannot listen on %s", path);
}

static bool holds_at_most_a_pid(const char *path, const struct stat *status)
{
    if (!S_ISREG(status->st_mode) || status->st_size > PID_TEXT_BYTES)
        return false;
    char text[PID_TEXT_BYTES + 1] = "";
    SB_AUTO_CLOSE int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    ssize_t length = fd >= 0 ? read(fd, text, PID_TEXT_BYTES) : -1;
    return length >= 0 && strspn(text, "0123456789\n") == (size_t)length;
}

enum sb_status pid_file_check(const char *path, struct sb_error *error)
{
    struct stat status;
    if (lstat(path, &status) == 0 && !holds_at_most_a_pid(path, &status))
        return sb_fail(error, SB_BUSY, "%s exists and is not a PID file; choose another --pid-file",
                       path);
    int rc = check_directory_of(path);
    return rc ? sb_fail_errno(error, rc, "cannot write %s", path) : SB_OK;
}

enum sb_status pid_file_make(struct entry *entry, const char *path, struct sb_error *error)
{
    SB_TRY(pid_file_check(path, error));
    unlink(path);
    SB_AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    if (fd < 0 || remember(entry, path) != 0 || dprintf(fd, "%d\n", getpid()) < 0)
        return sb_fail_errno(error, errno, "cannot write %s", path);
    return SB_OK;
}

void entry_remove(struct entry *entry)
{
    struct stat now;
    if (entry->path && lstat(entry->path, &now) == 0 && same_file(&now, &entry->made))
        unlink(entry->path);
    free(entry->path);
    entry->path = NULL;
}
