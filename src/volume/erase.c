/* Destroying a closed volume's key slots, and bringing them back from a backup. */
#include "base/log.h"
#include "volume/anchor.h"
#include "volume/header_codec.h"
#include "volume/life.h"
#include "volume/recover.h"
#include "volume/state.h"

enum sb_status sb_volume_restore_header(struct sb_store *store, struct sb_keyring *backup,
                                        struct sb_error *error)
{
    struct sb_survey survey;
    if (sb_recover_survey(&survey, store, backup->master, error) != SB_OK) {
        if (error->status != SB_INTEGRITY)
            return error->status;
        if (sb_recover_survey(&survey, store, NULL, error) != SB_OK)
            return sb_fail(error, SB_IO, "%s is not a StrongBox volume: it has no commit record",
                           store->name);
        char ours[SB_UUID_TEXT];
        char theirs[SB_UUID_TEXT];
        return sb_fail(error, SB_USAGE, "that header belongs to another volume, %s; %s is %s",
                       sb_uuid_text(theirs, backup->header.uuid), store->name,
                       sb_uuid_text(ours, survey.found[0].record.uuid));
    }

    for (unsigned copy = 0; copy < SB_HEADER_COPIES; copy++) {
        struct sb_header_block block;
        struct sb_header header;
        sb_header_fetch(&block, store, copy);
        if (sb_keyring_owns(backup, &block) &&
            sb_header_decode(&header, &block, store->name, error) == SB_OK)
            backup->header.sequence = SB_MAX(backup->header.sequence, header.sequence);
    }
    return sb_header_write(store, sb_keyring_encode(backup), error);
}

static enum sb_status wipe_slots(struct sb_store *store, const struct sb_keyring *keyring,
                                 struct sb_error *error)
{
    struct sb_header_block copies[SB_HEADER_COPIES];
    struct sb_header_block erased = {0};
    struct sb_header header;
    enum sb_status status = sb_header_read(copies, store, error);
    if (status == SB_OK) {
        SB_TRY(sb_header_newest(&header, copies, SB_HEADER_COPIES, store->name, error));
        memset(header.slots, 0, sizeof(header.slots));
        header.sequence += header.sequence < INT64_MAX;
        sb_header_encode(&erased, &header, keyring ? keyring->master : NULL);
    } else if (status != SB_INTEGRITY) { /* A damaged header may still hold whole slots. */
        return status;
    }
    return sb_header_write(store, &erased, error);
}

static enum sb_status release(struct sb_counter *counter, const struct sb_record *newest,
                              bool *freed, struct sb_error *error)
{
    struct sb_counter_value value;
    if (counter->absent)
        return SB_OK;
    SB_TRY(counter->ops->read(counter, &value, error));
    uint64_t version = sb_anchor_version(&value, newest->uuid);
    if (version == 0 || version > newest->version)
        return sb_fail(error, SB_ROLLBACK, "%s serves another %s", counter->address,
                       version ? "copy of this volume" : "volume, or none");
    SB_TRY(counter->ops->release(counter, error));
    *freed = true;
    return SB_OK;
}

static enum sb_status free_counter(struct sb_store *store, const struct sb_keyring *keyring,
                                   const struct sb_open_options *options, bool *freed,
                                   struct sb_error *error)
{
    struct sb_survey survey;
    SB_TRY(sb_recover_survey(&survey, store, keyring ? keyring->master : NULL, error));
    struct sb_record *newest = &survey.found[0].record;
    struct sb_binding binding = {.spec = options->counter ? options->counter : newest->counter};

    struct sb_volume *volume = NULL;
    struct sb_counter *counter = NULL;
    enum sb_status status;
    if (keyring) {
        SB_TRY(sb_volume_new(&volume, store, keyring, options, error));
        status = sb_volume_open_counter(volume, &counter, newest, &binding, SB_COUNTER_WRITE,
                                        options, error);
    } else if (strncmp(binding.spec, "file:", 5) == 0 || strcmp(binding.spec, "none") == 0) {
        /* The address is not authenticated, so it may name nothing but this volume's own file. */
        struct sb_counter_request request = {binding.spec, SB_COUNTER_WRITE, .uuid = newest->uuid};
        status = (options->open_counter ? options->open_counter : sb_counter_open)(&counter,
                                                                                   &request, error);
    } else {
        return sb_fail(error, SB_DENIED, "%s can be freed only with a key", binding.spec);
    }

    if (status == SB_OK) {
        status = release(counter, newest, freed, error);
        sb_counter_close(counter);
    }
    sb_volume_free(volume);
    return status;
}

enum sb_status sb_volume_erase(struct sb_store *store, const struct sb_keyring *keyring,
                               const struct sb_open_options *options, bool *freed,
                               struct sb_error *error)
{
    *freed = false;
    SB_TRY(wipe_slots(store, keyring, error));
    struct sb_error why;
    if (free_counter(store, keyring, options, freed, &why) != SB_OK)
        sb_log(SB_LOG_WARNING, "%s is erased, but its counter was not freed: %s", store->name,
               why.message);
    return SB_OK;
}
