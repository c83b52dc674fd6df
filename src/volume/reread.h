/*
 * A cable, a controller or the host's cache can spoil one read of a block that is whole. So nothing
 * is called damaged until it has failed to authenticate several times, each time from the medium.
 */
#pragma once

#include "store/store.h"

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
