#include "volume/life.h"

#include "base/clock.h"
#include "volume/anchor.h"
#include "volume/keeper.h"
#include "volume/state.h"

enum {
    DEVICE_KEY_PURPOSE = 0xff
}; /* a region's key has the region's number */

static void for_each_cond(struct sb_volume *volume, void (*apply)(pthread_cond_t *cond))
{
    pthread_cond_t *const conds[] = {
        &volume->tree.loaded,  &volume->claims.dropped, &volume->workshop.returned,
        &volume->commit.idle,  &volume->commit.wake,    &volume->settler.idle,
        &volume->settler.wake, &volume->converter.wake,
    };
    for (size_t i = 0; i < SB_COUNT_OF(conds); i++)
        apply(conds[i]);
}

static void destroy_cond(pthread_cond_t *cond)
{
    pthread_cond_destroy(cond);
}

static enum sb_status out_of_memory(const struct sb_store *store, struct sb_error *error)
{
    return sb_fail(error, SB_NO_MEMORY, "out of memory while opening %s", store->name);
}

enum sb_status sb_volume_new(struct sb_volume **volume, struct sb_store *store,
                             const struct sb_keyring *keyring,
                             const struct sb_open_options *options, struct sb_error *error)
{
    struct sb_secrets *secrets = sb_secret_new(sizeof(*secrets));
    struct sb_volume *made = *volume = secrets ? calloc(1, sizeof(*made)) : NULL;
    if (!made) {
        sb_secret_free(secrets);
        return out_of_memory(store, error);
    }

    const uint8_t *uuid = keyring->header.uuid;
    secrets->keyring = *keyring;
    sb_derive(secrets->tree_key, keyring->master, "tree", uuid, SB_UUID_BYTES);
    sb_derive(secrets->wrap_key, keyring->master, "wrap", uuid, SB_UUID_BYTES);
    sb_derive(secrets->counter_secret, keyring->master, "counter secret", uuid, SB_UUID_BYTES);

    made->store = store;
    made->secrets = secrets;
    made->layout = sb_layout_of(keyring->header.record_bytes, keyring->header.spares);
    made->read_only = options->read_only;
    made->threads = !options->no_threads;
    made->discard = options->discard;
    made->converter.forward = options->forward;
    sb_random(made->first_keycount, SB_KEYCOUNT_BYTES);

    /* The lock is held for moments, so spinning a little is cheaper than sleeping. */
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_ADAPTIVE_NP);
    pthread_mutex_init(&made->lock, &attributes);
    pthread_mutexattr_destroy(&attributes);
    for_each_cond(made, sb_cond_init);
    return SB_OK;
}

void sb_region_new_key(struct sb_volume *volume, struct sb_record *record, unsigned region)
{
    uint8_t *key = volume->secrets->region_keys[region];
    sb_random(key, SB_KEY_BYTES);
    sb_wrap(record->region[region].wrapped_key, key, volume->secrets->wrap_key,
            &(uint8_t){(uint8_t)region}, 1);
}

static bool fits_header(const struct sb_volume *volume, const struct sb_record *record)
{
    for (unsigned i = 0; i < record->regions; i++)
        if (sb_cipher_by_id(record->region[i].cipher)->expanded &&
            volume->layout.record_bytes != SB_WIDE_RECORD)
            return false;
    for (unsigned i = 0; i < volume->layout.spares; i++)
        if (record->spare_slots[i] >= volume->layout.spares + record->nuggets)
            return false;
    /* The workspaces are made for the first record that is assumed. */
    return !volume->workshop.all || record->regions == volume->record.regions;
}

enum sb_status sb_volume_assume(struct sb_volume *volume, const struct sb_record *record,
                                struct sb_error *error)
{
    struct sb_secrets *secrets = volume->secrets;
    bool sound = fits_header(volume, record);
    sb_wipe(secrets->region_keys, sizeof(secrets->region_keys));
    for (unsigned i = 0; i < record->regions && sound; i++)
        sound = record->region[i].destroyed ||
                sb_unwrap(secrets->region_keys[i], record->region[i].wrapped_key, secrets->wrap_key,
                          &(uint8_t){(uint8_t)i}, 1);
    if (!sound)
        return sb_fail(error, SB_INTEGRITY, "the commit record of %s does not fit its header",
                       volume->store->name);

    volume->record = *record;
    sb_clear_journal(volume->record.roots, sizeof(record->roots), SB_PAGE_RECORD);
    if (!volume->workshop.all && sb_workshop_init(volume) != 0) {
        SB_TRY(sb_engine_check(error));
        return out_of_memory(volume->store, error);
    }
    return SB_OK;
}

enum sb_status sb_volume_equip(struct sb_volume *volume, const struct sb_open_options *options,
                               struct sb_error *error)
{
    if (sb_spares_init(&volume->spares, volume->layout.spares) != 0 ||
        sb_tree_init(volume, options->cache_bytes) != 0 || sb_commit_init(volume) != 0)
        return out_of_memory(volume->store, error);

    unsigned usual = volume->counter ? volume->counter->default_bump : SB_BUMP_FLUSH;
    volume->bump = options->bump ? options->bump : usual;
    volume->settler.blind = true;
    sb_convert_restart(volume);
    return SB_OK;
}

void sb_volume_free(struct sb_volume *volume)
{
    if (!volume)
        return;
    sb_keeper_stop(volume);
    sb_commit_destroy(volume);
    sb_tree_destroy(volume);
    sb_spares_destroy(&volume->spares);
    sb_workshop_destroy(volume);
    sb_counter_close(volume->counter);
    sb_secret_free(volume->secrets);
    for_each_cond(volume, destroy_cond);
    pthread_mutex_destroy(&volume->lock);
    sb_wipe(volume, sizeof(*volume)); /* Its records hold wrapped keys. */
    free(volume);
}

enum sb_status sb_volume_open_counter(struct sb_volume *volume, struct sb_counter **counter,
                                      struct sb_record *record, const struct sb_binding *binding,
                                      enum sb_counter_mode mode,
                                      const struct sb_open_options *options, struct sb_error *error)
{
    struct sb_secrets *secrets = volume->secrets;
    const uint8_t purpose = DEVICE_KEY_PURPOSE;
    struct sb_counter_request request = {
        .spec = binding->spec,
        .mode = mode,
        .uuid = record->uuid,
        .secret = secrets->counter_secret,
        .device_key = binding->device_key,
        .force = binding->force,
        .take_slot = binding->take_slot,
    };
    if (!request.device_key && record->has_device_key && binding->spec &&
        sb_counter_same_kind(binding->spec, record->counter) &&
        sb_unwrap(secrets->device_key, record->wrapped_device_key, secrets->wrap_key, &purpose, 1))
        request.device_key = secrets->device_key;

    *counter = NULL;
    sb_counter_opener *opener = options->open_counter ? options->open_counter : sb_counter_open;
    SB_TRY(opener(counter, &request, error));
    if (mode == SB_COUNTER_CREATE) {
        memcpy(record->counter, (*counter)->address, sizeof(record->counter));
        record->has_device_key = request.device_key != NULL;
        memset(record->wrapped_device_key, 0, SB_WRAPPED_BYTES);
        if (request.device_key)
            sb_wrap(record->wrapped_device_key, request.device_key, secrets->wrap_key, &purpose, 1);
    }
    return SB_OK;
}

void sb_volume_describe(struct sb_volume *volume, struct sb_volume_info *info)
{
    const struct sb_counter *counter = volume->counter;
    SB_LOCKED(&volume->lock);
    *info = (struct sb_volume_info){
        .statistics = volume->statistics,
        .bump = volume->bump,
        .anchored = counter && !counter->absent,
        .counter_writes_left = counter ? counter->writes_left : -1,
        .wide = volume->layout.record_bytes == SB_WIDE_RECORD,
        .read_only = !sb_is_writable(volume),
        .spares = volume->layout.spares,
        .parked_flakes = sb_spares_taken(&volume->spares),
    };
    info->statistics.integrity_errors = volume->integrity_errors;
    info->statistics.store_read_bytes = volume->store_read_bytes;
    info->statistics.store_written_bytes = volume->store_written_bytes;
    memcpy(info->failure, volume->failure.message, sizeof(info->failure) - 1);

    sb_record_summarise(&info->summary, &volume->record);
    info->summary.version = volume->commit.last.version;
    info->summary.base_version = sb_anchor_version(&volume->commit.last.base, volume->record.uuid);
    if (counter)
        memcpy(info->summary.counter, counter->address, sizeof(info->summary.counter));
}
