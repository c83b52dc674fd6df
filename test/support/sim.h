/*
 * A simulated machine: a sparse store in memory, and its counters. Any thread may make any call.
 *
 * Reads see the host's cache. A write is pending until a barrier that began after it puts it on
 * the medium. A killed process leaves all that as it is; a power cut decides the fate of each
 * pending block, and empties the cache. A failed barrier decides their fate too, but as in Linux
 * the cache keeps showing them, and the next barrier succeeds.
 */
#pragma once

#include <limits.h>

#include "counter/counter.h"
#include "store/store.h"

enum {
    SIM_BLOCK_BYTES = 4096,
    SIM_SECTOR_BYTES = 512,
};

struct sim;

/* An empty store that can be extended, like a new file. */
struct sim *sim_new(void);
/* The machine as a kill would leave it: no locks, faults, hook or counts. It copies no block. */
struct sim *sim_clone(struct sim *sim);
void sim_free(struct sim *sim);

/* Closing it does nothing. Clear its `extendable` to make it a device. */
struct sb_store *sim_store(struct sim *sim);

/*
 * Opens a counter of the machine that this thread last passed to sim_use(). Any spec but "none"
 * names a counter of its own, and no file is touched.
 */
sb_counter_opener sim_open_counter;
void sim_use(struct sim *sim);
#define SIM_COUNTER "file:/sim/counter" /* the default */

/* What an attacker, or the owner of a backup, can do. All of it is durable at once. */

void sim_peek(struct sim *sim, void *buffer, size_t length, uint64_t offset);
void sim_poke(struct sim *sim, const void *buffer, size_t length, uint64_t offset);
void sim_flip(struct sim *sim, uint64_t offset);
/* Puts back the store of `from`, and leaves the counters; or the other way round. */
void sim_restore_store(struct sim *sim, struct sim *from);
void sim_restore_counters(struct sim *sim, struct sim *from);
/* False if there is no such counter. */
bool sim_get_counter(struct sim *sim, const char *spec, struct sb_counter_value *value);
/* With `value` NULL, the counter goes missing. */
void sim_set_counter(struct sim *sim, const char *spec, const struct sb_counter_value *value);

/* The first block at or after `offset` that was written and not discarded, or UINT64_MAX. */
uint64_t sim_next_block(struct sim *sim, uint64_t offset);
/* The first block at or after `offset` that holds these 4096 bytes, or UINT64_MAX. */
uint64_t sim_find_block(struct sim *sim, const void *block, uint64_t offset);
uint64_t sim_allocated_bytes(struct sim *sim);

/* Power cuts. Nothing may have the machine open: cut a clone. */

/* Each pending block is kept, dropped or torn, and they land in any order, as `seed` decides. */
void sim_cut(struct sim *sim, uint64_t seed);
/* Keeps the pending blocks but `count` of them, from the `first` in the order of writing. */
void sim_cut_dropping(struct sim *sim, size_t first, size_t count);
size_t sim_pending_blocks(struct sim *sim);

/* Faults. */

enum sim_op {
    SIM_READ,
    SIM_WRITE,
    SIM_BARRIER,
    SIM_DROP_CACHE,
    SIM_DISCARD,
    SIM_EXTEND,
    SIM_COUNTER_READ,
    SIM_BUMP,
    SIM_RELEASE,
    SIM_OPS,
};

/* How much a failed write, barrier or bump does. A bump done wholly is a lost reply. */
enum sim_effect {
    SIM_NOTHING,
    SIM_PARTLY,
    SIM_WHOLLY,
};

#define SIM_FOREVER UINT_MAX

/* A read can also succeed, with one bit wrong in each of its blocks. The medium stays right. */
enum sim_misread {
    SIM_NO_MISREAD,
    SIM_MISREAD_ONCE,   /* only that call sees it */
    SIM_MISREAD_CACHED, /* the host's cache keeps it, until that is dropped */
};

struct sim_fault {
    uint64_t after; /* calls that succeed first, from now */
    unsigned times; /* calls that then fail; 0 means 1 */
    int code;       /* a negative errno; 0 means -EIO */
    enum sim_effect effect;
    bool blinding; /* after such a bump, the counter cannot be read either */
    enum sim_misread misread;
    uint64_t offset, length; /* only calls that touch this count; a length of 0 means all do */
};

/* Replaces the fault of `op`. */
void sim_fail(struct sim *sim, enum sim_op op, struct sim_fault fault);
/* Makes every SIM_READ or SIM_WRITE that touches the range fail with -EIO. */
void sim_fail_range(struct sim *sim, enum sim_op op, uint64_t offset, uint64_t length);
/* A write to a hole fails with -ENOSPC once that many bytes are allocated. */
void sim_limit_space(struct sim *sim, uint64_t bytes);
/* Makes `sim` go on with the faults of sim_fail(), and the counts, that `from` has now. */
void sim_copy_faults(struct sim *sim, struct sim *from);
/* Ends all faults and limits. */
void sim_heal(struct sim *sim);

/* Watching. */

struct sim_counts {
    uint64_t calls[SIM_OPS];
    uint64_t failures, misreads;
    uint64_t read_bytes, written_bytes;
};

struct sim_counts sim_counts(struct sim *sim);

struct sim_event {
    enum sim_op op;
    bool done;               /* it has taken effect, and is about to return */
    const struct sb_io *ios; /* of a read, write or discard */
    size_t count;
};

bool sim_event_touches(const struct sim_event *event, uint64_t offset, uint64_t length);

/* Called before and after each operation, on its thread, with no lock held. It may block. */
typedef void sim_hook(void *context, struct sim *sim, const struct sim_event *event);
void sim_watch(struct sim *sim, sim_hook *hook, void *context);

struct sim_pause {
    enum sim_op op;
    bool done;               /* hold it after it takes effect, not before */
    uint64_t offset, length; /* that it must touch; a length of 0 means anywhere */
};

/* Holds the next matching operation, and only that one, until sim_resume(). */
void sim_pause(struct sim *sim, struct sim_pause pause);
/* Says whether an operation was being held within that time. */
bool sim_await_pause(struct sim *sim, unsigned milliseconds);
void sim_resume(struct sim *sim);
