/* The kernel's way to an eMMC's RPMB partition. Nothing that comes back is trusted. */
#pragma once

#include <stdint.h>

struct sb_mmc_frame {
    uint8_t bytes[512];
};

/* Returns a descriptor, or a negative errno: -ENOTTY if `path` is not an RPMB. */
int sb_mmc_open(const char *path);

/*
 * Sends `request` and gets `response`, with nobody else's commands in between. A write has a
 * `result_request` to send after it; anything else has NULL. Returns 0 or a negative errno.
 */
int sb_mmc_exchange(int fd, const struct sb_mmc_frame *request,
                    const struct sb_mmc_frame *result_request, struct sb_mmc_frame *response);
