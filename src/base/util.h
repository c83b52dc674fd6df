/* Arithmetic and scope helpers. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

#define SB_KIB (UINT64_C(1) << 10)
#define SB_MIB (UINT64_C(1) << 20)
#define SB_GIB (UINT64_C(1) << 30)

#define SB_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define SB_MIN(a, b) ((a) < (b) ? (a) : (b))
#define SB_MAX(a, b) ((a) > (b) ? (a) : (b))
#define SB_CONTAINER_OF(pointer, type, member)                                                     \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

static inline uint64_t sb_div_up(uint64_t value, uint64_t unit)
{
    return value / unit + (value % unit != 0);
}

static inline bool sb_is_zero(const void *bytes, size_t length)
{
    const uint8_t *p = bytes;
    return length == 0 || (p[0] == 0 && __builtin_memcmp(p, p + 1, length - 1) == 0);
}

static inline void sb_cleanup_free(void *variable)
{
    free(*(void **)variable);
}

static inline void sb_cleanup_close(const int *fd)
{
    if (*fd >= 0)
        close(*fd);
}

static inline void sb_cleanup_unlock(pthread_mutex_t *const *mutex)
{
    pthread_mutex_unlock(*mutex);
}

#define SB_AUTO(function) __attribute__((cleanup(function)))
#define SB_AUTO_FREE SB_AUTO(sb_cleanup_free)
#define SB_AUTO_CLOSE SB_AUTO(sb_cleanup_close)

/* Holds a mutex to the end of the scope. */
#define SB_LOCKED(mutex)                                                                           \
    SB_AUTO(sb_cleanup_unlock) pthread_mutex_t *const sb_locked = (mutex);                         \
    pthread_mutex_lock(sb_locked)
