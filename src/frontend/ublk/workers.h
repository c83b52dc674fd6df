/*
 * Who serves a request. Waking a thread costs more than serving a small request, so a queue's own
 * thread serves what it can. But only that thread can fetch and answer the queue's requests, so it
 * must not wait. Workers take what would make it wait, and large requests for idle processors.
 *
 * All the devices of a process have one store behind them, and share one set of workers.
 */
#pragma once

#include "frontend/ublk/request.h"

/* Once for each device; these calls must not overlap. The first returns 0 or a negative errno. */
int sb_ublk_workers_retain(void);
void sb_ublk_workers_release(void);

/*
 * Runs the request here and returns true, after which the caller must finish it; or else leaves it
 * to a worker, which does both. `more` says that the caller has other requests to serve.
 */
bool sb_ublk_serve(struct sb_ublk_request *request, void *buffer, bool more);
