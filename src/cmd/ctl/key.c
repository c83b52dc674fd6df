/* The key verbs. Each makes its whole change in memory, and then updates the header once. */
#include <inttypes.h>

#include "base/log.h"
#include "cmd/common/prompt.h"
#include "cmd/ctl/report.h"
#include "cmd/ctl/verbs.h"

static unsigned used_slots(const struct sb_header *header)
{
    unsigned used = 0;
    for (int i = 0; i < SB_KEY_SLOTS; i++)
        used += header->slots[i].used;
    return used;
}

/* The header before any key is asked for, so that what cannot work is refused first. */
static enum sb_status peek(struct target *target, enum sb_store_mode mode, struct sb_header *header,
                           struct sb_error *error)
{
    SB_TRY(target_reach(target, mode, error));
    SB_TRY(target_read_header(target, error));
    return sb_header_newest(header, target->copies, target->copy_count, target->backing, error);
}

static enum sb_status store_new_key(struct target *target, int *slot, struct sb_error *error)
{
    AUTO_SECRET key = {0};
    struct sb_cost cost;
    SB_TRY(key_read_new(&key, target->arguments, OPT_NEW_KEY_FILE, target->backing, error));
    SB_TRY(key_tune_cost(&cost, target->arguments, error));
    const struct sb_passphrase passphrase = secret_passphrase(&key);
    SB_TRY(sb_keyring_set_slot(target->keyring, slot, &passphrase, &cost, error));
    return target_write_header(target, error);
}

static enum sb_status check_room(const struct target *target, const struct sb_header *header,
                                 int slot, struct sb_error *error)
{
    if (slot != SB_ANY_SLOT && header->slots[slot].used)
        return sb_fail(error, SB_BUSY, "key slot %d of %s is in use; choose another, or remove it",
                       slot, target->backing);
    if (used_slots(header) == SB_KEY_SLOTS)
        return sb_fail(error, SB_USAGE,
                       "all %d key slots of %s are in use; free one with sb-ctl key remove",
                       SB_KEY_SLOTS, target->backing);
    return SB_OK;
}

enum sb_status run_key_add(struct target *target, struct sb_error *error)
{
    struct sb_header header;
    int slot = key_slot_option(target->arguments);
    SB_TRY(peek(target, SB_STORE_WRITE, &header, error));
    SB_TRY(check_room(target, &header, slot, error));
    SB_TRY(target_unlock(target, SB_ANY_SLOT, error));
    SB_TRY(check_room(target, &target->keyring->header, slot, error));
    SB_TRY(store_new_key(target, &slot, error));
    say("Added key slot %d.", slot);
    return SB_OK;
}

/* Unlocks, and keeps the key. */
static enum sb_status unlock_keeping(struct target *target, int slot, struct secret *key,
                                     struct sb_error *error)
{
    target->kept_key = key;
    enum sb_status status = target_unlock(target, slot, error);
    target->kept_key = NULL;
    return status;
}

/* Another slot, from `first` on, that the key which unlocked opens too; or SB_ANY_SLOT. */
static int other_slot_of(const struct target *target, const struct secret *key, int first)
{
    const struct sb_keyring *unlocked = target->keyring;
    const struct sb_passphrase passphrase = secret_passphrase(key);
    for (int slot = first; slot < SB_KEY_SLOTS; slot++) {
        AUTO_KEYRING *keyring = NULL;
        struct sb_error ignored;
        if (slot != unlocked->opened_slot && unlocked->header.slots[slot].used &&
            sb_keyring_unlock(&keyring, &unlocked->block, 1, &passphrase, slot, target->backing,
                              &ignored) == SB_OK)
            return slot;
    }
    return SB_ANY_SLOT;
}

static void warn_of_other_slot(int slot)
{
    if (slot != SB_ANY_SLOT)
        sb_log(SB_LOG_WARNING, "the old key still opens the volume: it is also in slot %d", slot);
}

enum sb_status run_key_change(struct target *target, struct sb_error *error)
{
    AUTO_SECRET old = {0};
    int wanted = key_slot_option(target->arguments);
    SB_TRY(target_reach(target, SB_STORE_WRITE, error));
    SB_TRY(unlock_keeping(target, wanted, &old, error));
    int slot = target->keyring->opened_slot;
    SB_TRY(store_new_key(target, &slot, error));
    say("Changed key slot %d.", slot);
    warn_of_other_slot(other_slot_of(target, &old, wanted == SB_ANY_SLOT ? slot : 0));
    return SB_OK;
}

static enum sb_status check_removable(const struct target *target, const struct sb_header *header,
                                      int slot, struct sb_error *error)
{
    if (slot != SB_ANY_SLOT && !header->slots[slot].used)
        return sb_fail(error, SB_USAGE, "key slot %d of %s is empty; see sb-ctl key list", slot,
                       target->backing);
    const struct sb_other_slot *other = slot == SB_ANY_SLOT ? NULL : &header->slots[slot].other;
    if (other && other->kind && other->first != slot)
        return sb_fail(error, SB_USAGE, "key slot %d of %s is part of slot %d; see sb-ctl key list",
                       slot, target->backing, other->first);
    if (other && other->kind)
        return SB_OK;

    unsigned keys = 0;
    for (int i = 0; i < SB_KEY_SLOTS; i++)
        keys += sb_takes_passphrase(&header->slots[i]);
    if (keys == 1 && !given(target->arguments, OPT_FORCE))
        return sb_fail(error, SB_USAGE,
                       "that is the last key of %s, and without it the data is gone; add another "
                       "first, or use --force",
                       target->backing);
    return SB_OK;
}

/* The other slots may hold keys that nobody has. Only a person who is typing can be asked. */
static enum sb_status confirm_no_known_key(const struct target *target, int slot,
                                           struct sb_error *error)
{
    const struct arguments *arguments = target->arguments;
    if (given(arguments, OPT_FORCE) || given(arguments, OPT_KEY_FILE) || !prompt_is_interactive())
        return SB_OK;
    return prompt_confirm(error,
                          "this removes slot %d, the only one that this passphrase opens: %s will "
                          "then need another key, which sb-ctl key list --test-passphrase can try",
                          slot, target->backing);
}

enum sb_status run_key_remove(struct target *target, struct sb_error *error)
{
    struct sb_header header;
    int slot = key_slot_option(target->arguments);
    SB_TRY(peek(target, SB_STORE_WRITE, &header, error));
    SB_TRY(check_removable(target, &header, slot, error));
    AUTO_SECRET key = {0};
    SB_TRY(unlock_keeping(target, SB_ANY_SLOT, &key, error));
    int opened = target->keyring->opened_slot;
    if (slot == SB_ANY_SLOT)
        slot = opened;
    SB_TRY(check_removable(target, &target->keyring->header, slot, error));
    int other = slot == opened ? other_slot_of(target, &key, slot) : SB_ANY_SLOT;
    if (slot == opened && other == SB_ANY_SLOT)
        SB_TRY(confirm_no_known_key(target, slot, error));

    sb_keyring_clear_slot(target->keyring, slot);
    SB_TRY(target_write_header(target, error));
    say("Removed key slot %d.", slot);
    warn_of_other_slot(other);
    return SB_OK;
}

static void print_list(const json_t *list)
{
    report_print_key_slots(list);
    if (json_object_get(list, "opened_slot"))
        say("The key opens slot %" PRIu64 ".", count_at(list, "opened_slot"));
}

enum sb_status run_key_list(struct target *target, struct sb_error *error)
{
    struct sb_header header;
    SB_TRY(peek(target, SB_STORE_PEEK, &header, error));
    if (given(target->arguments, OPT_KEY_FILE) || given(target->arguments, OPT_KEY_SLOT) ||
        given(target->arguments, OPT_TEST_PASSPHRASE))
        SB_TRY(target_unlock(target, key_slot_option(target->arguments), error));

    const struct sb_keyring *keyring = target->keyring;
    AUTO_JSON *list =
        json_pack("{so so*}", "key_slots", report_key_slots(keyring ? &keyring->header : &header),
                  "opened_slot", keyring ? json_integer(keyring->opened_slot) : NULL);
    return report_print(list, print_list, target->arguments, error);
}
