/* How much more memory this process can touch without being killed for it. */
#pragma once

#include <stdint.h>

struct sb_memory {
    uint64_t available; /* bytes, without swapping; UINT64_MAX if nothing says */
    uint64_t swap;      /* bytes that swapping would add */
};

/*
 * The least that the machine and each control group above the process allow. /proc and /sys are
 * looked for under `root`, which is "" except in tests.
 */
struct sb_memory sb_memory_left(const char *root);
