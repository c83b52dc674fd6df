#include "base/clock.h"

#include <errno.h>
#include <sched.h>
#include <time.h>

static struct timespec timespec_of(uint64_t milliseconds)
{
    return (struct timespec){
        .tv_sec = (time_t)(milliseconds / 1000),
        .tv_nsec = (long)(milliseconds % 1000) * 1000000,
    };
}

uint64_t sb_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

uint64_t sb_now_ms(void)
{
    return sb_now_ns() / 1000000;
}

void sb_sleep_ms(unsigned milliseconds)
{
    struct timespec left = timespec_of(milliseconds);
    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}

void sb_cond_init(pthread_cond_t *cond)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(cond, &attributes);
    pthread_condattr_destroy(&attributes);
}

void sb_cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *mutex, uint64_t deadline)
{
    struct timespec until = timespec_of(deadline);
    pthread_cond_timedwait(cond, mutex, &until);
}

sigset_t sb_block_signals(void)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    return before;
}

static int start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument,
                 size_t stack_kib)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, stack_kib << 10);

    sigset_t before = sb_block_signals();
    int rc = pthread_create(thread, &attributes, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);

    if (rc == 0)
        pthread_setname_np(*thread, name);
    return rc == EAGAIN ? -ENOMEM : -rc;
}

int sb_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
    return start(thread, name, run, argument, 512);
}

int sb_worker_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
    return start(thread, name, run, argument, 192);
}

unsigned sb_processors(void)
{
    cpu_set_t set;
    return sched_getaffinity(0, sizeof(set), &set) == 0 ? (unsigned)CPU_COUNT(&set) : 1;
}
