/* The four copies of the commit record on a store. */
#pragma once

#include "format/header.h"
#include "format/summary.h"
#include "store/store.h"

/* Reads and decodes one copy. Any other errno than those of sb_record_decode() is the store's. */
int sb_record_read(struct sb_record *record, struct sb_store *store, uint64_t end, unsigned place,
                   unsigned copy, const uint8_t *master);

struct sb_candidate {
    struct sb_record record;
    unsigned place;
};

/* The commit records on a store, each with the deltas that follow it. */
struct sb_survey {
    unsigned count;
    struct sb_candidate found[SB_RECORD_PLACES * SB_RECORD_COPIES]; /* newest first, each once */
    bool incomplete; /* a place could not be read, and may hold a newer one */
};

/* Fails unless it finds a record: an authentic one, or with `master` NULL an intact one. */
enum sb_status sb_survey_records(struct sb_survey *survey, struct sb_store *store,
                                 const uint8_t *master, struct sb_error *error);

/* After a survey under that header's key has failed: if a rekey is why, makes `error` say so. */
bool sb_blame_rekey(struct sb_store *store, const struct sb_header *header, struct sb_error *error);

static inline void sb_survey_wipe(struct sb_survey *survey)
{
    sb_wipe(survey, sizeof(*survey));
}

struct sb_record_dump {
    uint64_t offset;
    bool intact; /* its checksum holds; without a key, nothing is authenticated */
    uint8_t hash[SB_HASH_BYTES];
    struct sb_summary summary;
};

/* Reads every copy of the commit record, with no key. */
enum sb_status sb_dump_records(struct sb_store *store,
                               struct sb_record_dump dumps[SB_RECORD_PLACES][SB_RECORD_COPIES],
                               struct sb_error *error);
