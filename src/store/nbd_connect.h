/* Connecting to an NBD server: for the store, and for whatever else reads an export. */
#pragma once

#include <libnbd.h>
#include <stdbool.h>

#include "base/error.h"

/*
 * Connects a new handle, or NULL if nbd_create() failed, within 30 s. It refuses a TLS server whose
 * certificate would go unchecked. Messages have `name`, which is `uri` without its password.
 */
enum sb_status sb_nbd_connect(struct nbd_handle *handle, const char *uri, const char *name,
                              struct sb_error *error);

/* Runs the connection while `busy`, for one thread alone. Returns 0, -1 or -ETIMEDOUT. */
int sb_nbd_run_while(struct nbd_handle *handle, int (*busy)(struct nbd_handle *),
                     unsigned limit_ms);

/* Whether this version of libnbd checks every certificate: it does not have CVE-2024-7383. */
bool sb_nbd_checks_certificates(const char *version);
