/* What the files of the simulated machine share. `lock` guards all of it. */
#pragma once

#include "base/util.h"
#include "support/image.h"
#include "support/sim.h"

enum {
    SIM_MAX_COUNTERS = 8,
    SIM_MAX_RANGES = 16,
};

struct sim_pending {
    uint64_t sequence;
    uint64_t index;
    struct block *block;
};

struct sim_disk {
    struct image cache, medium;
    uint64_t durable_size;
    struct sim_pending *pending; /* in the order of writing */
    size_t pending_count, pending_room;
    uint64_t sequence; /* of the next pending block */
};

struct sim_place {
    char spec[64]; /* empty if unused */
    bool exists;
    struct sb_counter_value value;
};

struct sim_range {
    enum sim_op op;
    uint64_t offset, length;
};

struct sim {
    struct sb_store store;
    pthread_mutex_t lock;
    struct sim_disk disk;
    struct sim_place places[SIM_MAX_COUNTERS];
    bool locked[SIM_MAX_COUNTERS];

    struct sim_fault faults[SIM_OPS]; /* one with no `times` left is spent */
    struct sim_range ranges[SIM_MAX_RANGES];
    size_t range_count;
    uint64_t space;
    uint64_t random;

    struct sim_counts counts;
    sim_hook *hook;
    void *context;
    struct sim_pause pause;
    enum {
        SIM_RUNNING,
        SIM_PAUSE_ARMED,
        SIM_PAUSED,
    } pause_state;
    pthread_cond_t pause_changed;
};

extern const struct sb_store_ops sim_store_ops;

/*
 * Every operation runs between these two, which take and release the lock. The first says how it
 * is to go: with a `code` of 0, it succeeds. The second returns `result`.
 */
struct sim_fault sim_begin(struct sim *sim, struct sim_event *event);
int sim_end(struct sim *sim, struct sim_event *event, int result);

void sim_disk_copy(struct sim_disk *disk, const struct sim_disk *from);
void sim_disk_free(struct sim_disk *disk);
