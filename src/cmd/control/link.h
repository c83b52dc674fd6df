/* The client's side of the control socket: finding a daemon, and asking it. */
#pragma once

#include <sys/types.h>

#include "cmd/control/control.h"
#include "volume/volume.h"

struct link {
    bool found;
    bool stalled; /* something has the name, but takes no connection */
    uid_t user;   /* who runs it, as the kernel says */
    pid_t pid;    /* likewise; 0 if it is in another PID namespace */
    char name[sizeof(((struct sockaddr_un *)0)->sun_path)];
    const char *path;
};

enum link_purpose {
    /* To ask or stop it. `path` is first taken for a device, and then for a store. */
    LINK_TO_DAEMON,
    /* To change the volume. `path` is first taken for a store. */
    LINK_TO_VOLUME,
};

/*
 * Looks for the daemon of `path`; finding none is no error. It believes a listener run by this
 * user or by root. Root also believes a user who has the access to `path` that a daemon needs:
 * write access, to be trusted with a change. Any other listener is ignored.
 */
enum sb_status link_find(struct link *link, const char *path, enum link_purpose purpose,
                         struct sb_error *error);

/* Fails with SB_BUSY if a daemon has `backing` as its store. */
enum sb_status link_refuse_served(const char *backing, struct sb_error *error);

struct link_request {
    enum control_kind kind;
    const void *payload;
    size_t length;
    const struct sb_progress *progress; /* or NULL */
};

/*
 * Sends a request and waits for the reply, whose failure it returns. It gives up on a daemon that
 * leaves a request for its status unanswered for 10 s. `reply` may be NULL.
 */
enum sb_status link_ask(const struct link *link, const struct link_request *request,
                        struct control_message *reply, struct sb_error *error);
