/*
 * Errors. Calls that set things up return an sb_status and explain it in a struct sb_error.
 * Calls on the data path return 0 or a negative errno.
 */
#pragma once

#include <assert.h>

#include "base/terms.h"

/* The values are the commands' exit codes. */
enum sb_status {
    SB_OK = 0,
    SB_USAGE = 1,       /* wrong arguments */
    SB_DENIED = 2,      /* wrong key, or no permission */
    SB_NO_MEMORY = 3,   /* out of memory */
    SB_IO = 4,          /* not a volume, cut short, too new, or an I/O error */
    SB_BUSY = 5,        /* in use, or already exists */
    SB_INTEGRITY = 6,   /* something does not authenticate */
    SB_ROLLBACK = 7,    /* volume and counter disagree */
    SB_UNREACHABLE = 8, /* the counter cannot be reached */
};

struct sb_error {
    enum sb_status status;
    char message[1024]; /* one line: what failed, on what, and what to do next */
};

/* Fills in `error` and returns `status`. An argument may be error->message itself. */
enum sb_status sb_fail(struct sb_error *error, enum sb_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* The same, with the status and a closing ": reason" taken from an errno of either sign. */
enum sb_status sb_fail_errno(struct sb_error *error, int code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Neither ever returns SB_OK. Saying so here lets compilers and analyzers follow the callers. */
static inline enum sb_status sb_failure(enum sb_status status)
{
    assert(status != SB_OK);
    return status;
}
#define sb_fail(...) sb_failure(sb_fail(__VA_ARGS__))
#define sb_fail_errno(...) sb_failure(sb_fail_errno(__VA_ARGS__))

/* Leaves the calling function with the status of a call that failed. */
#define SB_TRY(call)                                                                               \
    do {                                                                                           \
        enum sb_status sb_tried = (call);                                                          \
        if (sb_tried != SB_OK)                                                                     \
            return sb_tried;                                                                       \
    } while (0)
