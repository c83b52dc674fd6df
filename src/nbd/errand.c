#include "nbd/errand.h"

#include <limits.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

enum {
    UNSHARE_FIRST = 1 << 1, /* CLOSE_RANGE_UNSHARE, which older headers lack */
};

struct errand {
    int (*run)(const void *argument);
    const void *argument;
    int result;
};

static void *errand_main(void *argument)
{
    struct errand *errand = argument;
    syscall(SYS_close_range, 0, UINT_MAX, UNSHARE_FIRST);
    errand->result = errand->run(errand->argument);
    return NULL;
}

int sb_errand(int (*run)(const void *argument), const void *argument)
{
    struct errand errand = {.run = run, .argument = argument};
    pthread_t thread;
    if (sb_thread_start(&thread, "sb-nbd-errand", errand_main, &errand) != 0)
        return run(argument);
    pthread_join(thread, NULL);
    return errand.result;
}
