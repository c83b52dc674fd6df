/*
 * Usage: test-crash                            the test suite's seeds of every scenario
 *        test-crash --seed N [SCENARIO...]     one seed
 *        test-crash --seed N --cuts M [...]    seeds from N on, until there have been M cuts
 * With SB_TEST_LOG set, it shows the volume's log.
 */
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/util.h"
#include "crash/trial.h"
#include "support/image.h"
#include "support/unit.h"

static struct tally tally;

static void run(const struct scenario *scenario, uint64_t seed)
{
    struct trial trial;
    trial_init(&trial, scenario, seed, &tally);
    trial_run(&trial);
    trial_free(&trial);
}

static void print_tally(void)
{
    printf("trials=%" PRIu64 " cuts=%" PRIu64 " cuts_in_recovery=%" PRIu64 " kills=%" PRIu64
           " unfinished_commits=%" PRIu64 " adoptions=%" PRIu64 " settled_flakes=%" PRIu64
           " converted_flakes=%" PRIu64 " sealings=%" PRIu64 "\n",
           tally.trials, tally.cuts, tally.cuts_in_recovery, tally.kills, tally.unfinished_commits,
           tally.adoptions, tally.settled_flakes, tally.converted_flakes, tally.sealings);
}

static void survives_cuts(void **state)
{
    const struct scenario *scenario = *state;
    uint64_t before = tally.cuts;
    for (uint64_t seed = 0; seed < scenario->seeds; seed++)
        run(scenario, seed);
    assert_true(tally.cuts > before);
}

static void the_cuts_reached_every_mechanism(void **state)
{
    (void)state;
    print_tally();
    assert_true(tally.cuts >= 10000);
    assert_true(tally.cuts_in_recovery > 0 && tally.kills > 0 && tally.unfinished_commits > 0);
    assert_true(tally.adoptions > 0 && tally.settled_flakes > 0 && tally.converted_flakes > 0);
    assert_true(tally.sealings > 0);
}

static int run_suite(void)
{
    SB_AUTO_FREE struct CMUnitTest *tests = must_resize(NULL, scenario_count + 1, sizeof(*tests));
    for (size_t i = 0; i < scenario_count; i++)
        tests[i] = (struct CMUnitTest){.name = scenarios[i].name,
                                       .test_func = survives_cuts,
                                       .initial_state = (void *)&scenarios[i]};
    tests[scenario_count] = (struct CMUnitTest)cmocka_unit_test(the_cuts_reached_every_mechanism);
    return _cmocka_run_group_tests("crash", tests, scenario_count + 1, NULL, NULL);
}

static _Noreturn void refuse(const char *argument)
{
    fprintf(stderr, "test-crash: cannot use '%s'; see the top of %s\n", argument, __FILE__);
    exit(2);
}

static uint64_t number(const char *text)
{
    char *end;
    uint64_t value = strtoull(text, &end, 10);
    if (end == text || *end)
        refuse(text);
    return value;
}

int main(int argc, char **argv)
{
    static const struct option options[] = {
        {"seed", required_argument, NULL, 's'}, {"cuts", required_argument, NULL, 'c'}, {0}};
    if (argc == 1)
        return run_suite();

    uint64_t seed = 0;
    uint64_t cuts = 0;
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (option == '?')
            return 2;
        *(option == 's' ? &seed : &cuts) = number(optarg);
    }
    for (int i = optind; i < argc; i++) {
        if (!scenario_named(argv[i]))
            refuse(argv[i]);
    }
    do {
        for (int i = optind; i < argc; i++)
            run(scenario_named(argv[i]), seed);
        for (size_t i = 0; optind == argc && i < scenario_count; i++)
            run(&scenarios[i], seed);
        seed++;
    } while (tally.cuts < cuts);
    print_tally();
    return 0;
}
