/* Several threads at once, held against a plain array and against the model. */
#include <inttypes.h>
#include <string.h>

#include "base/util.h"
#include "crash/trial.h"
#include "support/image.h"
#include "support/random.h"
#include "support/unit.h"

enum {
    THREADS = 4,
    STEPS = 150,
    /* Each thread has an area of its own, and every fourth stripe of one that they share. */
    AREA = (3 << 20) + 1234,
    STRIPE = 1000,
    STRIPES = 40,
    SHARED_AT = THREADS * AREA,
    SIZE = 13 << 20,
    LONGEST = 3 << 19,
};

struct client {
    pthread_t thread;
    struct sb_volume *volume;
    uint8_t *array;
    unsigned number;
    uint64_t random;
    const char *complaint;
};

static size_t below(struct client *client, size_t bound)
{
    return (size_t)random_below(&client->random, bound);
}

static void choose_range(struct client *client, size_t *offset, size_t *length)
{
    size_t first = client->number * AREA;
    size_t room = AREA;
    if (below(client, 3) == 0) {
        first = SHARED_AT + (below(client, STRIPES / THREADS) * THREADS + client->number) * STRIPE;
        room = STRIPE;
    }
    size_t longest = below(client, 4) == 0 ? LONGEST : 3 * SB_FLAKE_BYTES;
    *length = 1 + below(client, SB_MIN(room, longest));
    *offset = first + below(client, room - *length + 1);
}

static const char *take_step(struct client *client, uint8_t *buffer)
{
    size_t offset;
    size_t length;
    choose_range(client, &offset, &length);
    uint8_t *bytes = client->array + offset;
    size_t choice = below(client, 20);
    if (choice < 10) {
        memset(bytes, (int)below(client, 256), length);
        for (size_t i = 0; i < length; i += 509)
            bytes[i] = (uint8_t)random_next(&client->random);
        return sb_volume_write(client->volume, 0, bytes, length, offset) ? "a write failed" : NULL;
    }
    if (choice < 12) {
        memset(bytes, 0, length);
        return sb_volume_zero(client->volume, 0, length, offset) ? "a trim failed" : NULL;
    }
    if (choice < 13)
        return sb_volume_flush(client->volume) ? "a flush failed" : NULL;
    if (sb_volume_read(client->volume, 0, buffer, length, offset) != 0)
        return "a read failed";
    return memcmp(buffer, bytes, length) != 0 ? "a read differs from the array" : NULL;
}

static void *run_client(void *argument)
{
    struct client *client = argument;
    SB_AUTO_FREE uint8_t *buffer = must_resize(NULL, LONGEST, 1);
    for (unsigned step = 0; step < STEPS && !client->complaint; step++)
        client->complaint = take_step(client, buffer);
    return NULL;
}

static void run_clients(struct fixture *fixture, uint8_t *array, uint64_t *random)
{
    struct client clients[THREADS];
    for (unsigned i = 0; i < THREADS; i++) {
        clients[i] = (struct client){
            .volume = fixture->volume, .array = array, .number = i, .random = random_next(random)};
        assert_int_equal(pthread_create(&clients[i].thread, NULL, run_client, &clients[i]), 0);
    }
    for (unsigned i = 0; i < THREADS; i++)
        pthread_join(clients[i].thread, NULL);
    for (unsigned i = 0; i < THREADS; i++) {
        if (clients[i].complaint)
            fail_msg("thread %u: %s", i, clients[i].complaint);
    }
}

static void compare_with_array(uint64_t seed, bool no_threads, size_t cache_bytes)
{
    SB_AUTO_FREE uint8_t *array = memset(must_resize(NULL, SIZE, 1), 0, SIZE);
    SB_AUTO_FREE uint8_t *found = must_resize(NULL, SIZE, 1);
    struct fixture fixture;
    fixture_init(&fixture, SIZE);
    fixture.format.wide = cache_bytes > 0;
    fixture.options.no_threads = no_threads;
    fixture.options.cache_bytes = cache_bytes;
    fixture.options.discard = cache_bytes > 0;
    fixture_format(&fixture);
    fixture_open(&fixture);
    for (unsigned round = 0; round < 2; round++) {
        run_clients(&fixture, array, &seed);
        fixture_flush(&fixture);
        fixture_cut(&fixture, seed);
        fixture_open(&fixture);
        assert_int_equal(sb_volume_read(fixture.volume, 0, found, SIZE, 0), 0);
        assert_true(memcmp(found, array, SIZE) == 0);
    }
    fixture_expect_clean(&fixture);
    fixture_free(&fixture);
}

static void clients_agree_with_an_array(void **state)
{
    (void)state;
    compare_with_array(1, false, 0);
}

static void clients_that_commit_and_settle_agree_with_an_array(void **state)
{
    (void)state;
    compare_with_array(2, true, 0);
}

static void clients_of_a_tiny_cache_agree_with_an_array(void **state)
{
    (void)state;
    compare_with_array(3, false, 1);
}

/* Here for ThreadSanitizer, so with few cuts. */
static void clients_of_the_same_flakes_agree_with_the_model(void **state)
{
    (void)state;
    struct tally tally = {0};
    for (size_t i = 0; i < scenario_count; i++) {
        for (uint64_t seed = 100; scenarios[i].threaded && seed < 104; seed++) {
            struct trial trial;
            trial_init(&trial, &scenarios[i], seed, &tally);
            trial.percent = 0;
            trial_run(&trial);
            trial_free(&trial);
        }
    }
    assert_true(tally.cuts > 0 && tally.settled_flakes > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(clients_agree_with_an_array),
        cmocka_unit_test(clients_that_commit_and_settle_agree_with_an_array),
        cmocka_unit_test(clients_of_a_tiny_cache_agree_with_an_array),
        cmocka_unit_test(clients_of_the_same_flakes_agree_with_the_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
