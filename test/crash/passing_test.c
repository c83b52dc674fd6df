/*
 * A passing error is never a lasting verdict. Each verb and each background task meets a burst of
 * failures, or a read that comes back wrong, starting at each call in turn. It may then fail, but
 * it raises no alarm, and once the store is well again all the data is there and verifies.
 *
 * Usage: test-passing [SEED [SCENARIO [FAULT]]]. With a seed, it passes over no call. FAULT is a
 * pattern for the names below.
 */
#include <inttypes.h>
#include <stdio.h>

#include "base/util.h"
#include "crash/walk.h"
#include "support/unit.h"

static const struct kind kinds[] = {
    {"3 reads fail", SIM_READ, .fault = {.times = 3}, .skip = 10},
    {"300 reads fail", SIM_READ, .fault = {.times = 300}, .skip = 10},
    {"2 reads come back wrong", SIM_READ, .fault = {.times = 2, .misread = SIM_MISREAD_ONCE},
     .skip = 10},
    {"the cache keeps a wrong read", SIM_READ, .fault = {.misread = SIM_MISREAD_CACHED}, .skip = 2},
    {"30 writes fail", SIM_WRITE, .fault = {.times = 30, .effect = SIM_PARTLY}, .skip = 10},
    {"3 drops of the cache fail", SIM_DROP_CACHE, .fault = {.times = 3}},
    {"30 discards fail", SIM_DISCARD, .fault = {.times = 30}, .skip = 2},
    {"10 counter reads fail", SIM_COUNTER_READ, .fault = {.times = 10}},
    {"10 bumps are dropped", SIM_BUMP, .fault = {.times = 10}, .fatal = true, .skip = 2},
    {"10 bumps get no reply", SIM_BUMP, .fault = {.times = 10, .effect = SIM_WHOLLY}, .skip = 2},
    {"the counter cannot be freed", SIM_RELEASE, .fault = {.times = 3}},
};

static const char *const all[] = {
    "checkup", "crashes",  "counter-set", "erase",          "format",    "forward",  "grow",
    "trims",   "mirrored", "key-change",  "header-restore", "selective", "settling", "adoption",
};

static const char *const *names = all;
static size_t name_count = SB_COUNT_OF(all);
static bool brief = true;
static uint64_t seed = 1;

static void leaves_no_trace(void **state)
{
    uint64_t faults = 0;
    for (size_t i = 0; i < name_count; i++) {
        assert_non_null(scenario_named(names[i]));
        faults += walk_fault(scenario_named(names[i]), seed, *state, brief);
    }
    print_message("passing_faults=%" PRIu64 "\n", faults);
    assert_true(faults > 0 || !brief);
}

int main(int argc, char **argv)
{
    if (argc > 1) {
        seed = strtoull(argv[1], NULL, 10);
        brief = false;
    }
    if (argc > 2) {
        names = (const char *const *)argv + 2;
        name_count = 1;
    }
    if (argc > 3)
        cmocka_set_test_filter(argv[3]);
    struct CMUnitTest tests[SB_COUNT_OF(kinds)];
    for (size_t i = 0; i < SB_COUNT_OF(kinds); i++)
        tests[i] = (struct CMUnitTest){.name = kinds[i].name,
                                       .test_func = leaves_no_trace,
                                       .initial_state = (void *)&kinds[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
