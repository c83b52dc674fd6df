/* /dev/nbdN: the kernel is a client of the NBD server, on a socket of its own. */
#pragma once

#include "frontend/kernel/driver.h"

extern const struct sb_driver sb_nbd_driver;
