/* Who has a block device open, as far as /proc and the loop devices show it to this process. */
#pragma once

#include "base/error.h"

/*
 * SB_BUSY, naming the opener, if a process or a loop device keeps `path` or one of its partitions
 * open for longer than udev would. Monitors do not count. It takes root, with all its capabilities,
 * to see everyone, and even root sees no process outside its PID namespace: SB_OK proves nothing.
 */
enum sb_status sb_openers_check(const char *path, struct sb_error *error);
