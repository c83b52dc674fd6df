/* What the tests of single rules need to stage one exact situation. */
#pragma once

#include <pthread.h>

#include "support/fixture.h"
#include "support/unit.h"

/* CMocka's set-up and tear-down of a struct fixture: 32 MiB, 8 spares, no threads, and open. */
int stage_set_up(void **state);
int stage_tear_down(void **state);
#define STAGED(test) cmocka_unit_test_setup_teardown(test, stage_set_up, stage_tear_down)

/* The same in format 2. */
int stage_set_up_2(void **state);
#define STAGED_2(test)                                                                             \
    {                                                                                              \
#test, test, stage_set_up_2, stage_tear_down, NULL                                         \
    }

/* Has CMocka run only the tests that the first argument matches, if there is one. */
void stage_select(int argc, char **argv);

/* Whether a line logged since the set-up, or since the last call, has this text. */
bool stage_logged(const char *text);

/* Clones the machine just before its next barrier. The context points to a NULL struct sim *. */
sim_hook stage_clone_at_barrier;

/* Flushes, and returns the machine as it was when the commit was written but not yet durable. */
struct sim *stage_flush_to_barrier(struct fixture *fixture);

/* Opens what a cut would leave of `sim` if `count` pending blocks from `first` on were dropped. */
void stage_open_cut(struct fixture *after, const struct fixture *from, struct sim *sim,
                    size_t first, size_t count);

/* Fills the first 100 flakes of a nugget with stamp 1, and streams 32 of stamp 2 into a spare. */
void stage_stall(struct fixture *fixture, uint64_t nugget);

/* A call on another thread. */
struct task {
    struct fixture *fixture;
    int (*run)(struct fixture *fixture);
    pthread_t thread;
    int result;
    _Atomic bool done;
};

void task_start(struct task *task, struct fixture *fixture, int (*run)(struct fixture *fixture));
/* Starts it, and waits until the machine holds it at `pause`. */
void task_start_paused(struct task *task, struct fixture *fixture,
                       int (*run)(struct fixture *fixture), struct sim_pause pause);
/* Gives a task that ought to be blocked the time to get where it should not. */
void task_let_run(struct task *task);
void task_expect_success(struct task *task);
