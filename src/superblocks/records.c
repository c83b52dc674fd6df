#include "superblocks/records.h"

#include <errno.h>

#include "superblocks/lapses.h"
#include "superblocks/log.h"
#include "superblocks/medium.h"
#include "superblocks/tail.h"

__attribute__((noinline)) static int read_once(struct sb_record *record, struct sb_store *store,
                                               uint64_t offset, const uint8_t *master)
{
    uint8_t bytes[SB_RECORD_MAX_BYTES];
    int rc = sb_store_read(store, bytes, SB_BLOCK_BYTES, offset);
    size_t length = rc == 0 ? sb_record_length(bytes) : 0;
    if (length > SB_BLOCK_BYTES)
        rc = sb_store_read(store, bytes + SB_BLOCK_BYTES, length - SB_BLOCK_BYTES,
                           offset + SB_BLOCK_BYTES);
    if (rc)
        return rc == -ENOTCONN ? rc : -EIO;
    return sb_record_decode(record, bytes, length, master);
}

int sb_record_read(struct sb_record *record, struct sb_store *store, uint64_t end, unsigned place,
                   unsigned copy, const uint8_t *master)
{
    unsigned readings = 0;
    int rc;
    do
        rc = read_once(record, store, sb_record_offset(end, place, copy), master);
    while (rc == -EBADMSG && sb_read_again(store, &readings));
    sb_wipe_stack((size_t)2 * SB_RECORD_MAX_BYTES);
    return rc;
}

static void add_candidate(struct sb_survey *survey, const struct sb_record *record, unsigned place)
{
    for (unsigned i = 0; i < survey->count; i++) {
        if (memcmp(survey->found[i].record.hash, record->hash, SB_HASH_BYTES) != 0)
            continue;
        if (record->aliased) /* A panic that has begun is to be finished. */
            survey->found[i].record = *record;
        return;
    }
    unsigned at = survey->count++;
    for (; at > 0 && survey->found[at - 1].record.version < record->version; at--)
        survey->found[at] = survey->found[at - 1];
    survey->found[at].record = *record;
    survey->found[at].place = place;
}

enum sb_status sb_survey_records(struct sb_survey *survey, struct sb_store *store,
                                 const uint8_t *master, struct sb_error *error)
{
    uint64_t end = sb_find_end(store);
    survey->count = 0;
    survey->incomplete = false;
    for (unsigned place = 0; place < SB_RECORD_PLACES; place++) {
        /* A finished commit is in both copies of its place, so one whole copy speaks for both,
         * unless it has lapsed. */
        bool whole = false;
        bool unread = false;
        for (unsigned copy = 0; copy < SB_RECORD_COPIES; copy++) {
            SB_AUTO(sb_record_wipe) struct sb_record record;
            int rc = sb_record_read(&record, store, end, place, copy, master);
            if (rc == -ENOTSUP && master)
                return sb_fail(error, SB_IO,
                               "the commit record of %s is too new; upgrade StrongBox",
                               store->name);
            if (rc == 0)
                add_candidate(survey, &record, place);
            whole |= rc == 0 &&
                     !(record.end &&
                       sb_may_have_lapsed(store, sb_record_offset(end, place, copy), &record));
            unread |= rc != 0 && rc != -EBADMSG && rc != -ENOTSUP;
        }
        survey->incomplete |= unread && !whole;
    }

    for (struct sb_candidate *at = survey->found; at < survey->found + survey->count; at++)
        if (at->record.end)
            survey->incomplete |=
                sb_log_follow(&at->record, store, end ? end : at->record.end, master) != 0;
    if (survey->count > 0)
        return SB_OK;
    if (survey->incomplete)
        return sb_fail(error, SB_IO, "cannot read the commit records of %s%s", store->name,
                       store->size < SB_FRONT_BYTES ? ": it is cut short" : "");
    return sb_fail(error, SB_INTEGRITY,
                   "%s has no authentic commit record: it was damaged or tampered with; keep "
                   "this store as it is, and use a backup",
                   store->name);
}

bool sb_blame_rekey(struct sb_store *store, const struct sb_header *header, struct sb_error *error)
{
    SB_AUTO(sb_survey_wipe) struct sb_survey survey;
    const struct sb_record *newest = &survey.found[0].record;
    if (error->status != SB_INTEGRITY ||
        sb_survey_records(&survey, store, NULL, &(struct sb_error){0}) != SB_OK ||
        memcmp(newest->uuid, header->uuid, SB_UUID_BYTES) != 0 ||
        newest->rekey.generation <= header->generation)
        return false;
    sb_fail(error, SB_DENIED,
            "that header is from before %s was rekeyed, and its master key opens nothing now; "
            "only a later header backup can be restored",
            store->name);
    return true;
}

enum sb_status sb_dump_records(struct sb_store *store,
                               struct sb_record_dump dumps[SB_RECORD_PLACES][SB_RECORD_COPIES],
                               struct sb_error *error)
{
    SB_TRY(sb_crypto_init(error));
    uint64_t end = sb_find_end(store);
    for (unsigned place = 0; place < SB_RECORD_PLACES; place++) {
        for (unsigned copy = 0; copy < SB_RECORD_COPIES; copy++) {
            SB_AUTO(sb_record_wipe) struct sb_record record;
            struct sb_record_dump *dump = &dumps[place][copy];
            *dump = (struct sb_record_dump){.offset = sb_record_offset(end, place, copy)};
            dump->intact = sb_record_read(&record, store, end, place, copy, NULL) == 0;
            if (dump->intact) {
                memcpy(dump->hash, record.hash, SB_HASH_BYTES);
                sb_record_summarise(&dump->summary, &record);
            }
        }
    }
    return SB_OK;
}
