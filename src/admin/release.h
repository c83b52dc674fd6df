/* Freeing the counter of a volume that is being destroyed. */
#pragma once

#include "format/record.h"

/*
 * Frees a counter that was opened with SB_COUNTER_FREE, if it serves the copy whose newest record
 * this is. SB_OK with `freed` false means that there was nothing to free.
 */
enum sb_status sb_release_counter(struct sb_counter *counter, const struct sb_record *newest,
                                  bool *freed, struct sb_error *error);

/*
 * Opens the counter with no master key, and does the same. `chosen` is the counter that the owner
 * named, if any; the record's own address is not authenticated.
 */
enum sb_status sb_release_without_key(const struct sb_record *newest, const char *chosen,
                                      const uint8_t *device_key, sb_counter_opener *opener,
                                      bool *freed, struct sb_error *error);

/* Whether such a failure means that the counter was kept because another copy may need it. */
bool sb_release_was_declined(enum sb_status status);

/* Adds to a failure what the owner can do about it. */
void sb_release_advise(const struct sb_record *newest, struct sb_error *error);
