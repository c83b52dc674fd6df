/* What the command line asks of the daemon, checked before anything is opened or asked for. */
#pragma once

#include "cmd/common/options.h"
#include "cmd/daemon/daemon.h"

/* Fills in `options`, and the daemon's attachments. `activated`: sockets were handed over. */
enum sb_status plan_daemon(struct daemon *daemon, struct sb_open_options *options,
                           const struct arguments *arguments, bool activated,
                           struct sb_error *error);

/* Finds the export of each NAME=DEVICE, once the exports are made. */
enum sb_status plan_attachments(struct daemon *daemon, struct sb_error *error);

/* Whether this thread, as it is, can reach every file that the daemon has yet to use. */
bool plan_is_accessible(const struct daemon *daemon, const struct arguments *arguments);
