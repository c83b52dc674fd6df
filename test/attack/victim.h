/* The volume that each test attacks, and the copies that the attacker keeps. */
#pragma once

#include "support/fixture.h"
#include "support/host.h"

/* Large enough for a level of pages above the leaves. */
#define VICTIM_BYTES (UINT64_C(64) << 20)

enum {
    FLAKES = 16, /* that hold data, from flake 0 */
    OLD = 1,     /* stamps */
    NEW,
    NEWER,
};

extern struct fixture victim;

/* A set-up and tear-down pair. The volume starts closed, with OLD in its flakes. */
int victim_enter(void **state);
int victim_leave(void **state);
#define victim_test(test) cmocka_unit_test_setup_teardown(test, victim_enter, victim_leave)

/* A copy of the store and the counters, which lasts as long as the test. */
struct sim *snapshot(void);

/* Each opens the closed volume, and closes it again. */
void rewrite(uint64_t stamp);
void expect_opens_with(uint64_t stamp);

/* The open fails with those words in its message, and writes nothing. */
void expect_refusal(enum sb_status status, const char *words);
/* Not even --force opens it for writing. */
void expect_firm_refusal(enum sb_status status, const char *words);

/* How many log lines since the test began had those words. */
unsigned logged(const char *words);
