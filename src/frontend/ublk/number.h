/*
 * Taking and freeing a device's number. A number outlives a daemon that is killed, so ours carry a
 * label, and one that has the label and no server may be freed by any daemon.
 */
#pragma once

#include "frontend/ublk/control.h"

/*
 * Returns a descriptor of /dev/ublkcN, -EEXIST if the number is taken, or another negative errno.
 * The kernel may lower `*queues`.
 */
int sb_ublk_take_number(struct sb_ublk_control *control, unsigned index, unsigned *queues);

/*
 * Returns 0 once the number is free. After a few seconds, it is -EBUSY if the device has a server
 * or is not ours, and -ETXTBSY if it is deleted but still mounted or open.
 */
int sb_ublk_free_number(struct sb_ublk_control *control, unsigned index);
