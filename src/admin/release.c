#include "admin/release.h"

#include "base/util.h"
#include "format/anchor.h"

enum sb_status sb_release_counter(struct sb_counter *counter, const struct sb_record *newest,
                                  bool *freed, struct sb_error *error)
{
    if (counter->absent)
        return SB_OK;
    if (counter->unreadable)
        return sb_fail(error, SB_DENIED, "without a key, %s does not say which copy it serves",
                       counter->address);

    struct sb_counter_value value;
    SB_TRY(counter->ops->read(counter, &value, error));
    /* An empty file is not known to be a counter at all, and will be claimed again if it is. */
    if (sb_is_zero(&value, sizeof(value)) && !sb_counter_is_hardware(counter->address))
        return SB_OK;
    if (!sb_is_zero(&value, sizeof(value)) && !sb_anchor_claims(&value, newest))
        return sb_fail(error, SB_ROLLBACK, "%s serves another %s", counter->address,
                       sb_anchor_version(&value, newest->uuid) ? "copy of this volume" : "volume");
    SB_TRY(counter->ops->release(counter, error));
    *freed = true;
    return SB_OK;
}

enum sb_status sb_release_without_key(const struct sb_record *newest, const char *chosen,
                                      const uint8_t *device_key, sb_counter_opener *opener,
                                      bool *freed, struct sb_error *error)
{
    const char *spec = chosen ? chosen : newest->counter;
    if (sb_counter_takes_key(spec) && !device_key)
        return sb_fail(error, SB_DENIED, "%s can be freed only with a key", spec);
    if (!chosen && sb_counter_is_remote(spec))
        return sb_fail(error, SB_DENIED,
                       "%s is on another host, and without a key nothing vouches for that address",
                       spec);

    const struct sb_counter_request request = {spec, SB_COUNTER_FREE, newest->uuid,
                                               .device_key = device_key};
    struct sb_counter *counter;
    SB_TRY((opener ? opener : sb_counter_open)(&counter, &request, error));
    enum sb_status status = sb_release_counter(counter, newest, freed, error);
    sb_counter_close(counter);
    return status;
}

bool sb_release_was_declined(enum sb_status status)
{
    return status == SB_ROLLBACK || status == SB_BUSY || status == SB_DENIED;
}

void sb_release_advise(const struct sb_record *newest, struct sb_error *error)
{
    char uuid[SB_UUID_TEXT];
    if (error->status != SB_ROLLBACK && error->status != SB_BUSY)
        sb_fail(error, error->status,
                "%s; once no copy of the volume needs it, sb-ctl counter free %s frees it",
                error->message, sb_uuid_text(uuid, newest->uuid));
}
