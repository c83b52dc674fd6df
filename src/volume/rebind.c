/* Looking at a volume's counter, and moving the volume to another. */
#include <stdio.h>

#include "base/log.h"
#include "volume/anchor.h"
#include "volume/life.h"
#include "volume/recover.h"
#include "volume/state.h"
#include "volume/strategy.h"

static enum sb_status show(struct sb_volume *volume, const struct sb_open_options *options,
                           struct sb_counter_report *report, bool *steady, struct sb_error *error)
{
    struct sb_survey survey;
    struct sb_verdict verdict;
    SB_TRY(sb_recover_survey(&survey, volume->store, sb_master(volume), error));
    SB_TRY(sb_recover_consult(volume, &survey, options, SB_COUNTER_PEEK, &volume->counter, &verdict,
                              error));

    const struct sb_counter *counter = volume->counter;
    const struct sb_record *newest = &survey.found[0].record;
    *report = (struct sb_counter_report){
        .standing = verdict.standing,
        .volume_version = newest->version,
        .counter_version = sb_anchor_version(&verdict.value, newest->uuid),
        .default_bump = counter ? counter->default_bump : SB_BUMP_DEFAULT,
        .writes_left = counter ? counter->writes_left : -1,
    };
    const char *spec = options->counter ? options->counter : newest->counter;
    snprintf(report->address, sizeof(report->address), "%s", counter ? counter->address : spec);
    if (verdict.refusal.status != SB_OK)
        sb_recover_refuse(&survey, &verdict, volume->store->name, &report->verdict);

    SB_TRY(sb_recover_survey(&survey, volume->store, sb_master(volume), error));
    *steady = report->verdict.status == SB_OK || newest->version == report->volume_version;
    return SB_OK;
}

enum sb_status sb_volume_show_counter(struct sb_store *store, const struct sb_keyring *keyring,
                                      const struct sb_open_options *options,
                                      struct sb_counter_report *report, struct sb_error *error)
{
    /* A daemon may commit between the two reads, which must not look like a rollback. */
    enum {
        ATTEMPTS = 50
    };
    for (unsigned attempt = 0; attempt < ATTEMPTS; attempt++) {
        struct sb_volume *volume;
        bool steady = false;
        SB_TRY(sb_volume_new(&volume, store, keyring, options, error));
        enum sb_status status = show(volume, options, report, &steady, error);
        sb_volume_free(volume);
        if (status != SB_OK || steady)
            return status;
    }
    return sb_fail(error, SB_BUSY, "%s is changing too fast to compare; see sb-ctl status",
                   store->name);
}

struct rebinding {
    struct sb_volume *volume;
    struct sb_open_options options;
    const struct sb_binding *binding;
    struct sb_survey survey;
    struct sb_verdict old; /* what the old counter said */
};

/* The old counter is closed again, since the new one may be the very same. */
static enum sb_status recover(struct rebinding *job, struct sb_error *error)
{
    struct sb_volume *volume = job->volume;
    struct sb_counter *old;
    SB_TRY(sb_recover_sync_store(volume->store, error));
    SB_TRY(sb_recover_survey(&job->survey, volume->store, sb_master(volume), error));
    enum sb_status status = sb_recover_consult(volume, &job->survey, &job->options, SB_COUNTER_READ,
                                               &old, &job->old, error);
    sb_counter_close(old);
    SB_TRY(status);
    if (sb_standing_is_rollback(job->old.standing) && !job->binding->force)
        return sb_recover_refuse(&job->survey, &job->old, volume->store->name, error);
    return sb_recover_choose(volume, &job->survey, &job->old, job->binding->force, error);
}

/* Leaves the new counter holding a value of this volume's: the base of the next record. */
static enum sb_status prepare_counter(struct rebinding *job, struct sb_error *error)
{
    struct sb_volume *volume = job->volume;
    struct sb_commit *commit = &volume->commit;
    struct sb_counter_value found;
    SB_TRY(volume->counter->ops->read(volume->counter, &found, error));
    if (!sb_anchor_is_authentic(&found, sb_master(volume))) {
        sb_anchor_name(&commit->anchor, &commit->last, sb_master(volume));
        return sb_counter_bump(volume->counter, &found, &commit->anchor, error);
    }

    enum sb_standing standing = sb_anchor_judge(&found, &commit->last, sb_master(volume));
    uint64_t version = sb_anchor_version(&found, commit->last.uuid);
    if (sb_standing_is_rollback(standing) && version >= commit->last.version &&
        !job->binding->force)
        return sb_anchor_explain(standing, &found, &commit->last, volume->store->name,
                                 volume->counter->address, error);
    commit->anchor = found;
    commit->highest_version = SB_MAX(commit->highest_version, version);
    return SB_OK;
}

static enum sb_status bind_new(struct rebinding *job, struct sb_error *error)
{
    struct sb_volume *volume = job->volume;
    SB_TRY(sb_volume_open_counter(volume, &volume->counter, &volume->record, job->binding,
                                  SB_COUNTER_CREATE, &job->options, error));
    SB_TRY(sb_volume_equip(volume, &job->options, error));
    if (!volume->counter->absent)
        SB_TRY(prepare_counter(job, error));

    uint64_t old_version = sb_anchor_version(&job->old.value, volume->record.uuid);
    volume->commit.highest_version = SB_MAX(volume->commit.highest_version, old_version);
    SB_LOCKED(&volume->lock);
    enum sb_status status = sb_overwrite_old_records(volume, error);
    if (status != SB_OK) /* Until then, two counters each vouch for a copy. */
        sb_fail(error, status, "%s; repeat this command until it succeeds", error->message);
    return status;
}

static enum sb_status retire_old(struct rebinding *job, struct sb_error *error)
{
    struct sb_volume *volume = job->volume;
    struct sb_record *before = &job->survey.found[0].record;
    sb_counter_close(volume->counter);
    SB_TRY(sb_volume_open_counter(volume, &volume->counter, before,
                                  &(struct sb_binding){.spec = before->counter}, SB_COUNTER_WRITE,
                                  &job->options, error));

    struct sb_counter_value found;
    SB_TRY(volume->counter->ops->read(volume->counter, &found, error));
    if (sb_anchor_names(&found, &volume->commit.last, sb_master(volume)))
        return SB_OK; /* It is the new one, perhaps by another name. */

    struct sb_counter_value retired;
    uint64_t version = sb_anchor_version(&found, before->uuid);
    sb_anchor_retire(&retired, before->uuid, SB_MAX(version, before->version), sb_master(volume));
    return sb_counter_bump(volume->counter, &found, &retired, error);
}

static enum sb_status rebind(struct rebinding *job, bool keep_old, struct sb_volume_info *after,
                             struct sb_error *error)
{
    SB_TRY(recover(job, error));
    SB_TRY(bind_new(job, error));
    if (after)
        sb_volume_describe(job->volume, after);

    const char *name = job->volume->store->name;
    const char *old = job->survey.found[0].record.counter;
    if (keep_old || strcmp(old, job->volume->record.counter) == 0)
        return SB_OK;
    if (job->old.standing == SB_STANDING_UNREACHABLE)
        sb_log(SB_LOG_WARNING, "%s: its old counter %s cannot be reached, and was not retired",
               name, old);
    if (!sb_anchor_is_authentic(&job->old.value, sb_master(job->volume)) ||
        retire_old(job, error) == SB_OK)
        return SB_OK;

    /* A counter that can no longer be written is often the very reason for the move. */
    sb_log(SB_LOG_WARNING,
           "%s answers to its new counter, but the old one was not retired, and still accepts a "
           "copy from before now: %s",
           name, error->message);
    return SB_OK;
}

enum sb_status sb_volume_set_counter(struct sb_store *store, const struct sb_keyring *keyring,
                                     const struct sb_open_options *options,
                                     const struct sb_binding *binding, bool keep_old,
                                     struct sb_volume_info *after, struct sb_error *error)
{
    struct rebinding job = {
        .options = {.no_threads = true, .open_counter = options ? options->open_counter : NULL},
        .binding = binding,
    };
    SB_TRY(sb_volume_new(&job.volume, store, keyring, &job.options, error));
    enum sb_status status = rebind(&job, keep_old, after, error);
    sb_volume_free(job.volume);
    return status;
}
