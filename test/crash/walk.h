/* Walks a fault through a scenario: one trial for each call that it can strike first. */
#pragma once

#include "crash/trial.h"

#define ALLOCATION SIM_OPS

struct kind {
    const char *name;
    enum sim_op op; /* or ALLOCATION */
    struct sim_fault fault;
    bool fatal;    /* it may turn the volume read-only */
    unsigned skip; /* calls to pass over between trials, in a brief walk */
};

/* Returns how many trials the fault struck in. */
uint64_t walk_fault(const struct scenario *scenario, uint64_t seed, const struct kind *kind,
                    bool brief);
