#include "crash/allocations.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>

static _Atomic bool armed, excused, fired;
static _Atomic uint64_t left, largest;

void allocations_fail_after(uint64_t count)
{
    left = count;
    fired = false;
    armed = true;
}

bool allocations_heal(void)
{
    armed = false;
    return fired;
}

void allocations_excuse(bool excuse)
{
    excused = excuse;
}

bool allocation_fails(void)
{
    if (!armed || excused || left-- > 0)
        return false;
    armed = false;
    fired = true;
    errno = ENOMEM;
    return true;
}

uint64_t allocations_take_largest(void)
{
    return atomic_exchange(&largest, 0);
}

static void note_size(uint64_t bytes)
{
    uint64_t known = largest;
    while (known < bytes && !atomic_compare_exchange_weak(&largest, &known, bytes))
        continue;
}

#define WRAP(name, parameters, arguments, bytes)                                                   \
    void *__real_##name parameters;                                                                \
    void *__wrap_##name parameters;                                                                \
    void *__wrap_##name parameters                                                                 \
    {                                                                                              \
        note_size(bytes);                                                                          \
        return allocation_fails() ? NULL : __real_##name arguments;                                \
    }

WRAP(malloc, (size_t size), (size), size)
WRAP(calloc, (size_t count, size_t size), (count, size), (count * size))
WRAP(realloc, (void *old, size_t size), (old, size), size)
WRAP(aligned_alloc, (size_t alignment, size_t size), (alignment, size), size)
