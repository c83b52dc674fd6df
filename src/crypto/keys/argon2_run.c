/*
 * When a thread fails to start, libargon2 20171227 (Debian 12's) returns with the others still
 * running, on memory that it has freed; 20190702 waits, but may join a thread twice. Neither can be
 * put right from outside. So its threads only ever run in a child process, which makes one attempt.
 */
#include "crypto/keys/argon2_run.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "crypto/keys.h"

enum {
    STACK_USED = 16 << 10 /* libargon2 keeps several 1 KiB blocks there */
};

/* In shared memory: the program may ignore SIGCHLD or reap every child, so no status is needed. */
struct outcome {
    uint8_t key[SB_KEY_BYTES];
    atomic_bool done;
};

static _Noreturn void be_child(argon2_context *context, struct outcome *outcome, pid_t parent)
{
    /* It must not outlive its parent, hold a store's lock, or leave a core dump. */
    (void)close_range(0, ~0U, 0);
    context->out = outcome->key;
    outcome->done = prctl(PR_SET_PDEATHSIG, (long)SIGKILL, 0L, 0L, 0L) == 0 &&
                    getppid() == parent && prctl(PR_SET_DUMPABLE, 0L, 0L, 0L, 0L) == 0 &&
                    argon2id_ctx(context) == ARGON2_OK;
    sb_wipe_stack(STACK_USED);
    _exit(0);
}

static bool run_in_child(argon2_context *context)
{
    struct outcome *outcome =
        mmap(NULL, sizeof(*outcome), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (outcome == MAP_FAILED)
        return false;
    (void)madvise(outcome, sizeof(*outcome), MADV_DONTDUMP);
    sb_secret_lock(outcome, sizeof(*outcome));

    /* None of the program's signal handlers may run in the child. */
    sigset_t before = sb_block_signals();
    pid_t parent = getpid();
    pid_t child = fork();
    if (child == 0)
        be_child(context, outcome, parent);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    while (child > 0 && waitpid(child, NULL, 0) < 0 && errno == EINTR)
        continue;

    bool done = outcome->done;
    if (done)
        memcpy(context->out, outcome->key, SB_KEY_BYTES);
    sb_wipe(outcome, sizeof(*outcome));
    munmap(outcome, sizeof(*outcome));
    return done;
}

/* The caller's passphrase may be under MADV_WIPEONFORK, and the child would then stretch zeros. */
static bool run_on_copy(argon2_context context)
{
    uint8_t *copy = sb_secret_new(context.pwdlen);
    if (!copy)
        return false;
    if (context.pwdlen > 0)
        memcpy(copy, context.pwd, context.pwdlen);
    context.pwd = copy;
    bool done = run_in_child(&context);
    sb_secret_free(copy);
    return done;
}

int sb_argon2_run(argon2_context *context)
{
    if (context->threads > 1 && run_on_copy(*context))
        return ARGON2_OK;
    context->threads = 1;
    int result = argon2id_ctx(context);
    sb_wipe_stack(STACK_USED);
    return result;
}
