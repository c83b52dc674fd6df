/* Holds what a volume shows against what the model allows. */
#pragma once

#include "crash/trial.h"

/* Where trial_patch() puts its stamp in a flake. */
enum {
    PATCH_OFFSET = 1001
};

void moments_add(struct moments *moments, struct moment moment);

/* Whether the event may have changed what a cut would leave. */
bool is_moment(const struct sim_event *event);

/* Unlocks with the newest passphrase that works, and opens with no flag. */
enum sb_status open_as_owner(const struct trial *trial, struct fixture *fixture);

void judge_flakes(struct trial *trial, uint64_t key, const uint8_t *bytes, size_t count,
                  struct window window);

/* Cuts or kills the machine of that moment, recovers it, checks it, and frees it. */
void judge_moment(struct trial *trial, struct moment moment);

/* Checks the trial's own volume just after an open, and tells the model what survived. */
void judge_survivor(struct trial *trial);
