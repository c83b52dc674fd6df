#include "volume/core/keys.h"

#include <errno.h>

enum {
    DEVICE_KEY_PURPOSE = 0xff
}; /* a region's key has the region's number */

int sb_keys_new(struct sb_volume *volume, const struct sb_keyring *keyring)
{
    struct sb_secrets *secrets = volume->secrets = sb_secret_new(sizeof(*secrets));
    if (!secrets)
        return -ENOMEM;
    const uint8_t *uuid = keyring->header.uuid;
    secrets->keyring = *keyring;
    sb_derive(secrets->tree_key, keyring->master, "tree", uuid, SB_UUID_BYTES);
    sb_derive(secrets->wrap_key, keyring->master, "wrap", uuid, SB_UUID_BYTES);
    sb_derive(secrets->counter_secret, keyring->master, "counter secret", uuid, SB_UUID_BYTES);
    sb_random(volume->first_keycount, SB_KEYCOUNT_BYTES);
    return 0;
}

bool sb_keys_unwrap(struct sb_volume *volume, const struct sb_record *record)
{
    struct sb_secrets *secrets = volume->secrets;
    sb_wipe(secrets->region_keys, sizeof(secrets->region_keys));
    for (unsigned i = 0; i < record->regions; i++)
        if (!record->region[i].destroyed &&
            !sb_unwrap(secrets->region_keys[i], record->region[i].wrapped_key, secrets->wrap_key,
                       &(uint8_t){(uint8_t)i}, 1))
            return false;
    return true;
}

void sb_next_keycount(struct sb_volume *volume, uint8_t keycount[static SB_KEYCOUNT_BYTES])
{
    uint64_t first = sb_get_le64(volume->first_keycount);
    uint64_t low = first + atomic_fetch_add(&volume->sealings, 1);
    sb_put_le64(keycount, low);
    sb_put_le32(keycount + 8, sb_get_le32(volume->first_keycount + 8) + (low < first));
}

void sb_region_new_key(struct sb_volume *volume, struct sb_record *record, unsigned region)
{
    uint8_t *key = volume->secrets->region_keys[region];
    sb_random(key, SB_KEY_BYTES);
    sb_wrap(record->region[region].wrapped_key, key, volume->secrets->wrap_key,
            &(uint8_t){(uint8_t)region}, 1);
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
