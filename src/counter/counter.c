#include "counter/counter.h"

#include <errno.h>
#include <sodium.h>

#include "counter/kinds.h"

enum {
    BUMP_ATTEMPTS = 4,
};

static const struct sb_counter_kind *const kinds[] = {
    &sb_file_counter,
    &sb_rpmb_counter,
    &sb_tpm_counter,
    &sb_no_counter,
};

static const struct sb_counter_kind *kind_of(const char *spec)
{
    for (size_t i = 0; i < SB_COUNT_OF(kinds); i++)
        if (strncmp(spec, kinds[i]->prefix, strlen(kinds[i]->prefix)) == 0)
            return kinds[i];
    return NULL;
}

enum sb_status sb_counter_check_spec(const char *spec, struct sb_error *error)
{
    if (!spec)
        return SB_OK;
    if (strlen(spec) >= SB_COUNTER_ADDRESS_MAX)
        return sb_fail(error, SB_USAGE, "a counter's name may have at most %d bytes",
                       SB_COUNTER_ADDRESS_MAX - 1);

    const struct sb_counter_kind *kind = kind_of(spec);
    if (!kind)
        return sb_fail(error, SB_USAGE,
                       "'%s' is not a counter: use file:PATH, rpmb:DEVICE[,slot=N], tpm:[TCTI] "
                       "or none",
                       spec);
    return kind->check(spec + strlen(kind->prefix), error);
}

enum sb_status sb_counter_open(struct sb_counter **counter,
                               const struct sb_counter_request *request, struct sb_error *error)
{
    *counter = NULL;
    SB_TRY(sb_counter_check_spec(request->spec, error));
    if (sodium_init() < 0)
        return sb_fail(error, SB_IO, "cannot start libsodium");
    if (!request->spec)
        return sb_file_counter.open(counter, NULL, request, error);

    const struct sb_counter_kind *kind = kind_of(request->spec);
    return kind->open(counter, request->spec + strlen(kind->prefix), request, error);
}

enum sb_status sb_counter_bump(struct sb_counter *counter, const struct sb_counter_value *from,
                               const struct sb_counter_value *to, struct sb_error *error)
{
    enum sb_status status = SB_OK;
    for (int attempt = 0; attempt < BUMP_ATTEMPTS; attempt++) {
        status = counter->ops->write(counter, from, to, error);
        if (status == SB_OK)
            break;

        /* The write's failure is the one worth reporting. */
        struct sb_error ignored;
        struct sb_counter_value now;
        if (counter->ops->read(counter, &now, &ignored) != SB_OK)
            continue;
        if (sb_value_equals(&now, to))
            return SB_OK;
        if (!sb_value_equals(&now, from))
            return sb_counter_fail_moved(error, counter->address);
    }
    return status;
}

enum sb_status sb_counter_fail_errno(struct sb_error *error, int code, const char *action,
                                     const char *address)
{
    return sb_fail(error, abs(code) == ENOMEM ? SB_NO_MEMORY : SB_UNREACHABLE,
                   "cannot %s the counter %s: %s", action, address, strerror(abs(code)));
}

enum sb_status sb_counter_fail_in_use(struct sb_error *error, const char *address)
{
    return sb_fail(error, SB_BUSY,
                   "the counter %s is in use: close the volume, or the copy of it, that is open",
                   address);
}

enum sb_status sb_counter_fail_moved(struct sb_error *error, const char *address)
{
    /* Not SB_ROLLBACK: whether it was one, only the next open can tell. */
    return sb_fail(error, SB_UNREACHABLE, "something else has written to the counter %s", address);
}
