/* Real files and real servers. A call that goes wrong fails the running CMocka test. */
#pragma once

#include <string.h>
#include <sys/types.h>

#include "base/error.h"
#include "support/unit.h"

/* A set-up and tear-down pair: the test runs in an empty directory, and its children end with it.
 */
int host_enter(void **state);
int host_leave(void **state);
#define host_test(test) cmocka_unit_test_setup_teardown(test, host_enter, host_leave)

/* Formats into memory that lasts until host_leave(). */
const char *host_text(const char *format, ...) __attribute__((format(printf, 1, 2)));
const char *host_directory(void);

/* Runs a shell command, and returns its exit status. */
int host_run(const char *command);
/* Starts a server, given as a shell command, and waits for it to write the file "pid". */
pid_t host_serve(const char *command);
/* Runs `hold` in a child, which then waits to be killed. Returns once `hold` has returned 0. */
pid_t host_hold(int (*hold)(void));
void host_kill(pid_t child);

#define assert_fails(call, expected, error, words)                                                 \
    do {                                                                                           \
        assert_int_equal(call, expected);                                                          \
        if (!strstr((error)->message, words))                                                      \
            fail_msg("\"%s\" is not in \"%s\"", words, (error)->message);                          \
    } while (0)

#define assert_succeeds(call, error)                                                               \
    do {                                                                                           \
        if ((call) != SB_OK)                                                                       \
            fail_msg("%s", (error)->message);                                                      \
    } while (0)
