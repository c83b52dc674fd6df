/* Telling lasting damage from a passing error. Everything here is called without the lock. */
#pragma once

#include "admin/scan.h"

/*
 * Drops the host's cache, and waits a few seconds at most for the store to read a header rightly;
 * then -EIO. If a read fails both before this and after it, no one outage explains that.
 */
int sb_await_store(struct sb_volume *volume);

/* Scans, and then scans what seems bad until two scans agree. The caller frees `scan` anyway. */
enum sb_status sb_verify(struct sb_volume *volume, const struct sb_progress *progress,
                         const struct sb_scan *earlier, struct sb_scan *scan,
                         struct sb_error *error);
