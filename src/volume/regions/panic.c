/*
 * Destroying the keys of every mirror but the last. Two commits do that, since they overwrite both
 * places of the commit record. Where none can finish, the records are rewritten as they lie.
 */
#include <errno.h>

#include "base/clock.h"
#include "format/anchor.h"
#include "superblocks/medium.h"
#include "superblocks/tail.h"
#include "volume/commit/commit.h"
#include "volume/commit/recover.h"
#include "volume/core/keys.h"
#include "volume/regions/strategy.h"

enum {
    LONGEST_PAUSE_MS = 128 /* between tries at committing, before the volume is given up */
};

static bool holds_keys(const struct sb_record *record)
{
    return !record->region[record->regions - 2].destroyed;
}

/* Whether a copy is known to be a record without the keys. Torn bytes may still hold them. */
static bool is_clean(struct sb_volume *volume, unsigned place, unsigned copy)
{
    SB_AUTO(sb_record_wipe) struct sb_record record;
    return sb_record_read(&record, volume->store, volume->layout.end, place, copy,
                          sb_master(volume)) == 0 &&
           !holds_keys(&record);
}

/*
 * One copy at a time, so that a cut leaves the other. After a failed barrier every later one fails
 * too, so it is reading back from the medium that says whether a copy is gone.
 */
static int rewrite_place(struct sb_volume *volume, struct sb_record *record, unsigned place,
                         bool even_clean)
{
    struct sb_store *store = volume->store;
    uint8_t bytes[SB_RECORD_MAX_BYTES] = {0};
    sb_record_encode(bytes, record, sb_master(volume));
    /* Copy 1 goes first if it is not there, as in a tail that is being laid down. */
    SB_AUTO(sb_record_wipe) struct sb_record second;
    bool missing = sb_record_read(&second, store, volume->layout.end, place, 1, NULL) == -EBADMSG;
    for (unsigned turn = 0; turn < SB_RECORD_COPIES; turn++) {
        unsigned copy = turn ^ missing;
        if (!even_clean && is_clean(volume, place, copy))
            continue;
        int rc = sb_store_write(store, bytes, sizeof(bytes),
                                sb_record_offset(volume->layout.end, place, copy));
        store->ops->barrier(store);
        store->ops->drop_cache(store);
        if (rc || !is_clean(volume, place, copy))
            return rc ? rc : -EIO;
    }
    return 0;
}

/* `settled` has no journal bits. */
static bool has_tree_of(const struct sb_record *record, const struct sb_record *settled)
{
    uint8_t roots[sizeof(record->roots)];
    memcpy(roots, record->roots, sizeof(roots));
    sb_clear_journal(roots, sizeof(roots), SB_LINK_BYTES);
    return memcmp(roots, settled->roots, sizeof(roots)) == 0;
}

/*
 * The counter may name the current record, or hold its base, and cannot be asked which. So its
 * state goes to the other place under that base, and then to its own under a base that names it.
 * The first has the higher version, or a counter at its base would seem to have been put back.
 * Each step can be repeated, so a second run finishes what a cut left.
 */
static int rewrite_records(struct sb_volume *volume, const struct sb_survey *survey,
                           const struct sb_candidate *current)
{
    SB_AUTO(sb_record_wipe) struct sb_record record = current->record;
    sb_record_drop_mirror_keys(&record);
    sb_clear_journal(record.roots, sizeof(record.roots), SB_LINK_BYTES);

    unsigned clean_place = current->place;
    int rc;
    if (holds_keys(&current->record)) {
        record.version = survey->found[0].record.version + 1;
        clean_place = !current->place;
        rc = rewrite_place(volume, &record, clean_place, true);
    } else {
        SB_AUTO(sb_record_wipe) struct sb_record same = current->record;
        rc = rewrite_place(volume, &same, clean_place, false);
    }

    for (unsigned i = survey->count; i-- > 0;) {
        const struct sb_record *old = &survey->found[i].record;
        if (survey->found[i].place == clean_place)
            continue;
        if (!holds_keys(old)) {
            /* The counter may accept only this one, so a bad copy gets the same again. */
            if (!holds_keys(&current->record))
                record = *old;
            continue;
        }
        /* A counter that names some other state must not come to vouch for this one. */
        if (!has_tree_of(old, &record))
            continue;
        record.version = old->version;
        if (!sb_record_has_no_counter(old))
            sb_anchor_name(&record.base, old, sb_master(volume));
    }
    return rc ? rc : rewrite_place(volume, &record, !clean_place, false);
}

/*
 * Format 2 has it simpler: each record stays what it is to the counter and the log, by an alias,
 * and only loses the keys. A place that holds no record gets the other's.
 */
static int alias_records(struct sb_volume *volume, const struct sb_survey *survey)
{
    int rc = 0;
    for (unsigned place = 0; place < SB_RECORD_PLACES && rc == 0; place++) {
        const struct sb_candidate *newest = survey->found;
        while (newest < survey->found + survey->count && newest->place != place)
            newest++;
        bool empty = newest == survey->found + survey->count;
        SB_AUTO(sb_record_wipe) struct sb_record record = (empty ? survey->found : newest)->record;
        sb_record_drop_mirror_keys(&record);
        record.end = volume->layout.end;
        record.aliased = true;
        rc = rewrite_place(volume, &record, place, false);
    }
    return rc ? rc : sb_wipe_interim_records(volume->store);
}

/* `durable` is the hash of a commit that is known to have finished, or NULL. */
static enum sb_status overwrite_keys(struct sb_volume *volume, const struct sb_survey *survey,
                                     const uint8_t *durable, struct sb_error *error)
{
    const char *name = volume->store->name;
    if (survey->incomplete)
        return sb_fail(error, SB_IO, "cannot read the commit records of %s", name);

    const struct sb_candidate *current = NULL;
    for (unsigned i = 0; i < survey->count && !current && !volume->layout.end; i++) {
        /* The mirrors that are to go need no checking, and their keys are gone from memory. */
        SB_AUTO(sb_record_wipe) struct sb_record record = survey->found[i].record;
        sb_record_drop_mirror_keys(&record);
        if ((durable && sb_equal(durable, record.hash, SB_HASH_BYTES)) ||
            sb_recover_may_have_finished(volume, &record))
            current = &survey->found[i];
    }
    int rc = volume->layout.end
                 ? alias_records(volume, survey)
                 : rewrite_records(volume, survey, current ? current : survey->found);
    return rc ? sb_fail_errno(error, rc, "cannot overwrite the commit records of %s", name) : SB_OK;
}

/* With the token, and without the lock. It goes by the store, which a failure may have left behind.
 */
static enum sb_status overwrite_after_failure(struct sb_volume *volume, const uint8_t *durable,
                                              struct sb_error *error)
{
    struct sb_store *store = volume->store;
    SB_AUTO(sb_survey_wipe) struct sb_survey survey;
    store->ops->barrier(store);
    store->ops->drop_cache(store);
    SB_TRY(sb_survey_records(&survey, store, sb_master(volume), error));
    return overwrite_keys(volume, &survey, durable, error);
}

static void forget_mirrors(struct sb_volume *volume)
{
    struct sb_claim claims[SB_MAX_REGIONS];
    unsigned mirrors = volume->record.regions - 1;
    for (unsigned i = 0; i < mirrors; i++)
        sb_claim_region(volume, &claims[i], i);
    sb_record_drop_mirror_keys(&volume->record);
    sb_wipe(volume->secrets->region_keys, mirrors * sizeof(*volume->secrets->region_keys));
    for (unsigned i = 0; i < mirrors; i++)
        sb_claim_drop(&volume->claims, &claims[i]);
    sb_workspaces_forget(volume);
}

static enum sb_status need_mirrors(const struct sb_record *record, const char *name,
                                   struct sb_error *error)
{
    if (record->strategy == SB_MIRRORED && record->regions > 1)
        return SB_OK;
    return sb_fail(
        error, SB_USAGE,
        "%s is not mirrored, so a panic would destroy its only copy; sb-ctl erase does that", name);
}

static enum sb_status warn_of_keys(enum sb_status status, struct sb_error *error)
{
    if (status != SB_OK)
        sb_fail(error, status,
                "the keys may still be on the store: %s; repeat the panic, or use sb-ctl erase",
                error->message);
    return status;
}

enum sb_status sb_volume_panic(struct sb_volume *volume, struct sb_error *error)
{
    SB_LOCKED(&volume->lock);
    SB_TRY(need_mirrors(&volume->record, volume->store->name, error));
    if (volume->read_only)
        return warn_of_keys(sb_need_writable(volume, error), error);
    forget_mirrors(volume);
    for (unsigned pause = 1;; pause *= 2) {
        if (sb_overwrite_old_records(volume, error) == SB_OK)
            return SB_OK;
        if (!sb_is_writable(volume) || pause > LONGEST_PAUSE_MS)
            break;
        sb_unlock(volume);
        sb_sleep_ms(pause);
        sb_lock(volume);
    }

    /* No later commit could follow on from the records that this leaves. */
    sb_token_take(volume, SB_COMMITTER);
    const uint8_t *durable = sb_commit_drop_mirror_keys(volume);
    sb_unlock(volume);
    sb_give_up(volume, error);
    enum sb_status status = overwrite_after_failure(volume, durable, error);
    sb_lock(volume);
    sb_token_return(volume, SB_COMMITTER);
    return warn_of_keys(status, error);
}

enum sb_status sb_panic_unopened(struct sb_volume *volume, struct sb_error *error)
{
    SB_AUTO(sb_survey_wipe) struct sb_survey survey;
    SB_TRY(warn_of_keys(sb_sync_medium(volume->store, error), error));
    SB_TRY(
        warn_of_keys(sb_survey_records(&survey, volume->store, sb_master(volume), error), error));
    SB_TRY(need_mirrors(&survey.found[0].record, volume->store->name, error));
    SB_TRY(warn_of_keys(sb_volume_assume(volume, &survey.found[0].record, error), error));
    bool closed = sb_recover_was_closed(volume, &survey.found[0].record);
    SB_TRY(warn_of_keys(overwrite_keys(volume, &survey, NULL, error), error));
    if (closed && sb_survey_records(&survey, volume->store, sb_master(volume), error) == SB_OK)
        sb_commit_mark(volume, survey.found[0].record.hash, false);
    return SB_OK;
}
