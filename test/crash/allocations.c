#include "crash/allocations.h"

#include <errno.h>
#include <stdlib.h>

static _Atomic bool armed, excused, fired;
static _Atomic uint64_t left;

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

#define WRAP(name, parameters, arguments)                                                          \
    void *__real_##name parameters;                                                                \
    void *__wrap_##name parameters;                                                                \
    void *__wrap_##name parameters                                                                 \
    {                                                                                              \
        return allocation_fails() ? NULL : __real_##name arguments;                                \
    }

WRAP(malloc, (size_t size), (size))
WRAP(calloc, (size_t count, size_t size), (count, size))
WRAP(realloc, (void *old, size_t size), (old, size))
WRAP(aligned_alloc, (size_t alignment, size_t size), (alignment, size))
