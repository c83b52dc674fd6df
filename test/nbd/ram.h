/* An export in memory, which a test can make fail, stall or hold its flushes. */
#pragma once

#include <pthread.h>

#include "frontend/export.h"

struct ram {
    uint8_t *bytes;
    bool *written; /* for each 4 KiB block */
    uint64_t size;

    /* The rest is under the lock. */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    int failure; /* of any operation that touches `bad_offset` */
    uint64_t bad_offset;
    int flush_result;
    bool stalled;      /* operations wait until it is cleared */
    unsigned delay_ms; /* of each operation */
    bool holds_writes; /* as a volume that is short of room does */
    bool holds_flushes;
    struct sb_flush *held;
    unsigned inside, most_inside, reads, writes, unaligned_writes, flushes;
};

/* Changes a field under the lock. */
#define RAM_SET(ram, field, value)                                                                 \
    do {                                                                                           \
        pthread_mutex_lock(&(ram)->lock);                                                          \
        (ram)->field = (value);                                                                    \
        pthread_cond_broadcast(&(ram)->changed);                                                   \
        pthread_mutex_unlock(&(ram)->lock);                                                        \
    } while (0)

struct sb_export ram_open(struct ram *ram, const char *name, uint64_t size);
void ram_close(struct ram *ram);

/* Reads one of the counts under the lock. */
unsigned ram_count(struct ram *ram, const unsigned *count);

/* Finishes the flushes that are held now. */
void ram_commit(struct ram *ram);
