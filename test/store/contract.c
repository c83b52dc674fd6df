#include "contract.h"

#include <errno.h>

#include "base/util.h"
#include "support/random.h"

enum {
    THREADS = 8,
    SHARE_BYTES = CONTRACT_BYTES / THREADS,
    SHARE_BLOCKS = SHARE_BYTES / BLOCK,
    ROUNDS = 6,
};

struct worker {
    pthread_t thread;
    struct sb_store *store;
    uint64_t start;
    uint64_t *expected;
    bool failed;
};

struct sb_store *must_open(const char *backing, enum sb_store_mode mode)
{
    struct sb_store *store;
    struct sb_error error;
    assert_succeeds(sb_store_open(&store, backing, mode, &error), &error);
    return store;
}

/* Cuts the worker's share into one piece, into single blocks, or at random. */
static size_t cut_up(struct sb_io *ios, void *buffer, uint64_t start, uint64_t *seed)
{
    uint64_t longest = (uint64_t[]){0, 1, 40}[random_below(seed, 3)];
    size_t count = 0;
    for (size_t done = 0; done < SHARE_BYTES; done += ios[count++].length) {
        size_t length = longest ? (1 + random_below(seed, longest)) * BLOCK : SHARE_BYTES;
        ios[count] =
            (struct sb_io){(char *)buffer + done, SB_MIN(length, SHARE_BYTES - done), start + done};
    }
    return count;
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    struct sb_store *store = worker->store;
    SB_AUTO_FREE void *actual = malloc(SHARE_BYTES);
    struct sb_io ios[SHARE_BLOCKS];
    uint64_t seed = worker->start;

    for (int round = 0; round < ROUNDS && !worker->failed; round++) {
        for (size_t i = 0; i < SHARE_BYTES / sizeof(uint64_t); i += 61)
            worker->expected[i] = random_next(&seed);
        worker->failed =
            store->ops->write(store, ios, cut_up(ios, worker->expected, worker->start, &seed)) ||
            (round == ROUNDS / 2 && store->ops->barrier(store)) ||
            store->ops->read(store, ios, cut_up(ios, actual, worker->start, &seed)) ||
            memcmp(actual, worker->expected, SHARE_BYTES) != 0;
    }
    return NULL;
}

static void write_from_many_threads(struct sb_store *store, uint8_t *expected)
{
    struct worker workers[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        workers[i] = (struct worker){.store = store,
                                     .start = i * SHARE_BYTES,
                                     .expected = (void *)(expected + i * SHARE_BYTES)};
        assert_int_equal(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
    }
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(workers[i].thread, NULL);
    for (size_t i = 0; i < THREADS; i++)
        assert_false(workers[i].failed);
}

static void check_locked(const char *backing)
{
    struct sb_store *second;
    struct sb_error error;
    for (enum sb_store_mode mode = SB_STORE_READ; mode <= SB_STORE_CREATE; mode++)
        assert_fails(sb_store_open(&second, backing, mode, &error), SB_BUSY, &error, "in use");
    sb_store_close(must_open(backing, SB_STORE_PEEK));
}

void check_store_contract(const char *backing)
{
    SB_AUTO_FREE uint8_t *expected = calloc(1, CONTRACT_BYTES);
    SB_AUTO_FREE uint8_t *actual = malloc(CONTRACT_BYTES);

    struct sb_store *store = must_open(backing, SB_STORE_WRITE);
    assert_int_equal(store->size, CONTRACT_BYTES);
    check_locked(backing);
    write_from_many_threads(store, expected);
    int rc = store->ops->discard(store, &(struct sb_io){NULL, BLOCK, 0}, 1);
    assert_true(rc == 0 || rc == -EOPNOTSUPP);
    assert_int_equal(store->ops->extend(store, BLOCK, false), 0);
    assert_int_equal(store->size, CONTRACT_BYTES);
    assert_int_equal(store->ops->barrier(store), 0);
    sb_store_close(store);

    store = must_open(backing, SB_STORE_READ);
    check_locked(backing);
    assert_int_equal(sb_store_write(store, actual, BLOCK, BLOCK), -EROFS);
    assert_int_equal(store->ops->discard(store, &(struct sb_io){NULL, BLOCK, BLOCK}, 1), -EROFS);
    assert_int_equal(store->ops->barrier(store), 0);
    assert_int_equal(store->ops->drop_cache(store), 0);
    assert_int_equal(sb_store_read(store, actual, 2 * BLOCK, CONTRACT_BYTES - BLOCK), -EIO);
    assert_int_equal(sb_store_read(store, actual, CONTRACT_BYTES, 0), 0);
    assert_true(memcmp(actual + BLOCK, expected + BLOCK, CONTRACT_BYTES - BLOCK) == 0);
    sb_store_close(store);
}
