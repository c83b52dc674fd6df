/* Dealings with whoever started the daemon: a shell, systemd, or an NBD client. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

enum {
    FIRST_ACTIVATED_FD = 3
};

struct launch {
    unsigned sockets; /* listening ones, handed over from FIRST_ACTIVATED_FD on */
    bool by_client;   /* the parent made them for itself, as libnbd does */
    int client;       /* then, a descriptor that is readable once it has died; or -1 */
    int waiter;       /* to the process that waits in the foreground; or -1 */
    int notify;       /* to the service manager; or -1 */
};

/* Reads the environment. Call it before any fork. */
enum sb_status launch_examine(struct launch *launch, struct sb_error *error);

/*
 * Forks, and returns only in the child, which keeps the terminal for its prompts. The parent exits
 * with 0 at launch_ready(), or else as the child does. Call it before any thread is started or
 * memory is locked: neither survives a fork.
 */
enum sb_status launch_background(struct launch *launch, struct sb_error *error);

/* Asks the service manager to allow for a wait in the start. */
void launch_expect_delay(const struct launch *launch, unsigned milliseconds);

/* Says that clients can connect. In the background, it also leaves the terminal. */
void launch_ready(struct launch *launch);

void launch_stopping(const struct launch *launch);
