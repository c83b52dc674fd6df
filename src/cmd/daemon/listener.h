/*
 * The daemon's side of the control socket. One thread waits for requests, so a silent client costs
 * only a descriptor; each request then gets a thread, so a slow one delays no other.
 */
#pragma once

#include <stdbool.h>

#include "cmd/control.h"

struct listener;

struct call {
    int fd; /* closed when the handler returns */
    const _Atomic bool *stopping;
    struct control_message request;
};

/* Answers a call from the daemon's owner or from root. Several may run at once. */
typedef void listener_handler(void *context, const struct call *call);

enum sb_status listener_new(struct listener **listener, listener_handler *handler, void *context,
                            struct sb_error *error);

/* Makes the daemon findable by `path`. Clients wait until listener_start(). */
enum sb_status listener_add(struct listener *listener, const char *path, enum control_role role,
                            struct sb_error *error);

enum sb_status listener_start(struct listener *listener, struct sb_error *error);

/* Gives up one name at once, while the listener runs. Names count from 0, in the order added. */
void listener_withdraw(struct listener *listener, unsigned index);

/* Stops answering, and waits for the handlers. The names stay taken. NULL is allowed. */
void listener_stop(struct listener *listener);

/* Gives up the names, after listener_stop(). NULL is allowed. */
void listener_free(struct listener *listener);
