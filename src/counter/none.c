/* The counter `none`: it takes every bump, and remembers nothing. */
#include <errno.h>

#include "counter/kinds.h"

static enum sb_status none_read(struct sb_counter *counter, struct sb_counter_value *value,
                                struct sb_error *error)
{
    (void)counter, (void)error;
    *value = (struct sb_counter_value){0};
    return SB_OK;
}

static enum sb_status none_write(struct sb_counter *counter, const struct sb_counter_value *from,
                                 const struct sb_counter_value *to, struct sb_error *error)
{
    (void)counter, (void)from, (void)to, (void)error;
    return SB_OK;
}

static enum sb_status none_release(struct sb_counter *counter, struct sb_error *error)
{
    (void)counter, (void)error;
    return SB_OK;
}

static void none_close(struct sb_counter *counter)
{
    free(counter);
}

static enum sb_status none_check(const char *place, struct sb_error *error)
{
    if (*place)
        return sb_fail(error, SB_USAGE, "'none:%s' is not a counter: did you mean none?", place);
    return SB_OK;
}

static enum sb_status none_open(struct sb_counter **counter, const char *place,
                                const struct sb_counter_request *request, struct sb_error *error)
{
    static const struct sb_counter_ops ops = {
        .read = none_read, .write = none_write, .release = none_release, .close = none_close};
    (void)place, (void)request;

    *counter = malloc(sizeof(**counter));
    if (!*counter)
        return sb_counter_fail_errno(error, ENOMEM, "open", "none");
    **counter = (struct sb_counter){
        .ops = &ops,
        .address = "none",
        .absent = true,
        .default_bump = SB_BUMP_FLUSH,
        .writes_left = -1,
    };
    return SB_OK;
}

const struct sb_counter_kind sb_no_counter = {
    .name = "none", .check = none_check, .open = none_open};
