#include "support/host.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/util.h"

enum {
    PATIENCE_MS = 60000,
};

static char *directory;
static pid_t children[16];
static char *texts[1024];
static size_t text_count;

const char *host_text(const char *format, ...)
{
    assert_true(text_count < SB_COUNT_OF(texts));
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&texts[text_count], format, arguments);
    va_end(arguments);
    assert_true(length >= 0);
    return texts[text_count++];
}

const char *host_directory(void)
{
    return directory;
}

static pid_t fork_child(void)
{
    size_t i = 0;
    while (i < SB_COUNT_OF(children) - 1 && children[i] != 0)
        i++;
    assert_int_equal(children[i], 0);

    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return children[i] = child;
}

static int reap(pid_t child)
{
    for (size_t i = 0; i < SB_COUNT_OF(children); i++)
        if (children[i] == child)
            children[i] = 0;
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

static pid_t start_shell(const char *command)
{
    pid_t child = fork_child();
    if (child == 0) {
        execl("/bin/sh", "sh", "-c", command, NULL);
        _exit(127);
    }
    return child;
}

int host_run(const char *command)
{
    return reap(start_shell(command));
}

pid_t host_serve(const char *command)
{
    unlink("pid");
    pid_t child = start_shell(host_text("exec %s 2>>server.log", command));
    uint64_t deadline = sb_now_ms() + PATIENCE_MS;
    for (struct stat status; stat("pid", &status) != 0; sb_sleep_ms(2)) {
        siginfo_t ended = {0};
        waitid(P_PID, (id_t)child, &ended, WEXITED | WNOHANG | WNOWAIT);
        if (ended.si_pid != 0 || sb_now_ms() > deadline) {
            host_run("cat server.log >&2");
            fail_msg("did not start: %s", command);
        }
    }
    return child;
}

pid_t host_hold(int (*hold)(void))
{
    int ready[2];
    assert_int_equal(pipe(ready), 0);
    pid_t child = fork_child();
    if (child == 0) {
        if (hold() == 0 && write(ready[1], "", 1) == 1)
            pause();
        _exit(1);
    }
    close(ready[1]);
    assert_int_equal(read(ready[0], &(char){0}, 1), 1);
    close(ready[0]);
    return child;
}

void host_kill(pid_t child)
{
    assert_true(child > 0);
    kill(child, SIGKILL);
    reap(child);
}

int host_enter(void **state)
{
    (void)state;
    char name[] = "/tmp/strongbox-test-XXXXXX";
    signal(SIGPIPE, SIG_IGN);
    directory = mkdtemp(name) ? realpath(name, NULL) : NULL;
    return directory ? chdir(directory) : -1;
}

int host_leave(void **state)
{
    (void)state;
    for (size_t i = 0; i < SB_COUNT_OF(children); i++)
        if (children[i] != 0)
            host_kill(children[i]);
    int status = chdir("/") || host_run(host_text("rm -rf '%s'", directory));
    while (text_count > 0)
        free(texts[--text_count]);
    free(directory);
    return status;
}
