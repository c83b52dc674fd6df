#include "cmd/daemon/launch.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "base/log.h"
#include "base/util.h"
#include "cmd/common/log_queue.h"
#include "cmd/common/units.h"
#include "frontend/nbd/server.h"

static uint64_t number_in(const char *variable)
{
    const char *text = getenv(variable);
    uint64_t number;
    return text && parse_number(text, &number) ? number : 0;
}

static int socket_option(int fd, int option)
{
    int value;
    return getsockopt(fd, SOL_SOCKET, option, &value, &(socklen_t){sizeof(value)}) ? -1 : value;
}

/* See sd_listen_fds(3). */
static enum sb_status take_sockets(struct launch *launch, struct sb_error *error)
{
    uint64_t count = number_in("LISTEN_PID") == (uint64_t)getpid() ? number_in("LISTEN_FDS") : 0;
    if (count >= SB_MAX_LISTENERS)
        return sb_fail(error, SB_USAGE, "socket activation may pass at most %d sockets",
                       SB_MAX_LISTENERS - 1);
    launch->sockets = (unsigned)count;
    for (int fd = FIRST_ACTIVATED_FD; fd < FIRST_ACTIVATED_FD + (int)count; fd++)
        if (socket_option(fd, SO_TYPE) != SOCK_STREAM || socket_option(fd, SO_ACCEPTCONN) != 1 ||
            fcntl(fd, F_SETFD, FD_CLOEXEC) != 0)
            return sb_fail(error, SB_USAGE,
                           "socket activation passed descriptor %d, which is not a listening "
                           "stream socket; use Accept=no",
                           fd);

    struct ucred maker;
    launch->by_client = count == 1 &&
                        getsockopt(FIRST_ACTIVATED_FD, SOL_SOCKET, SO_PEERCRED, &maker,
                                   &(socklen_t){sizeof(maker)}) == 0 &&
                        maker.pid == getppid() && !number_in("SYSTEMD_EXEC_PID") &&
                        !getenv("NOTIFY_SOCKET");
    if (launch->by_client)
        launch->client = (int)syscall(SYS_pidfd_open, maker.pid, 0);
    return SB_OK;
}

/* See sd_notify(3). */
static int connect_to_manager(void)
{
    const char *path = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (!path || (path[0] != '/' && path[0] != '@') || strlen(path) >= sizeof(address.sun_path))
        return -1;
    memcpy(address.sun_path, path, strlen(path));
    if (path[0] == '@')
        address.sun_path[0] = '\0';

    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    socklen_t length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + strlen(path));
    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, length) == 0)
        return fd;
    sb_log(SB_LOG_WARNING, "cannot reach the service manager at %s: %s", path, strerror(errno));
    sb_cleanup_close(&fd);
    return -1;
}

enum sb_status launch_examine(struct launch *launch, struct sb_error *error)
{
    *launch = (struct launch){.client = -1, .waiter = -1, .notify = -1};
    SB_TRY(take_sockets(launch, error));
    launch->notify = connect_to_manager();

    static const char *const variables[] = {"LISTEN_PID", "LISTEN_FDS", "LISTEN_FDNAMES",
                                            "NOTIFY_SOCKET"};
    for (size_t i = 0; i < SB_COUNT_OF(variables); i++)
        unsetenv(variables[i]);
    return SB_OK;
}

static pid_t child;

static void pass_on(int number)
{
    int saved = errno;
    kill(child, number);
    errno = saved;
}

/* Outlives the child's failure, so that its terminal is restored and its locks are gone first. */
static _Noreturn void wait_for_child(int fd)
{
    static const int passed[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
    for (size_t i = 0; i < SB_COUNT_OF(passed); i++)
        if (signal(passed[i], SIG_IGN) != SIG_IGN)
            sigaction(passed[i], &(struct sigaction){.sa_handler = pass_on}, NULL);

    char ready;
    if (TEMP_FAILURE_RETRY(read(fd, &ready, 1)) == 1)
        _exit(SB_OK);
    int outcome = 0;
    if (TEMP_FAILURE_RETRY(waitpid(child, &outcome, 0)) != child)
        _exit(SB_IO);
    if (WIFSIGNALED(outcome)) {
        signal(WTERMSIG(outcome), SIG_DFL);
        raise(WTERMSIG(outcome));
    }
    _exit(WIFEXITED(outcome) ? WEXITSTATUS(outcome) : SB_IO);
}

enum sb_status launch_background(struct launch *launch, struct sb_error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0 || (child = fork()) < 0)
        return sb_fail_errno(error, errno, "cannot go into the background");
    close(ends[child ? 1 : 0]);
    if (child)
        wait_for_child(ends[0]);
    launch->waiter = ends[1];
    return SB_OK;
}

/* A terminal or pipe would keep the caller waiting. A file that was named for the log stays. */
static void leave_terminal(void)
{
    log_queue_flush();
    setsid();
    struct stat log;
    bool keep_log = fstat(STDERR_FILENO, &log) == 0 && S_ISREG(log.st_mode);
    SB_AUTO_CLOSE int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (int fd = STDIN_FILENO; fd <= (keep_log ? STDOUT_FILENO : STDERR_FILENO); fd++)
        dup2(null, fd);
}

static void notify(const struct launch *launch, const char *state)
{
    if (launch->notify >= 0 && send(launch->notify, state, strlen(state), MSG_NOSIGNAL) < 0)
        sb_log(SB_LOG_WARNING, "cannot notify the service manager: %s", strerror(errno));
}

void launch_expect_delay(const struct launch *launch, unsigned milliseconds)
{
    enum {
        NEGLIGIBLE_MS = 1000,
        USUAL_LIMIT_MS = 90000, /* systemd's, which is to be left for the rest of the start */
    };
    if (milliseconds <= NEGLIGIBLE_MS)
        return;
    char state[48];
    snprintf(state, sizeof(state), "EXTEND_TIMEOUT_USEC=%u000\n", milliseconds + USUAL_LIMIT_MS);
    notify(launch, state);
}

void launch_ready(struct launch *launch)
{
    char state[48];
    snprintf(state, sizeof(state), "READY=1\nMAINPID=%d\n", getpid());
    notify(launch, state);
    if (launch->waiter < 0)
        return;

    /* The working directory would keep its file system from being unmounted. */
    if (chdir("/") != 0)
        sb_log(SB_LOG_WARNING, "cannot leave the working directory: %s", strerror(errno));
    leave_terminal();
    if (write(launch->waiter, "", 1) != 1)
        sb_log(SB_LOG_WARNING, "the process that started this daemon has gone");
    close(launch->waiter);
    launch->waiter = -1;
}

void launch_stopping(const struct launch *launch)
{
    notify(launch, "STOPPING=1\n");
}
