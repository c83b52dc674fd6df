/* What every kind of counter must do, and the makings of their own tests. */
#pragma once

#include "counter/kinds.h"
#include "support/host.h"

enum volume {
    FIRST,
    SECOND,
};

/* Set by each kind's set-up: a place with room for both volumes. */
extern const char *spec;
extern const uint8_t device_key[SB_COUNTER_KEY_BYTES];
extern struct sb_error error;

struct sb_counter_request request_for(enum volume volume, enum sb_counter_mode mode);
struct sb_counter *must_open(enum volume volume, enum sb_counter_mode mode);
/* Opens and closes. */
enum sb_status try_request(struct sb_counter_request request);

/* Version 0 is the empty value. */
struct sb_counter_value value_of(enum volume volume, unsigned version);
enum sb_status try_bump(struct sb_counter *counter, enum volume volume, unsigned from, unsigned to);
void must_bump(struct sb_counter *counter, enum volume volume, unsigned from, unsigned to);
enum sb_status try_read(struct sb_counter *counter);
void expect_version(struct sb_counter *counter, enum volume volume, unsigned version);
/* Leaves the volume with a closed counter at that version. */
void make_counter(enum volume volume, unsigned version);

int run_counter_contract(CMFixtureFunction set_up);
