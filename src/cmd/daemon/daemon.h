/* A running daemon. The main thread sets it up and takes it down; control workers read it. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

#include "cmd/daemon/listener.h"
#include "nbd/device.h"
#include "nbd/server.h"
#include "volume/volume.h"

enum {
    MAX_CLOSERS = 16
};

struct attachment {
    const char *path;
    const struct sb_cipher *region; /* as in NAME=/dev/nbdN; NULL: the active one */
    unsigned export;
    struct sb_device *device; /* NULL once detached; under the daemon's lock */
};

struct daemon {
    char *backing;      /* absolute, unless it is a URI */
    const char *socket; /* likewise, or NULL */
    struct sb_store *store;
    struct sb_volume *volume;
    struct sb_server *server;
    struct sb_export exports[SB_MAX_EXPORTS];
    struct attachment attachments[SB_MAX_EXPORTS];
    unsigned attached;

    pthread_mutex_t lock;
    int closers[MAX_CLOSERS]; /* connections that wait to hear how the close went */
    unsigned closing;
    int close_requested; /* an eventfd */

    pthread_mutex_t switch_lock; /* keeps the default export in step with the active cipher */
    _Atomic unsigned converters;
};

/* exports.c: starts the server, with an export for each disk of the open volume. */
enum sb_status daemon_start_server(struct daemon *daemon, bool single_connection,
                                   struct sb_error *error);

/* exports.c: makes the empty name mean the active region, and returns that export. */
unsigned daemon_follow_active(struct daemon *daemon);

/* answer.c: a listener_handler whose context is the daemon. */
listener_handler daemon_answer;
