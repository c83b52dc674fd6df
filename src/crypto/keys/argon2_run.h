/* Calls libargon2 so that a thread that cannot be started does no harm. Private to this module. */
#pragma once

#include <argon2.h>

/*
 * Like argon2id_ctx(), with an output of SB_KEY_BYTES. With several threads it forks a child, which
 * has ended by the time it returns. If that or its threads cannot start, it works alone.
 */
int sb_argon2_run(argon2_context *context);
