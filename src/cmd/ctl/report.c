#include "cmd/ctl/report.h"

#include <inttypes.h>
#include <stdio.h>

#include "cmd/common/progress.h"
#include "cmd/common/units.h"

enum sb_status report_print(const json_t *report, report_printer *print,
                            const struct arguments *arguments, struct sb_error *error)
{
    if (!report)
        return sb_fail(error, SB_NO_MEMORY, "out of memory for the report");
    progress_clear();
    if (given(arguments, OPT_JSON)) {
        json_dumpf(report, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(6));
        putchar('\n');
    } else {
        print(report);
    }
    return SB_OK;
}

const char *text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

uint64_t count_at(const json_t *object, const char *key)
{
    return (uint64_t)json_integer_value(json_object_get(object, key));
}

bool flag_at(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_true(value);
}

json_t *report_key_slots(const struct sb_header *header)
{
    json_t *slots = json_array();
    for (int i = 0; i < SB_KEY_SLOTS; i++) {
        const struct sb_cost *cost = &header->slots[i].cost;
        const struct sb_other_slot *other = &header->slots[i].other;
        if (other->kind && other->first == i)
            json_array_append_new(slots, json_pack("{si ss sI}", "slot", i, "pbkdf", "other",
                                                   "kind", (json_int_t)other->kind));
        if (sb_takes_passphrase(&header->slots[i]))
            json_array_append_new(
                slots, json_pack("{si ss sI sI sI}", "slot", i, "pbkdf", "argon2id", "memory_kib",
                                 (json_int_t)cost->memory_kib, "iterations",
                                 (json_int_t)cost->iterations, "lanes", (json_int_t)cost->lanes));
    }
    return slots;
}

void report_print_key_slots(const json_t *report)
{
    const json_t *slots = json_object_get(report, "key_slots");
    if (json_array_size(slots) == 0)
        say_field("key slots", "none: only a header backup can open this volume");
    for (size_t i = 0; i < json_array_size(slots); i++) {
        const json_t *slot = json_array_get(slots, i);
        char label[32];
        snprintf(label, sizeof(label), "key slot %" PRIu64, count_at(slot, "slot"));
        if (count_at(slot, "kind") > 0)
            say_field(label, "of kind %" PRIu64 ", which this release cannot open",
                      count_at(slot, "kind"));
        else
            say_field(label, "%s, memory %s, iterations %" PRIu64 ", lanes %" PRIu64,
                      text_at(slot, "pbkdf"), SIZE_TEXT(count_at(slot, "memory_kib") * 1024),
                      count_at(slot, "iterations"), count_at(slot, "lanes"));
    }
}

static void print_data(const json_t *region)
{
    const json_t *data = json_object_get(region, "data");
    for (unsigned id = 0; id < SB_CIPHER_COUNT; id++) {
        const char *cipher = sb_cipher_by_id(id)->name;
        if (count_at(data, cipher) > 0)
            say_field("data", "%s under %s", SIZE_TEXT(count_at(data, cipher)), cipher);
    }
}

void report_print_layout(const json_t *summary)
{
    uint64_t size = count_at(summary, "size");
    say_field("size", "%s (%" PRIu64 " bytes)", SIZE_TEXT(size), size);
    say_field("cipher", "%s%s", text_at(summary, "cipher"),
              flag_at(summary, "converting") ? " (converting)" : "");
    say_field("strategy", "%s", text_at(summary, "strategy"));
    if (flag_at(summary, "rekeying"))
        say_field("rekey", "under way");

    const json_t *regions = json_object_get(summary, "regions");
    for (size_t i = 0; i < json_array_size(regions); i++) {
        const json_t *region = json_array_get(regions, i);
        if (json_array_size(regions) > 1)
            say_field("region", "%s, %s", text_at(region, "cipher"),
                      flag_at(region, "destroyed") ? "destroyed"
                                                   : SIZE_TEXT(count_at(region, "size")));
        print_data(region);
    }
}
