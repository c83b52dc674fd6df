/* The records inside the tree's pages: a flake's in a leaf, and a page's in the page above. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "base/bytes.h"
#include "crypto/cipher.h"
#include "volume/layout.h"

enum {
    SB_KEYCOUNT_BYTES = 12,

    /* Both kinds of record start alike. */
    SB_AT_KEYCOUNT = 16,
    SB_AT_FLAGS = 28,
    SB_JOURNAL = 1 << 2, /* the last transaction wrote or moved it */
    SB_GENERATION = 3 << 3,

    SB_AT_CIPHER = 29,
    SB_AT_PLACE = 30,
    SB_AT_EXTRA = 32,
    SB_STATE = 3,

    SB_AT_HOME = 32,
    SB_WRITTEN = 1 << 0,
    SB_TWIN = 1 << 1,
    SB_PARKED_BELOW = 1 << 5,
    SB_LOST_BELOW = 1 << 6, /* repair gave the page up: every flake below it is lost */
    SB_EXISTS = SB_WRITTEN | SB_LOST_BELOW,
};

enum sb_state {
    SB_CLEAN,
    SB_HOME,
    SB_PARKED,
    SB_LOST,
};

struct sb_flake {
    uint8_t tag[SB_TAG_BYTES];
    uint8_t keycount[SB_KEYCOUNT_BYTES];
    uint8_t state;
    /* In memory the bit is set only in the open transaction, so no commit refers to the place. */
    bool journal;
    uint8_t cipher;
    uint16_t place; /* if parked: the spare's number times 256, plus an index */
};

/* A leaf's record holds its nugget's home: the first one, a slot's number plus 1, or unknown. */
#define SB_FIRST_HOME UINT32_C(0)
#define SB_UNKNOWN_HOME UINT32_MAX

struct sb_link {
    uint8_t tag[SB_TAG_BYTES];
    uint8_t keycount[SB_KEYCOUNT_BYTES];
    uint8_t flags;
    uint32_t home;
};

static inline bool sb_holds_data(const struct sb_flake *flake)
{
    return flake->state == SB_HOME || flake->state == SB_PARKED;
}

static inline enum sb_state sb_state_of(const uint8_t *record)
{
    return (enum sb_state)(record[SB_AT_FLAGS] & SB_STATE);
}

static inline void sb_flake_decode(struct sb_flake *flake, const uint8_t *record)
{
    memcpy(flake->tag, record, SB_TAG_BYTES);
    memcpy(flake->keycount, record + SB_AT_KEYCOUNT, SB_KEYCOUNT_BYTES);
    flake->state = (uint8_t)sb_state_of(record);
    flake->journal = record[SB_AT_FLAGS] & SB_JOURNAL;
    flake->cipher = record[SB_AT_CIPHER];
    flake->place = sb_get_le16(record + SB_AT_PLACE);
}

static inline void sb_flake_encode(uint8_t *record, const struct sb_flake *flake)
{
    memcpy(record, flake->tag, SB_TAG_BYTES);
    memcpy(record + SB_AT_KEYCOUNT, flake->keycount, SB_KEYCOUNT_BYTES);
    record[SB_AT_FLAGS] = (uint8_t)(flake->state | (flake->journal ? SB_JOURNAL : 0));
    record[SB_AT_CIPHER] = flake->cipher;
    sb_put_le16(record + SB_AT_PLACE, flake->state == SB_PARKED ? flake->place : 0);
}

/* Where a flake's record is in its leaf. */
static inline size_t sb_flake_at(const struct sb_layout *layout, uint64_t flake)
{
    return (size_t)(flake & (layout->leaf_flakes - 1)) * layout->record_bytes;
}

/* Where a page's record is in the page above. */
static inline size_t sb_link_at(uint64_t index)
{
    return (size_t)(index % SB_FANOUT) * SB_PAGE_RECORD;
}

static inline struct sb_link sb_link_decode(const uint8_t *record)
{
    struct sb_link link = {.flags = record[SB_AT_FLAGS], .home = sb_get_le32(record + SB_AT_HOME)};
    memcpy(link.tag, record, SB_TAG_BYTES);
    memcpy(link.keycount, record + SB_AT_KEYCOUNT, SB_KEYCOUNT_BYTES);
    return link;
}

static inline void sb_link_encode(uint8_t *record, const struct sb_link *link)
{
    memcpy(record, link->tag, SB_TAG_BYTES);
    memcpy(record + SB_AT_KEYCOUNT, link->keycount, SB_KEYCOUNT_BYTES);
    record[SB_AT_FLAGS] = link->flags;
    sb_put_le32(record + SB_AT_HOME, link->home);
}

static inline uint64_t sb_home_slot(const struct sb_layout *layout, uint64_t nugget, uint32_t home)
{
    return home == SB_FIRST_HOME ? layout->spares + nugget : home - 1;
}

static inline void sb_clear_journal(uint8_t *records, size_t length, size_t record_bytes)
{
    for (size_t at = SB_AT_FLAGS; at < length; at += record_bytes)
        records[at] &= (uint8_t)~SB_JOURNAL;
}
