#include "crash/stage.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "format/layout.h"

enum {
    WEDGED_SECONDS = 120,
    HEAD_START_MS = 300,
};

static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static char log_text[16384];

static void keep_line(enum sb_level level, const char *line)
{
    (void)level;
    SB_LOCKED(&log_lock);
    size_t used = strlen(log_text);
    snprintf(log_text + used, sizeof(log_text) - used, "%s\n", line);
}

bool stage_logged(const char *text)
{
    SB_LOCKED(&log_lock);
    bool found = strstr(log_text, text) != NULL;
    log_text[0] = '\0';
    return found;
}

static int set_up(void **state, unsigned format)
{
    static struct fixture fixture;
    alarm(WEDGED_SECONDS);
    sb_log_to(keep_line);
    fixture_init(&fixture, 32 * SB_MIB);
    fixture.format.format = format;
    fixture_format(&fixture);
    fixture_open(&fixture);
    stage_logged("");
    *state = &fixture;
    return 0;
}

int stage_set_up(void **state)
{
    return set_up(state, 1);
}

int stage_set_up_2(void **state)
{
    return set_up(state, 2);
}

int stage_tear_down(void **state)
{
    fixture_free(*state);
    alarm(0);
    return 0;
}

void stage_select(int argc, char **argv)
{
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
}

void stage_clone_at_barrier(void *context, struct sim *sim, const struct sim_event *event)
{
    struct sim **clone = context;
    if (event->op == SIM_BARRIER && !*clone)
        *clone = sim_clone(sim);
}

struct sim *stage_flush_to_barrier(struct fixture *fixture)
{
    struct sim *clone = NULL;
    sim_watch(fixture->sim, stage_clone_at_barrier, (void *)&clone);
    fixture_flush(fixture);
    sim_watch(fixture->sim, NULL, NULL);
    assert_non_null(clone);
    return clone;
}

void stage_open_cut(struct fixture *after, const struct fixture *from, struct sim *sim,
                    size_t first, size_t count)
{
    fixture_fork(after, from, sim_clone(sim));
    sim_cut_dropping(after->sim, first, count);
    fixture_open(after);
}

void stage_stall(struct fixture *fixture, uint64_t nugget)
{
    fixture_write(fixture, nugget * SB_NUGGET_FLAKES, 100, 1);
    fixture_flush(fixture);
    fixture_write(fixture, nugget * SB_NUGGET_FLAKES, 32, 2);
    fixture_flush(fixture);
}

static void *run_task(void *argument)
{
    struct task *task = argument;
    task->result = task->run(task->fixture);
    task->done = true;
    return NULL;
}

void task_start(struct task *task, struct fixture *fixture, int (*run)(struct fixture *fixture))
{
    *task = (struct task){.fixture = fixture, .run = run};
    assert_int_equal(pthread_create(&task->thread, NULL, run_task, task), 0);
}

void task_start_paused(struct task *task, struct fixture *fixture,
                       int (*run)(struct fixture *fixture), struct sim_pause pause)
{
    sim_pause(fixture->sim, pause);
    task_start(task, fixture, run);
    assert_true(sim_await_pause(fixture->sim, WEDGED_SECONDS * 1000 / 2));
}

void task_let_run(struct task *task)
{
    for (unsigned waited = 0; !task->done && waited < HEAD_START_MS; waited += 10)
        sb_sleep_ms(10);
}

void task_expect_success(struct task *task)
{
    pthread_join(task->thread, NULL);
    assert_int_equal(task->result, 0);
}
