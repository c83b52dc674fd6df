/* The machine's life, its faults, and who watches it. */
#include <assert.h>
#include <errno.h>
#include <string.h>

#include "base/clock.h"
#include "support/sim_private.h"

struct sim *sim_new(void)
{
    struct sim *sim = must_resize(NULL, 1, sizeof(*sim));
    *sim = (struct sim){
        .store = {.ops = &sim_store_ops, .name = "sim", .extendable = true},
        .space = UINT64_MAX,
    };
    pthread_mutex_init(&sim->lock, NULL);
    sb_cond_init(&sim->pause_changed);
    return sim;
}

struct sim *sim_clone(struct sim *sim)
{
    struct sim *clone = sim_new();
    SB_LOCKED(&sim->lock);
    clone->store = sim->store;
    sim_disk_copy(&clone->disk, &sim->disk);
    memcpy(clone->places, sim->places, sizeof(sim->places));
    return clone;
}

void sim_free(struct sim *sim)
{
    if (!sim)
        return;
    sim_disk_free(&sim->disk);
    pthread_cond_destroy(&sim->pause_changed);
    pthread_mutex_destroy(&sim->lock);
    free(sim);
}

struct sb_store *sim_store(struct sim *sim)
{
    return &sim->store;
}

void sim_fail(struct sim *sim, enum sim_op op, struct sim_fault fault)
{
    SB_LOCKED(&sim->lock);
    fault.times = fault.times ? fault.times : 1;
    assert(!fault.misread || (op == SIM_READ && !fault.code));
    fault.code = fault.code || fault.misread ? fault.code : -EIO;
    sim->faults[op] = fault;
    sim->random += fault.after;
}

void sim_fail_range(struct sim *sim, enum sim_op op, uint64_t offset, uint64_t length)
{
    SB_LOCKED(&sim->lock);
    assert(sim->range_count < SIM_MAX_RANGES);
    sim->ranges[sim->range_count++] = (struct sim_range){op, offset, length};
}

void sim_limit_space(struct sim *sim, uint64_t bytes)
{
    SB_LOCKED(&sim->lock);
    sim->space = bytes;
}

void sim_copy_faults(struct sim *sim, struct sim *from)
{
    struct sim_fault faults[SIM_OPS];
    pthread_mutex_lock(&from->lock);
    memcpy(faults, from->faults, sizeof(faults));
    struct sim_counts counts = from->counts;
    pthread_mutex_unlock(&from->lock);

    SB_LOCKED(&sim->lock);
    memcpy(sim->faults, faults, sizeof(faults));
    sim->counts = counts;
}

void sim_heal(struct sim *sim)
{
    SB_LOCKED(&sim->lock);
    memset(sim->faults, 0, sizeof(sim->faults));
    sim->range_count = 0;
    sim->space = UINT64_MAX;
}

struct sim_counts sim_counts(struct sim *sim)
{
    SB_LOCKED(&sim->lock);
    return sim->counts;
}

bool sim_event_touches(const struct sim_event *event, uint64_t offset, uint64_t length)
{
    for (size_t i = 0; i < event->count; i++) {
        const struct sb_io *io = &event->ios[i];
        if (io->offset < offset + length && offset < io->offset + io->length)
            return true;
    }
    return false;
}

void sim_watch(struct sim *sim, sim_hook *hook, void *context)
{
    SB_LOCKED(&sim->lock);
    sim->hook = hook;
    sim->context = context;
}

void sim_pause(struct sim *sim, struct sim_pause pause)
{
    SB_LOCKED(&sim->lock);
    assert(sim->pause_state == SIM_RUNNING);
    sim->pause = pause;
    sim->pause_state = SIM_PAUSE_ARMED;
}

bool sim_await_pause(struct sim *sim, unsigned milliseconds)
{
    uint64_t deadline = sb_now_ms() + milliseconds;
    SB_LOCKED(&sim->lock);
    while (sim->pause_state != SIM_PAUSED && sb_now_ms() < deadline)
        sb_cond_wait_until(&sim->pause_changed, &sim->lock, deadline);
    return sim->pause_state == SIM_PAUSED;
}

void sim_resume(struct sim *sim)
{
    SB_LOCKED(&sim->lock);
    sim->pause_state = SIM_RUNNING;
    pthread_cond_broadcast(&sim->pause_changed);
}

static bool should_pause(const struct sim *sim, const struct sim_event *event)
{
    const struct sim_pause *pause = &sim->pause;
    return sim->pause_state == SIM_PAUSE_ARMED && pause->op == event->op &&
           pause->done == event->done &&
           (pause->length == 0 || sim_event_touches(event, pause->offset, pause->length));
}

/* Lets go of the lock while the operation is held, and while the hook runs. */
static void announce(struct sim *sim, const struct sim_event *event)
{
    if (should_pause(sim, event)) {
        sim->pause_state = SIM_PAUSED;
        pthread_cond_broadcast(&sim->pause_changed);
        while (sim->pause_state == SIM_PAUSED)
            pthread_cond_wait(&sim->pause_changed, &sim->lock);
    }
    sim_hook *hook = sim->hook;
    void *context = sim->context;
    if (hook) {
        pthread_mutex_unlock(&sim->lock);
        hook(context, sim, event);
        pthread_mutex_lock(&sim->lock);
    }
}

struct sim_fault sim_begin(struct sim *sim, struct sim_event *event)
{
    pthread_mutex_lock(&sim->lock);
    announce(sim, event);
    sim->counts.calls[event->op]++;

    struct sim_fault *fault = &sim->faults[event->op];
    bool counts = fault->length == 0 || sim_event_touches(event, fault->offset, fault->length);
    if (counts && fault->after > 0) {
        fault->after--;
    } else if (counts && fault->times > 0) {
        fault->times -= fault->times != SIM_FOREVER;
        return *fault;
    }
    for (size_t i = 0; i < sim->range_count; i++) {
        const struct sim_range *range = &sim->ranges[i];
        if (range->op == event->op && sim_event_touches(event, range->offset, range->length))
            return (struct sim_fault){.code = -EIO, .effect = SIM_NOTHING};
    }
    return (struct sim_fault){.effect = SIM_WHOLLY};
}

int sim_end(struct sim *sim, struct sim_event *event, int result)
{
    sim->counts.failures += result != 0;
    event->done = true;
    announce(sim, event);
    pthread_mutex_unlock(&sim->lock);
    return result;
}
