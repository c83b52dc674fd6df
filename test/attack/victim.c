#include "attack/victim.h"

#include "base/log.h"
#include "base/util.h"

struct fixture victim;

static struct sim *snapshots[8];
static size_t snapshot_count;

static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static char lines[64][1280];
static size_t line_count;

static void keep_line(enum sb_level level, const char *line)
{
    (void)level;
    SB_LOCKED(&log_lock);
    if (line_count < SB_COUNT_OF(lines))
        strncpy(lines[line_count++], line, sizeof(lines[0]) - 1);
}

unsigned logged(const char *words)
{
    SB_LOCKED(&log_lock);
    unsigned count = 0;
    for (size_t i = 0; i < line_count; i++)
        count += strstr(lines[i], words) != NULL;
    return count;
}

int victim_enter(void **state)
{
    line_count = 0;
    sb_log_to(keep_line);
    fixture_init(&victim, VICTIM_BYTES);
    fixture_format(&victim);
    rewrite(OLD);
    return host_enter(state);
}

int victim_leave(void **state)
{
    fixture_free(&victim);
    while (snapshot_count > 0)
        sim_free(snapshots[--snapshot_count]);
    return host_leave(state);
}

struct sim *snapshot(void)
{
    assert_true(snapshot_count < SB_COUNT_OF(snapshots));
    return snapshots[snapshot_count++] = sim_clone(victim.sim);
}

void rewrite(uint64_t stamp)
{
    fixture_open(&victim);
    fixture_write(&victim, 0, FLAKES, stamp);
    fixture_close(&victim);
}

void expect_opens_with(uint64_t stamp)
{
    fixture_open(&victim);
    fixture_expect(&victim, 0, FLAKES, stamp);
    fixture_close(&victim);
}

void expect_refusal(enum sb_status status, const char *words)
{
    struct sim_counts before = sim_counts(victim.sim);
    assert_fails(fixture_try_open(&victim), status, &victim.error, words);
    struct sim_counts after = sim_counts(victim.sim);
    assert_int_equal(after.calls[SIM_WRITE], before.calls[SIM_WRITE]);
    assert_int_equal(after.calls[SIM_BUMP], before.calls[SIM_BUMP]);
}

void expect_firm_refusal(enum sb_status status, const char *words)
{
    victim.options.force = true;
    expect_refusal(status, words);
    victim.options.force = false;
    expect_refusal(status, words);
}
