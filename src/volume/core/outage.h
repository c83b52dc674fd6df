/* Waiting out a store's bad moment, before anything is given up. Without the lock. */
#pragma once

#include "volume/core/state.h"

void sb_let_time_pass(const struct sb_volume *volume);

/*
 * Drops the host's cache, and waits a few seconds at most for the store to read a header rightly;
 * then -EIO. If a read fails both before this and after it, no one outage explains that.
 */
int sb_await_store(struct sb_volume *volume);
