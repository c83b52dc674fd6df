/* /dev/ublkbN: the kernel hands its requests over through io_uring, with no protocol between. */
#pragma once

#include "frontend/kernel/driver.h"

extern const struct sb_driver sb_ublk_driver;
