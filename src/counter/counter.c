#include "counter/counter.h"

#include <errno.h>
#include <sodium.h>

#include "base/clock.h"
#include "counter/kinds.h"

enum {
    PATIENCE_MS = 6000,
    FIRST_PAUSE_MS = 5,
    LONGEST_PAUSE_MS = 500,
    IMPATIENT_ATTEMPTS = 4,
};

static const struct sb_counter_kind *const kinds[] = {
    &sb_file_counter,
    &sb_rpmb_counter,
    &sb_tpm_counter,
    &sb_no_counter,
};

static bool same_name(const char *spec, const char *other)
{
    size_t length = strcspn(spec, ":");
    return length == strcspn(other, ":") && strncasecmp(spec, other, length) == 0;
}

/* NULL if there is no such kind. */
static const struct sb_counter_kind *kind_of(const char *spec)
{
    for (size_t i = 0; spec && i < SB_COUNT_OF(kinds); i++)
        if (same_name(spec, kinds[i]->name))
            return kinds[i];
    return spec ? NULL : &sb_file_counter;
}

static const char *place_of(const char *spec)
{
    if (!spec)
        return NULL;
    const char *end = strchrnul(spec, ':');
    return *end ? end + 1 : end;
}

bool sb_counter_is_none(const char *spec)
{
    return kind_of(spec) == &sb_no_counter;
}

bool sb_counter_is_hardware(const char *spec)
{
    const struct sb_counter_kind *kind = kind_of(spec);
    return kind && kind->hardware;
}

bool sb_counter_takes_key(const char *spec)
{
    const struct sb_counter_kind *kind = kind_of(spec);
    return kind && kind->takes_key;
}

bool sb_counter_names_slot(const char *spec)
{
    return spec && kind_of(spec) == &sb_rpmb_counter && strstr(spec, SB_SLOT_OPTION);
}

bool sb_counter_is_remote(const char *spec)
{
    return spec && kind_of(spec) == &sb_tpm_counter && strstr(spec, "host=");
}

const char *sb_counter_file_path(const char *spec)
{
    return kind_of(spec) == &sb_file_counter ? place_of(spec) : NULL;
}

bool sb_counter_same_kind(const char *spec, const char *other)
{
    return same_name(spec ? spec : sb_file_counter.name, other ? other : sb_file_counter.name);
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
    return kind->check(place_of(spec), error);
}

enum sb_status sb_counter_open(struct sb_counter **counter,
                               const struct sb_counter_request *request, struct sb_error *error)
{
    *counter = NULL;
    SB_TRY(sb_counter_check_spec(request->spec, error));
    if (sodium_init() < 0)
        return sb_fail(error, SB_IO, "cannot start libsodium");
    SB_TRY(kind_of(request->spec)->open(counter, place_of(request->spec), request, error));
    (*counter)->patience_ms = PATIENCE_MS;
    return SB_OK;
}

/* `moved` says that the counter was seen to hold a third value, which no repeat can mend. */
static enum sb_status attempt_bump(struct sb_counter *counter, const struct sb_counter_value *from,
                                   const struct sb_counter_value *to, bool *moved,
                                   struct sb_error *error)
{
    enum sb_status status = counter->ops->write(counter, from, to, error);

    /* The write's failure is the one worth reporting. */
    struct sb_error ignored;
    struct sb_counter_value now;
    if (status == SB_OK || counter->ops->read(counter, &now, &ignored) != SB_OK)
        return status;
    if (sb_value_equals(&now, to))
        return SB_OK;
    *moved = !sb_value_equals(&now, from);
    return *moved ? sb_counter_fail_moved(error, counter->address) : status;
}

enum sb_status sb_counter_bump_once(struct sb_counter *counter, const struct sb_counter_value *from,
                                    const struct sb_counter_value *to, struct sb_error *error)
{
    return attempt_bump(counter, from, to, &(bool){false}, error);
}

enum sb_status sb_counter_bump(struct sb_counter *counter, const struct sb_counter_value *from,
                               const struct sb_counter_value *to, struct sb_error *error)
{
    const uint64_t deadline = sb_now_ms() + counter->patience_ms;
    unsigned pause = FIRST_PAUSE_MS;
    for (unsigned attempt = 1;; attempt++) {
        bool moved = false;
        enum sb_status status = attempt_bump(counter, from, to, &moved, error);
        if (status == SB_OK || moved ||
            (counter->patience_ms ? sb_now_ms() >= deadline : attempt == IMPATIENT_ATTEMPTS))
            return status;
        if (counter->patience_ms)
            sb_sleep_ms(pause);
        pause = SB_MIN(2 * pause, LONGEST_PAUSE_MS);
    }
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
