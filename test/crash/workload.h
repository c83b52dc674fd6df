/* Patterns of I/O that the scenarios are made of. They count in flakes. */
#pragma once

#include "crash/trial.h"

uint64_t work_below(struct trial *trial, uint64_t bound);
uint64_t work_disk_flakes(struct trial *trial, unsigned disk);

/*
 * Short writes, trims, reads and flushes on a few flakes, at the ends of each disk and across the
 * edges of leaves and nuggets. Any thread may call it, with a generator of its own.
 */
void work_scatter(struct trial *trial, uint64_t *random, unsigned steps);

/* Leaves the nugget with a borrowed spare that holds a few flakes, as a stream that stalled. */
void work_stall(struct trial *trial, uint64_t nugget);

/* Overwrites enough of the nugget, in order, for its spare to be adopted. */
void work_stream(struct trial *trial, uint64_t nugget);

/* Runs `work` on several threads, and `meanwhile`, if not NULL, on this one. */
void work_together(struct trial *trial, void (*work)(struct trial *trial, uint64_t *random),
                   void (*meanwhile)(struct trial *trial));
