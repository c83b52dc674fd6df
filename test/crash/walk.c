#include "crash/walk.h"

#include <inttypes.h>

#include "base/util.h"
#include "crash/allocations.h"

/* Says whether the scenario got as far as the fault. */
static bool run_with_fault(const struct scenario *scenario, uint64_t seed, const struct kind *kind,
                           bool brief, uint64_t after)
{
    struct tally tally = {0};
    struct trial trial;
    trial_init(&trial, scenario, seed, &tally);
    trial_describe("in scenario %s with seed %" PRIu64 ", when %s after %" PRIu64 " that do not\n",
                   scenario->name, seed, kind->name, after);
    trial.faulty = true;
    trial.fatal = kind->fatal;
    trial.cut_after_fault = true;
    trial.brief = brief;
    trial.percent = 0;
    trial.fixture.format.sizes[0] = 40 * SB_MIB;
    struct sim_fault fault = kind->fault;
    fault.after = after;
    if (kind->op == ALLOCATION)
        allocations_fail_after(after);
    else
        sim_fail(trial.fixture.sim, kind->op, fault);

    trial_run(&trial);
    bool reached = kind->op == ALLOCATION ? allocations_heal()
                                          : sim_counts(trial.fixture.sim).calls[kind->op] > after;
    trial_free(&trial);
    return reached;
}

uint64_t walk_fault(const struct scenario *scenario, uint64_t seed, const struct kind *kind,
                    bool brief)
{
    uint64_t step = brief ? 1 + kind->skip : 1;
    uint64_t faults = 0;
    while (run_with_fault(scenario, seed, kind, brief, seed % step + faults * step))
        faults++;
    return faults;
}
