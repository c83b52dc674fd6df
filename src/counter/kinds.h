/* The kinds of counter, and what they share. Private to this module and its tests. */
#pragma once

#include <string.h>

#include "base/util.h"
#include "counter/counter.h"

#define SB_SLOT_OPTION ",slot="

struct sb_counter_kind {
    const char *name; /* a spec is NAME, or NAME:PLACE */
    bool hardware;
    bool takes_key;
    enum sb_status (*check)(const char *place, struct sb_error *error);
    enum sb_status (*open)(struct sb_counter **counter, const char *place,
                           const struct sb_counter_request *request, struct sb_error *error);
    /* Of the request, only the spec and the device key are set. */
    enum sb_status (*list)(struct sb_counter_list *list, const char *place,
                           const struct sb_counter_request *request, struct sb_error *error);
};

extern const struct sb_counter_kind sb_file_counter; /* opens the default for a NULL place */
extern const struct sb_counter_kind sb_rpmb_counter;
extern const struct sb_counter_kind sb_tpm_counter;
extern const struct sb_counter_kind sb_no_counter;

static inline bool sb_value_is_empty(const struct sb_counter_value *value)
{
    return sb_is_zero(value->bytes, sizeof(value->bytes));
}

static inline bool sb_value_equals(const struct sb_counter_value *a,
                                   const struct sb_counter_value *b)
{
    return memcmp(a->bytes, b->bytes, sizeof(a->bytes)) == 0;
}

/* The UUID of the volume that wrote the value, or NULL if none did. */
static inline const uint8_t *sb_value_owner(const struct sb_counter_value *value)
{
    bool marked = memcmp(value->bytes, SB_COUNTER_MAGIC, SB_COUNTER_MAGIC_BYTES) == 0;
    return marked ? value->bytes + SB_COUNTER_MAGIC_BYTES : NULL;
}

static inline bool sb_value_belongs_to(const struct sb_counter_value *value, const uint8_t *uuid)
{
    const uint8_t *owner = sb_value_owner(value);
    return owner && memcmp(owner, uuid, SB_UUID_BYTES) == 0;
}

enum sb_status sb_counter_list_add(struct sb_counter_list *list, const uint8_t *uuid,
                                   const char *address, bool empty, struct sb_error *error);

/* The failures that every kind words alike. `code` is an errno of either sign. */
enum sb_status sb_counter_fail_errno(struct sb_error *error, int code, const char *action,
                                     const char *address);
enum sb_status sb_counter_fail_in_use(struct sb_error *error, const char *address);
enum sb_status sb_counter_fail_moved(struct sb_error *error, const char *address);
