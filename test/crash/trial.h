/*
 * A trial runs one scenario from one seed. It tells the model of everything that it asks of the
 * volume, and keeps the machine as it is after each I/O. Each such moment is later cut, recovered
 * and held against the model. Whatever goes wrong aborts, and says how to run the trial again.
 */
#pragma once

#include <pthread.h>

#include "crash/model.h"
#include "support/fixture.h"

enum {
    NUGGET = 256, /* flakes */
    MAX_KEYS = 16,
    COUNTER_NONE = 0, /* of `counter_specs` */
    COUNTER_SPECS = 4,
};

extern const char *const counter_specs[COUNTER_SPECS];

/* What the model follows besides the flakes. A change to one is durable when it returns. */
enum fact {
    FACT_KEY,     /* the number of the passphrase; 0 while there is no volume to unlock */
    FACT_COUNTER, /* of `counter_specs` */
    FACT_SIZE,
    FACT_CIPHER,
    FACT_PANICKED,
    FACT_DAMAGED, /* the scenario has spoiled a second copy */
};

/* In the model, a flake that fails to read. */
#define LOST (NO_STAMP - 1)

struct moment {
    struct sim *sim;
    struct window flakes, facts;
    uint64_t number;
    size_t cuts;
};

struct moments {
    pthread_mutex_t lock;
    struct moment *kept;
    size_t count;
};

struct tally {
    uint64_t trials;
    uint64_t cuts, cuts_in_recovery, kills;
    uint64_t unfinished_commits;
    uint64_t sealings;
    uint64_t adoptions, settled_flakes, converted_flakes;
};

struct format {
    struct window before; /* what the volume that it replaces may show */
    uint64_t filled;      /* 0 if this passphrase came from a key change */
};

struct scenario;

struct trial {
    const struct scenario *scenario;
    uint64_t seed, random;
    struct tally *tally;
    struct fixture fixture;
    struct model *model;
    _Atomic uint64_t stamps;             /* the last that was used */
    _Atomic uint64_t flushed;            /* every write that ended before this time is promised */
    unsigned keys;                       /* the last passphrase that was used */
    struct format formats[MAX_KEYS + 1]; /* by the passphrase that each began with */

    _Atomic unsigned percent; /* of the moments to keep */
    _Atomic uint64_t moment_number;
    struct moments moments;

    bool faulty;          /* calls may fail, though never with an alarm */
    bool fatal;           /* the fault may turn the volume read-only */
    bool cut_after_fault; /* at the first barrier that follows it */
    bool brief;           /* the clients do a third as much, on a small disk */
};

struct scenario {
    const char *name;
    void (*run)(struct trial *trial);
    unsigned percent; /* of the moments to cut at */
    unsigned seeds;   /* to run in the test suite */
    bool threaded;
};

extern const struct scenario scenarios[];
extern const size_t scenario_count;

/* The seed picks the counter, bump mode, cipher, cache and discard; a scenario may overrule it. */
void trial_init(struct trial *trial, const struct scenario *scenario, uint64_t seed,
                struct tally *tally);
/* Runs the scenario, closes the volume, and judges every moment. */
void trial_run(struct trial *trial);
void trial_free(struct trial *trial);

/* NULL if there is no such scenario. */
const struct scenario *scenario_named(const char *name);

/* Replaces what an abort says about running the trial again. */
void trial_describe(const char *format, ...) __attribute__((format(printf, 1, 2)));

_Noreturn void trial_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Says whether a call succeeded. Only a faulty trial outlives one that did not. */
bool trial_passed(struct trial *trial, enum sb_status status, const char *what);

void trial_set_fact(struct trial *trial, enum fact fact, uint64_t value);
/* Brackets a call that changes a fact. */
size_t trial_begin_fact(struct trial *trial, enum fact fact, uint64_t value);
bool trial_end_fact(struct trial *trial, size_t change, enum sb_status status, const char *what);

struct sb_passphrase trial_passphrase(unsigned key);

/* `fill` may be NULL. */
void trial_format(struct trial *trial, void (*fill)(struct trial *trial));
void trial_open(struct trial *trial);
void trial_close(struct trial *trial);
/* Cuts the power or kills the process, and carries on with whatever an open then finds. */
void trial_crash(struct trial *trial);

/* These five count in flakes, and any thread may call them. */
void trial_write(struct trial *trial, unsigned disk, uint64_t flake, size_t count);
void trial_patch(struct trial *trial, unsigned disk, uint64_t flake); /* writes 8 bytes */
void trial_zero(struct trial *trial, unsigned disk, uint64_t flake, size_t count);
void trial_read(struct trial *trial, unsigned disk, uint64_t flake, size_t count);
void trial_flush(struct trial *trial);

void trial_zero_all(struct trial *trial);

/* Tells the model that these flakes of disk 0 are being destroyed. */
void trial_lose(struct trial *trial, uint64_t flake, size_t count);

/* Takes the machine's hook back, after something has borrowed it. */
void trial_watch(struct trial *trial);
