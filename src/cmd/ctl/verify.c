/* verify and repair. */
#include <inttypes.h>

#include "cmd/ctl/report.h"
#include "cmd/ctl/verbs.h"
#include "cmd/progress.h"
#include "cmd/units.h"
#include "volume/admin.h"

static const char *const damage_names[] = {
    [SB_DAMAGE_CORRUPT] = "corrupt",
    [SB_DAMAGE_UNREADABLE] = "unreadable",
    [SB_DAMAGE_LOST] = "lost",
};

static json_t *describe_findings(const struct sb_findings *findings,
                                 const struct sb_summary *summary, bool repaired)
{
    json_t *ranges = json_array();
    for (size_t i = 0; i < findings->count; i++) {
        const struct sb_bad_range *range = &findings->ranges[i];
        const char *export =
            summary->strategy == SB_SELECTIVE ? summary->region[range->disk].cipher->name : "";
        json_array_append_new(ranges, json_pack("{ss so so ss}", "export", export, "offset",
                                                describe_count(range->offset), "length",
                                                describe_count(range->length), "damage",
                                                damage_names[range->damage]));
    }
    return json_pack("{sb so so so so}", "repaired", repaired, "checked_bytes",
                     describe_count(findings->checked_bytes), "bad_bytes",
                     describe_count(findings->bad_bytes), "damaged_copies",
                     describe_count(findings->damaged_copies), "bad_ranges", ranges);
}

static void print_findings(const json_t *findings)
{
    const json_t *ranges = json_object_get(findings, "bad_ranges");
    for (size_t i = 0; i < json_array_size(ranges); i++) {
        const json_t *range = json_array_get(ranges, i);
        const char *export = text_at(range, "export");
        say_field(text_at(range, "damage"), "offset %" PRIu64 ", length %" PRIu64 "%s%s",
                  count_at(range, "offset"), count_at(range, "length"), *export ? " of " : "",
                  export);
    }

    bool repaired = flag_at(findings, "repaired");
    uint64_t bad = count_at(findings, "bad_bytes");
    uint64_t copies = count_at(findings, "damaged_copies");
    say_field("checked", "%s", SIZE_TEXT(count_at(findings, "checked_bytes")));
    if (copies > 0)
        say_field(repaired ? "restored copies" : "damaged copies", "%" PRIu64, copies);
    if (bad > 0 && repaired)
        say_field("marked as lost", "%s, which fail with EIO until rewritten", SIZE_TEXT(bad));
    else if (bad > 0)
        say_field("bad", "%s", SIZE_TEXT(bad));
    if (bad == 0 && copies == 0)
        say("No damage found.");
}

static enum sb_status check(struct target *target, bool repair, struct sb_findings *findings,
                            struct sb_error *error)
{
    SB_TRY(target_need_closed(target, repair ? SB_STORE_WRITE : SB_STORE_READ, error));
    SB_TRY(target_open_volume(target, !repair, error));

    struct sb_volume_info info;
    sb_volume_describe(target->volume, &info);
    struct progress progress;
    const struct sb_progress hook = progress_start(&progress, repair ? "Repairing" : "Verifying");
    SB_TRY((repair ? sb_volume_repair : sb_volume_verify)(target->volume, &hook, findings, error));
    AUTO_JSON *report = describe_findings(findings, &info.summary, repair);
    free(findings->ranges);
    SB_TRY(target_close_volume(target, error));
    return report_print(report, print_findings, target->arguments, error);
}

enum sb_status run_verify(struct target *target, struct sb_error *error)
{
    struct sb_findings findings = {0};
    SB_TRY(check(target, false, &findings, error));
    if (findings.count > 0)
        return sb_fail(error, SB_INTEGRITY,
                       "%s has %s of bad data; run sb-ctl repair, then rewrite those ranges from a "
                       "backup",
                       target->backing, SIZE_TEXT(findings.bad_bytes));
    if (findings.damaged_copies > 0)
        return sb_fail(error, SB_INTEGRITY,
                       "%s has damaged second copies, but no data is lost; sb-ctl repair restores "
                       "them",
                       target->backing);
    return SB_OK;
}

enum sb_status run_repair(struct target *target, struct sb_error *error)
{
    return check(target, true, &(struct sb_findings){0}, error);
}
