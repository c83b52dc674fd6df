/*
 * The daemon's side of the control socket. One thread waits for requests, so a silent client costs
 * only a descriptor. It answers for the status itself, so that nothing can be in the way of that.
 * Any other request gets a thread, so a slow one delays no other, or is refused if too many run.
 */
#pragma once

#include <stdbool.h>

#include "cmd/control/control.h"

struct listener;

struct call {
    int fd; /* closed when the handler returns */
    const _Atomic bool *stopping;
    struct control_message request;
};

/*
 * Answers a call from the daemon's owner or from root. Several may run at once. It must not wait
 * for a store or a device in a call for the status, or in one that starts with `*stopping` set.
 */
typedef void listener_handler(void *context, const struct call *call);

enum sb_status listener_new(struct listener **listener, listener_handler *handler, void *context,
                            struct sb_error *error);

/* Makes the daemon findable by `path`. The string must outlive the listener. */
enum sb_status listener_add(struct listener *listener, const char *path, enum control_role role,
                            struct sb_error *error);

enum sb_status listener_start(struct listener *listener, struct sb_error *error);

/* Gives up at once the name that `path` was added under as a device. */
void listener_withdraw(struct listener *listener, const char *path);

/* Sets `*stopping`, and waits for the calls that began before. NULL is allowed. */
void listener_drain(struct listener *listener);

/* Stops answering, and waits for the handlers. The names stay taken. NULL is allowed. */
void listener_stop(struct listener *listener);

/* Gives up the names, after listener_stop(). NULL is allowed. */
void listener_free(struct listener *listener);
