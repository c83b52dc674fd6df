/* Reading what is on the medium, and not what the host remembers or a bad moment makes of it. */
#pragma once

#include "store/store.h"

/* Rule 3: makes the medium and what is read from it agree. */
static inline enum sb_status sb_sync_medium(struct sb_store *store, struct sb_error *error)
{
    int rc = store->ops->barrier(store);
    if (rc == 0)
        rc = store->ops->drop_cache(store);
    return rc ? sb_fail_errno(error, rc, "cannot flush %s", store->name) : SB_OK;
}

/*
 * A cable, a controller or the host's cache can spoil one read of a block that is whole. So nothing
 * is called damaged until it has failed to authenticate several times, each time from the medium.
 */
enum {
    SB_READINGS = 3
};

/* After a mismatch: whether to read again. `*readings` starts at 0. */
static inline bool sb_read_again(struct sb_store *store, unsigned *readings)
{
    if (++*readings == SB_READINGS)
        return false;
    store->ops->drop_cache(store);
    return true;
}
