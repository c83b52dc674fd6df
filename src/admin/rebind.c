/* Looking at a volume's counter, and moving the volume to another. */
#include <stdio.h>

#include "admin/admin.h"
#include "base/clock.h"
#include "base/log.h"
#include "format/anchor.h"
#include "superblocks/medium.h"
#include "volume/commit/commit.h"
#include "volume/commit/copies.h"
#include "volume/commit/recover.h"
#include "volume/commit/replay.h"
#include "volume/core/keys.h"
#include "volume/open/assemble.h"

static enum sb_status show(struct sb_volume *volume, const struct sb_open_options *options,
                           struct sb_counter_report *report, bool *steady, struct sb_error *error)
{
    struct sb_survey survey;
    struct sb_verdict verdict;
    SB_TRY(sb_survey_records(&survey, volume->store, sb_master(volume), error));
    SB_TRY(sb_recover_consult(volume, &survey, options, SB_COUNTER_PEEK, &volume->counter, &verdict,
                              error));

    const struct sb_counter *counter = volume->counter;
    const struct sb_record *newest = &survey.found[0].record;
    *report = (struct sb_counter_report){
        .standing = verdict.standing,
        .volume_version = sb_tip_version(newest),
        .counter_version = sb_anchor_version(&verdict.value, newest->uuid),
        .default_bump = counter ? counter->default_bump : SB_BUMP_DEFAULT,
        .writes_left = counter ? counter->writes_left : -1,
    };
    const char *spec = options->counter ? options->counter : newest->counter;
    snprintf(report->address, sizeof(report->address), "%s", counter ? counter->address : spec);
    if (verdict.refusal.status != SB_OK)
        sb_recover_refuse(&survey, &verdict, volume->store->name, &report->verdict);

    SB_TRY(sb_survey_records(&survey, volume->store, sb_master(volume), error));
    *steady = report->verdict.status == SB_OK || sb_tip_version(newest) == report->volume_version;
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

enum {
    OLD_COUNTER_LOOKS = 3,
    OLD_HARDWARE_PATIENCE_MS = 3000,
    OLD_HARDWARE_PAUSE_MS = 250,
};

struct rebinding {
    struct sb_volume *volume;
    struct sb_open_options options;
    const struct sb_binding *binding;
    bool keep_old;
    struct sb_survey survey;
    struct sb_verdict old; /* what the old counter said */
    bool old_is_spent;
};

/* The old counter is closed again, since the new one may be the very same. */
static enum sb_status look_at_old(struct rebinding *job, struct sb_error *error)
{
    struct sb_counter *old;
    enum sb_status status = sb_recover_consult(job->volume, &job->survey, &job->options,
                                               SB_COUNTER_READ, &old, &job->old, error);
    job->old_is_spent = old && old->writes_left == 0;
    sb_counter_close(old);
    return status;
}

/* To go on without the old counter's word may bless an old copy, so one failure is not enough. */
static enum sb_status consult_old(struct rebinding *job, struct sb_error *error)
{
    const bool waits = sb_counter_is_hardware(job->survey.found[0].record.counter);
    const uint64_t deadline = sb_now_ms() + OLD_HARDWARE_PATIENCE_MS;
    for (unsigned look = 1;; look++) {
        SB_TRY(look_at_old(job, error));
        if (job->old.standing != SB_STANDING_UNREACHABLE ||
            (waits ? look > 1 && sb_now_ms() >= deadline : look == OLD_COUNTER_LOOKS))
            return SB_OK;
        if (waits)
            sb_sleep_ms(OLD_HARDWARE_PAUSE_MS);
    }
}

static enum sb_status recover(struct rebinding *job, struct sb_error *error)
{
    struct sb_volume *volume = job->volume;
    SB_TRY(sb_recover_begin(volume, &job->survey, error));
    SB_TRY(consult_old(job, error));
    if (sb_standing_is_rollback(job->old.standing) && !job->binding->force)
        return sb_recover_refuse(&job->survey, &job->old, volume->store->name, error);
    return sb_recover_choose(volume, &job->survey, &job->old, job->binding->force, error);
}

/* Leaves the new counter holding a value of this volume's: the base of the next record. */
static enum sb_status prepare_counter(struct rebinding *job, struct sb_error *error)
{
    struct sb_volume *volume = job->volume;
    const struct sb_record *last = &sb_commit_last(volume)->record;
    struct sb_counter_value found;
    SB_TRY(volume->counter->ops->read(volume->counter, &found, error));
    if (!sb_anchor_is_authentic(&found, sb_master(volume))) {
        sb_commit_set_anchor(volume, &found);
        return sb_commit_catch_up(volume, error);
    }

    enum sb_standing standing = sb_anchor_judge(&found, last, sb_master(volume));
    uint64_t version = sb_anchor_version(&found, last->uuid);
    if (sb_standing_is_rollback(standing) && version >= sb_tip_version(last) &&
        !job->binding->force)
        return sb_anchor_explain(standing, &found, last, volume->store->name,
                                 volume->counter->address, error);
    sb_commit_set_anchor(volume, &found);
    sb_commit_skip_past(volume, version);
    return standing == SB_STANDING_CURRENT ? sb_commit_catch_up(volume, error) : SB_OK;
}

static enum sb_status open_counter_of(struct rebinding *job, struct sb_record *record,
                                      enum sb_counter_mode mode, struct sb_counter **counter,
                                      struct sb_error *error)
{
    return sb_volume_open_counter(job->volume, counter, record,
                                  &(struct sb_binding){.spec = record->counter}, mode,
                                  &job->options, error);
}

/* Whether two records spell their counter alike. One counter may still have two addresses. */
static bool same_address(const struct sb_record *one, const struct sb_record *other)
{
    return strcmp(one->counter, other->counter) == 0;
}

/* True when a run that was cut short got this far. The new counter then names that record. */
static bool is_bound_already(const struct rebinding *job)
{
    const struct sb_record *last = &sb_commit_last(job->volume)->record;
    return sb_equal(sb_tip_hash(last), sb_tip_hash(&job->survey.found[0].record), SB_HASH_BYTES) &&
           same_address(last, &job->volume->record) &&
           (job->old.standing == SB_STANDING_CURRENT || job->old.standing == SB_STANDING_NONE);
}

/*
 * Whether the new counter is the old one, whose lock gives it away under any name. After a run that
 * was cut short, only the oldest record still names the old one.
 */
static bool is_same_counter(struct rebinding *job)
{
    struct sb_record *oldest = &job->survey.found[job->survey.count - 1].record;
    if (!sb_anchor_is_authentic(&job->old.value, sb_master(job->volume)))
        return false; /* It vouches for no copy. */
    if (same_address(oldest, &job->volume->record))
        return true;
    struct sb_counter *old;
    struct sb_error why;
    enum sb_status status = open_counter_of(job, oldest, SB_COUNTER_READ, &old, &why);
    sb_counter_close(old);
    return status == SB_BUSY && !is_bound_already(job);
}

static enum sb_status open_new(struct rebinding *job, struct sb_error *error)
{
    struct sb_volume *volume = job->volume;
    SB_TRY(sb_volume_open_counter(volume, &volume->counter, &volume->record, job->binding,
                                  SB_COUNTER_CREATE, &job->options, error));
    if (job->keep_old && is_same_counter(job))
        return sb_fail(error, SB_USAGE,
                       "%s already answers to %s; unless an earlier run with %s did that, "
                       "name another counter, such as a new file or RPMB slot",
                       volume->store->name, volume->counter->address, sb_term(KEEP_OLD));
    SB_TRY(sb_volume_equip(volume, &job->options, error));
    SB_TRY(sb_replay(volume, &job->old.value, job->binding->force, error));

    /* A rekey that was cut short leaves a header of each generation, and a bump kills one. */
    sb_follow_headers(volume);
    sb_lock(volume);
    enum sb_status healed = sb_heal_headers(volume, error);
    sb_unlock(volume);
    SB_TRY(healed);

    uint64_t old_version = sb_anchor_version(&job->old.value, volume->record.uuid);
    sb_commit_skip_past(volume, old_version);
    return volume->counter->absent ? SB_OK : prepare_counter(job, error);
}

static enum sb_status read_counter_of(struct rebinding *job, struct sb_record *record,
                                      struct sb_counter_value *value, struct sb_error *error)
{
    struct sb_counter *counter;
    SB_TRY(open_counter_of(job, record, SB_COUNTER_PEEK, &counter, error));
    enum sb_status status = counter->ops->read(counter, value, error);
    sb_counter_close(counter);
    return status;
}

/* Whether the record's counter is the one that answered at the start. */
static bool was_consulted(const struct rebinding *job, const struct sb_record *record)
{
    return same_address(record, &job->survey.found[0].record) &&
           job->old.standing != SB_STANDING_UNREACHABLE;
}

/* Does as the next open will: reads the record from the store, and asks the counter that it names.
 */
static enum sb_status check_new(struct rebinding *job, struct sb_error *error)
{
    struct sb_volume *volume = job->volume;
    struct sb_survey survey;
    SB_TRY(sb_sync_medium(volume->store, error));
    SB_TRY(sb_survey_records(&survey, volume->store, sb_master(volume), error));
    struct sb_record *newest = &survey.found[0].record;
    if (!sb_equal(newest->hash, sb_commit_last(volume)->record.hash, SB_HASH_BYTES))
        return sb_fail(error, SB_IO, "the new commit record of %s does not read back",
                       volume->store->name);
    if (volume->counter->absent)
        return SB_OK;

    /* A second connection to a chip may be refused while this one lasts. */
    struct sb_counter_value found;
    if (sb_counter_is_hardware(newest->counter))
        SB_TRY(volume->counter->ops->read(volume->counter, &found, error));
    else
        SB_TRY(read_counter_of(job, newest, &found, error));
    if (!sb_anchor_names(&found, newest, sb_master(volume)))
        return sb_fail(error, SB_UNREACHABLE, "the counter %s does not hold what was written to it",
                       newest->counter);
    return SB_OK;
}

static enum sb_status retire_counter_of(struct rebinding *job, struct sb_record *record,
                                        struct sb_error *error)
{
    const uint8_t *master = sb_master(job->volume);
    struct sb_counter_value found;
    SB_TRY(read_counter_of(job, record, &found, error));
    if (sb_anchor_names(&found, &sb_commit_last(job->volume)->record, master))
        return SB_OK; /* It is the new one, by another name. */
    enum sb_standing standing = sb_anchor_judge(&found, record, master);
    if (!sb_anchor_is_authentic(&found, master) || standing == SB_STANDING_RETIRED)
        return SB_OK;
    /* Unless it was asked just now, another copy may have gone on under the old counter. */
    bool consulted = was_consulted(job, record);
    if (!consulted && sb_standing_is_rollback(standing) && !job->binding->force)
        return sb_anchor_explain(standing, &found, record, job->volume->store->name,
                                 record->counter, error);

    struct sb_counter *counter;
    struct sb_counter_value retired;
    uint64_t version = SB_MAX(sb_anchor_version(&found, record->uuid), sb_tip_version(record));
    sb_anchor_retire(&retired, record->uuid, version, master);
    SB_TRY(open_counter_of(job, record, SB_COUNTER_WRITE, &counter, error));
    enum sb_status status = sb_counter_bump(counter, &found, &retired, error);
    sb_counter_close(counter);
    return status;
}

static enum sb_status retire_old(struct rebinding *job, struct sb_error *error)
{
    for (unsigned i = 0; i < job->survey.count; i++) {
        struct sb_record *record = &job->survey.found[i].record;
        if (!same_address(record, &job->volume->record) && !sb_record_has_no_counter(record))
            SB_TRY(retire_counter_of(job, record, error));
    }
    return SB_OK;
}

/* Until the command has succeeded, two counters may each vouch for a copy. */
static enum sb_status ask_for_repeat(enum sb_status status, struct sb_error *error)
{
    if (status != SB_OK)
        sb_fail(error, status, "%s; repeat this command until it succeeds", error->message);
    return status;
}

/*
 * The old counter is retired once the newest record names the new one. Until that is done, the
 * record before is left to name the old one, so that a second run can find it.
 */
static enum sb_status rebind(struct rebinding *job, struct sb_error *error)
{
    struct sb_volume *volume = job->volume;
    SB_TRY(recover(job, error));
    SB_TRY(open_new(job, error));

    SB_LOCKED(&volume->lock);
    if (!is_bound_already(job))
        SB_TRY(ask_for_repeat(sb_commit_and_bump(volume, error), error));
    SB_TRY(ask_for_repeat(check_new(job, error), error));
    enum sb_status status = job->keep_old ? SB_OK : retire_old(job, error);
    if (status == SB_OK)
        return ask_for_repeat(sb_overwrite_old_records(volume, error), error);
    if (status == SB_ROLLBACK)
        return status;

    sb_fail(error, status,
            "%s answers to its new counter, but the old one was not retired, and may accept a copy "
            "from before now: %s",
            volume->store->name, error->message);
    /* One that is out of reach, or can never be written again, is often the reason for the move. */
    const struct sb_record *before = &job->survey.found[0].record;
    if (was_consulted(job, before) && !same_address(before, &volume->record) && !job->old_is_spent)
        return ask_for_repeat(status, error);
    sb_log(SB_LOG_WARNING, "%s", error->message);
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
        .keep_old = keep_old,
    };
    SB_TRY(sb_volume_new(&job.volume, store, keyring, &job.options, error));
    enum sb_status status = rebind(&job, error);
    if (status == SB_OK)
        sb_commit_mark_closed(job.volume);
    if (status == SB_OK && after)
        sb_volume_describe(job.volume, after);
    sb_volume_free(job.volume);
    return status;
}
