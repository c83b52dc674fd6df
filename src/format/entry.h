/* What the tree's pages hold: a flake's entry in a leaf, and a page's link in the page above. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "base/bytes.h"
#include "crypto/cipher.h"
#include "format/layout.h"

enum {
    SB_KEYCOUNT_BYTES = 12,

    /* Entries and links start alike. */
    SB_AT_KEYCOUNT = 16,
    SB_AT_FLAGS = 28,
    SB_JOURNAL = 1 << 2,    /* the last transaction wrote or moved it */
    SB_GENERATION = 1 << 3, /* of its key, modulo 2 */
    SB_GENERATIONS = 2,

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

struct sb_entry {
    uint8_t tag[SB_TAG_BYTES];
    uint8_t keycount[SB_KEYCOUNT_BYTES];
    uint8_t state;
    /* In memory the bit is set only in the open transaction, so no commit refers to the place. */
    bool journal;
    uint8_t cipher;
    uint8_t generation;
    uint16_t place; /* if parked: the spare's number times 256, plus an index */
};

/* A leaf's link holds its nugget's home: the first one, a slot's number plus 1, or unknown. */
#define SB_FIRST_HOME UINT32_C(0)
#define SB_UNKNOWN_HOME UINT32_MAX

struct sb_link {
    uint8_t tag[SB_TAG_BYTES];
    uint8_t keycount[SB_KEYCOUNT_BYTES];
    uint8_t flags;
    uint32_t home;
};

static inline bool sb_holds_data(const struct sb_entry *entry)
{
    return entry->state == SB_HOME || entry->state == SB_PARKED;
}

static inline enum sb_state sb_state_of(const uint8_t *bytes)
{
    return (enum sb_state)(bytes[SB_AT_FLAGS] & SB_STATE);
}

static inline uint8_t sb_generation_of(uint8_t flags)
{
    return (flags & SB_GENERATION) != 0;
}

static inline void sb_entry_decode(struct sb_entry *entry, const uint8_t *bytes)
{
    memcpy(entry->tag, bytes, SB_TAG_BYTES);
    memcpy(entry->keycount, bytes + SB_AT_KEYCOUNT, SB_KEYCOUNT_BYTES);
    entry->state = (uint8_t)sb_state_of(bytes);
    entry->journal = bytes[SB_AT_FLAGS] & SB_JOURNAL;
    entry->generation = sb_generation_of(bytes[SB_AT_FLAGS]);
    entry->cipher = bytes[SB_AT_CIPHER];
    entry->place = sb_get_le16(bytes + SB_AT_PLACE);
}

static inline void sb_entry_encode(uint8_t *bytes, const struct sb_entry *entry)
{
    memcpy(bytes, entry->tag, SB_TAG_BYTES);
    memcpy(bytes + SB_AT_KEYCOUNT, entry->keycount, SB_KEYCOUNT_BYTES);
    bytes[SB_AT_FLAGS] = (uint8_t)(entry->state | (entry->journal ? SB_JOURNAL : 0) |
                                   entry->generation * SB_GENERATION);
    bytes[SB_AT_CIPHER] = entry->cipher;
    sb_put_le16(bytes + SB_AT_PLACE, entry->state == SB_PARKED ? entry->place : 0);
}

static inline unsigned sb_place_spare(unsigned place)
{
    return place / SB_NUGGET_FLAKES;
}

static inline unsigned sb_place_index(unsigned place)
{
    return place % SB_NUGGET_FLAKES;
}

/* Even authentic entries are bounded: the key may be that of a volume which a stranger made. */
static inline bool sb_entries_are_sound(const struct sb_layout *layout, const uint8_t *data,
                                        size_t length)
{
    unsigned ciphers = layout->entry_bytes == SB_WIDE_ENTRY ? SB_CIPHER_COUNT : SB_FREESTYLE_FAST;
    for (size_t at = 0; at < length; at += layout->entry_bytes)
        if (data[at + SB_AT_CIPHER] >= ciphers ||
            sb_place_spare(sb_get_le16(data + at + SB_AT_PLACE)) >= layout->spares)
            return false;
    return true;
}

/* Where a flake's entry is in its leaf. */
static inline size_t sb_entry_at(const struct sb_layout *layout, uint64_t flake)
{
    return (size_t)(flake & (layout->leaf_flakes - 1)) * layout->entry_bytes;
}

/* Where a page's link is in the page above. */
static inline size_t sb_link_at(uint64_t index)
{
    return (size_t)(index % SB_FANOUT) * SB_LINK_BYTES;
}

static inline struct sb_link sb_link_decode(const uint8_t *bytes)
{
    struct sb_link link = {.flags = bytes[SB_AT_FLAGS], .home = sb_get_le32(bytes + SB_AT_HOME)};
    memcpy(link.tag, bytes, SB_TAG_BYTES);
    memcpy(link.keycount, bytes + SB_AT_KEYCOUNT, SB_KEYCOUNT_BYTES);
    return link;
}

static inline void sb_link_encode(uint8_t *bytes, const struct sb_link *link)
{
    memcpy(bytes, link->tag, SB_TAG_BYTES);
    memcpy(bytes + SB_AT_KEYCOUNT, link->keycount, SB_KEYCOUNT_BYTES);
    bytes[SB_AT_FLAGS] = link->flags;
    sb_put_le32(bytes + SB_AT_HOME, link->home);
}

/* Where a copy of the page that a link names is on the store. */
static inline uint64_t sb_link_offset(const struct sb_layout *layout, unsigned level,
                                      uint64_t index, const struct sb_link *link, unsigned copy)
{
    return sb_page_offset(layout, level, index, (link->flags & SB_TWIN) != 0, copy);
}

static inline uint64_t sb_home_slot(const struct sb_layout *layout, uint64_t nugget, uint32_t home)
{
    return home == SB_FIRST_HOME ? sb_first_home(layout, nugget) : home - 1;
}

static inline void sb_clear_journal(uint8_t *bytes, size_t length, size_t stride)
{
    for (size_t at = SB_AT_FLAGS; at < length; at += stride)
        bytes[at] &= (uint8_t)~SB_JOURNAL;
}
