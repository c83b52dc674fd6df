#include "frontend/kernel/isolated.h"

#include <limits.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

enum {
    UNSHARE_FIRST = 1 << 1, /* CLOSE_RANGE_UNSHARE, which older headers lack */
};

struct call {
    int (*run)(const void *argument);
    const void *argument;
    int result;
};

static void *call_main(void *argument)
{
    struct call *call = argument;
    syscall(SYS_close_range, 0, UINT_MAX, UNSHARE_FIRST);
    call->result = call->run(call->argument);
    return NULL;
}

int sb_run_isolated(int (*run)(const void *argument), const void *argument)
{
    struct call call = {.run = run, .argument = argument};
    pthread_t thread;
    if (sb_thread_start(&thread, "sb-isolated", call_main, &call) != 0)
        return run(argument);
    pthread_join(thread, NULL);
    return call.result;
}
