/* counter list and counter free: the counters of all volumes, with none of them at hand. */
#include <stdio.h>
#include <string.h>

#include "cmd/common/prompt.h"
#include "cmd/ctl/report.h"
#include "cmd/ctl/verbs.h"

#define AUTO_LIST SB_AUTO(sb_counter_list_clear) struct sb_counter_list

static enum sb_status find_counters(struct sb_counter_list *list, struct secret *device_key,
                                    const struct arguments *arguments, struct sb_error *error)
{
    struct sb_binding binding;
    SB_TRY(key_read_binding(&binding, device_key, arguments, error));
    if (sb_counter_takes_key(binding.spec) && !binding.device_key)
        return sb_fail(error, SB_USAGE, "an RPMB answers only to its key: give --counter-key");
    return sb_counter_list(list, binding.spec, binding.device_key, error);
}

static const char *where(const struct arguments *arguments)
{
    return given(arguments, OPT_COUNTER)
               ? arguments->text[OPT_COUNTER]
               : "the state directory; to look in a TPM or an RPMB, give --counter";
}

static json_t *describe_entry(const struct sb_counter_entry *entry)
{
    json_t *indices = json_array();
    for (unsigned i = 0; i < entry->index_count; i++)
        json_array_append_new(indices, json_sprintf("0x%08x", entry->indices[i]));
    return json_pack("{so so so sb}", "uuid", describe_uuid(entry->uuid), "counter",
                     describe_text(entry->address), "indices", indices, "empty", entry->empty);
}

static void print_counters(const json_t *report)
{
    const json_t *counters = json_object_get(report, "counters");
    for (size_t i = 0; i < json_array_size(counters); i++) {
        const json_t *entry = json_array_get(counters, i);
        const json_t *indices = json_object_get(entry, "indices");
        char text[128] = "";
        for (size_t j = 0; j < json_array_size(indices); j++)
            snprintf(text + strlen(text), sizeof(text) - strlen(text), " %s",
                     json_string_value(json_array_get(indices, j)));
        say("%s  %s%s%s", text_at(entry, "uuid"), text_at(entry, "counter"), text,
            flag_at(entry, "empty") ? " (empty)" : "");
    }
}

enum sb_status run_counter_list(struct target *target, struct sb_error *error)
{
    AUTO_LIST list = {0};
    AUTO_SECRET device_key = {0};
    SB_TRY(find_counters(&list, &device_key, target->arguments, error));
    if (list.count == 0 && !given(target->arguments, OPT_JSON))
        say("There are no counters in %s.", where(target->arguments));

    json_t *counters = json_array();
    for (size_t i = 0; i < list.count; i++)
        if (json_array_append_new(counters, describe_entry(&list.entries[i])) != 0) {
            json_decref(counters);
            return sb_fail(error, SB_NO_MEMORY, "out of memory");
        }
    AUTO_JSON *report = json_pack("{so}", "counters", counters);
    return report_print(report, print_counters, target->arguments, error);
}

enum sb_status run_counter_free(struct target *target, struct sb_error *error)
{
    const struct arguments *arguments = target->arguments;
    const char *typed = arguments->operands[0];
    uint8_t wanted[SB_UUID_BYTES];
    char uuid[SB_UUID_TEXT];
    if (!sb_counter_parse_uuid(wanted, typed, strlen(typed)))
        return sb_fail(error, SB_USAGE, "'%s' is not a volume's UUID; see sb-ctl counter list",
                       typed);
    sb_uuid_text(uuid, wanted);

    AUTO_LIST list = {0};
    AUTO_SECRET device_key = {0};
    SB_TRY(find_counters(&list, &device_key, arguments, error));
    const struct sb_counter_entry *found = NULL;
    for (size_t i = 0; i < list.count; i++) {
        const struct sb_counter_entry *entry = &list.entries[i];
        if (memcmp(entry->uuid, wanted, SB_UUID_BYTES) != 0)
            continue;
        if (found)
            return sb_fail(error, SB_USAGE,
                           "both %s and %s belong to copies of volume %s; name one with --counter",
                           found->address, entry->address, uuid);
        found = entry;
    }
    if (!found)
        return sb_fail(error, SB_UNREACHABLE, "volume %s has no counter in %s", uuid,
                       where(arguments));

    if (!given(arguments, OPT_FORCE))
        SB_TRY(prompt_confirm(error,
                              "this frees the counter %s of volume %s: if that disk is only "
                              "unplugged, it will be refused, and nothing will tell it from an old "
                              "copy",
                              found->address, uuid));
    SB_TRY(sb_counter_free(found, device_key.bytes, error));
    say("Freed the counter %s of volume %s.", found->address, uuid);
    return SB_OK;
}
