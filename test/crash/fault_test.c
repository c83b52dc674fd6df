/*
 * Fails the Nth read, write, barrier, bump and allocation of a scenario, for every N. A call may
 * then fail, but none raises an alarm or gives wrong data, and a cut afterwards loses nothing.
 *
 * Usage: test-faults [SEED SCENARIO...]. With arguments, it walks those scenarios at full length.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/util.h"
#include "crash/walk.h"
#include "support/unit.h"

static const struct kind kinds[] = {
    {"a read fails", SIM_READ, .fatal = false},
    {"a write is torn", SIM_WRITE, .fault = {.effect = SIM_PARTLY}},
    {"writes fail for a while", SIM_WRITE, .fault = {.times = 5, .code = -ENOSPC}, .skip = 3},
    {"the store goes away", SIM_WRITE, .fault = {.code = -ENOTCONN}, .fatal = true, .skip = 3},
    {"a barrier fails", SIM_BARRIER, .fault = {.effect = SIM_PARTLY}, .fatal = true},
    {"the cache cannot be dropped", SIM_DROP_CACHE, .fatal = false},
    {"a discard fails", SIM_DISCARD, .fatal = false},
    {"the store cannot be extended", SIM_EXTEND, .fault = {.code = -ENOSPC}},
    {"a counter read fails", SIM_COUNTER_READ, .fatal = false},
    {"a bump is dropped", SIM_BUMP, .fault = {.effect = SIM_NOTHING}},
    {"a bump's reply is lost", SIM_BUMP, .fault = {.effect = SIM_WHOLLY}},
    {"bumps keep failing", SIM_BUMP, .fault = {.times = SIM_FOREVER}, .fatal = true},
    {"the counter moves unseen", SIM_BUMP,
     .fault = {.times = SIM_FOREVER, .effect = SIM_WHOLLY, .blinding = true}, .fatal = true},
    {"an allocation fails", ALLOCATION, .fatal = false},
};

static const char *const usual[] = {"writes",     "trims",          "format", "counter-set",
                                    "key-change", "header-restore", "grow",   "forward",
                                    "mirrored",   "upgrade"};

static const char *const *names = usual;
static size_t name_count = SB_COUNT_OF(usual);
static uint64_t first_seed;

static void survives_the_fault_anywhere(void **state)
{
    const struct kind *kind = *state;
    uint64_t faults = 0;
    for (size_t i = 0; i < name_count; i++) {
        assert_non_null(scenario_named(names[i]));
        faults += walk_fault(scenario_named(names[i]), first_seed + i, kind, names == usual);
    }
    print_message("faults=%" PRIu64 "\n", faults);
    assert_true(faults > 0 || names != usual);
}

int main(int argc, char **argv)
{
    if (argc > 2) {
        first_seed = strtoull(argv[1], NULL, 10);
        names = (const char *const *)argv + 2;
        name_count = (size_t)argc - 2;
    }
    struct CMUnitTest tests[SB_COUNT_OF(kinds)];
    for (size_t i = 0; i < SB_COUNT_OF(kinds); i++)
        tests[i] = (struct CMUnitTest){.name = kinds[i].name,
                                       .test_func = survives_the_fault_anywhere,
                                       .initial_state = (void *)&kinds[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
