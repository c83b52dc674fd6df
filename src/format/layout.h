/*
 * Where everything is on the store. No position depends on the volume's size or the tree's depth,
 * so a volume grows by appending, and moving its tail. docs/format.md draws the picture.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/util.h"

enum {
    SB_BLOCK_BYTES = 4096,
    SB_NUGGET_FLAKES = 256,
    SB_GROUP_NUGGETS = 32,
    SB_MIN_SPARES = 8,
    SB_MAX_SPARES = 128,
    SB_MAX_SPARE_RUNS = 4, /* doublings between those two */

    SB_NARROW_ENTRY = 32, /* bytes for a flake, in a leaf */
    SB_WIDE_ENTRY = 256,
    SB_MAX_LEAF_FLAKES = SB_BLOCK_BYTES / SB_NARROW_ENTRY,
    SB_WIDE_LEAF_FLAKES = SB_BLOCK_BYTES / SB_WIDE_ENTRY,
    SB_MAX_NUGGET_LEAVES = SB_NUGGET_FLAKES / SB_WIDE_LEAF_FLAKES,

    SB_LINK_BYTES = 64,
    SB_FANOUT_BITS = 6,
    SB_FANOUT = 1 << SB_FANOUT_BITS,
    SB_ROOTS = 32, /* links in the commit record */
    SB_LEVELS = 6, /* the leaves are level 0 */

    SB_RECORD_PLACES = 2,
    SB_RECORD_COPIES = 2,

    /* Format 2. The table of taken spare places is kept in pages, as a level of its own. */
    SB_LOG_BLOCKS = 128,
    SB_RESERVE_BLOCKS = 64,
    SB_TABLE_LEVEL = 7,
    SB_TABLE_PAGE_SPARES = 2,
    SB_TABLE_PAGES = SB_MAX_SPARES / SB_TABLE_PAGE_SPARES,
};

#define SB_NUGGET_BYTES SB_MIB
#define SB_FRONT_BYTES (2 * SB_MIB) /* headers, commit records and the finished mark */
#define SB_MARK_OFFSET (192 * SB_KIB)
#define SB_RESERVE_OFFSET (SB_MIB + 192 * SB_KIB)
#define SB_TAIL_BYTES (4 * SB_MIB) /* format 2: ballast, then the second copies */
#define SB_TAIL_COPIES_BYTES (1280 * SB_KIB)

/* The spares that growing has added. Each run has the slots just before a nugget's first home. */
struct sb_spare_runs {
    unsigned count;
    struct {
        uint32_t nugget, spares;
    } run[SB_MAX_SPARE_RUNS];
};

struct sb_layout {
    unsigned entry_bytes;
    unsigned leaf_flakes;
    unsigned spares;       /* all of them */
    unsigned front_spares; /* the header's number: the slots before the groups */
    struct sb_spare_runs added;
    uint64_t end; /* of the tail; 0 in format 1, which has none */
};

struct sb_layout sb_layout_of(unsigned entry_bytes, unsigned spares);

/* Makes `added` the layout's, in place of those that it had. */
void sb_layout_set_added(struct sb_layout *layout, const struct sb_spare_runs *added);

/* Adds spares if a volume that grows between these sizes should then have twice as many, or all. */
void sb_layout_grow(struct sb_layout *layout, uint64_t nuggets, uint64_t new_nuggets);

/* The slots that a nugget and a spare have until an adoption changes that. */
uint64_t sb_first_home(const struct sb_layout *layout, uint64_t nugget);
uint64_t sb_first_spare_slot(const struct sb_layout *layout, unsigned spare);

/* The layout that a new volume of this many nuggets gets. */
struct sb_layout sb_layout_choose(bool wide, uint64_t nuggets);

/* The most nuggets that a new volume can have on a store of this size, leaving out any tail. */
uint64_t sb_layout_fit(bool wide, uint64_t store_bytes);

/* The least that the store must have, with the tail if there is one. */
uint64_t sb_layout_store_bytes(const struct sb_layout *layout, uint64_t nuggets);

/* `end` is as in the layout. */
uint64_t sb_header_offset(uint64_t end, unsigned copy);
uint64_t sb_record_offset(uint64_t end, unsigned place, unsigned copy);
/*
 * The mark of a commit that wrote flakes lies far from the spares, where those mostly are: damage
 * to both would make it look unfinished.
 */
uint64_t sb_mark_offset(uint64_t end, bool has_journal);
uint64_t sb_log_offset(uint64_t end, unsigned index, unsigned copy);
uint64_t sb_slot_offset(const struct sb_layout *layout, uint64_t slot);
uint64_t sb_page_offset(const struct sb_layout *layout, unsigned level, uint64_t index,
                        unsigned twin, unsigned copy);

/* How many pages a level has. */
uint64_t sb_level_pages(const struct sb_layout *layout, uint64_t nuggets, unsigned level);

/* The lowest level whose links all fit in the commit record. */
unsigned sb_top_level(const struct sb_layout *layout, uint64_t nuggets);

static inline bool sb_is_possible_end(uint64_t end)
{
    return end % SB_BLOCK_BYTES == 0 && end > SB_FRONT_BYTES + SB_TAIL_BYTES && end <= INT64_MAX;
}

static inline unsigned sb_page_copies(unsigned level)
{
    return level == 0 ? 1 : 2;
}

static inline uint64_t sb_first_leaf(unsigned level, uint64_t index)
{
    return index << (SB_FANOUT_BITS * level);
}

static inline uint64_t sb_page_above(unsigned level, uint64_t leaf)
{
    return leaf >> (SB_FANOUT_BITS * level);
}

static inline unsigned sb_nugget_leaves(const struct sb_layout *layout)
{
    return SB_NUGGET_FLAKES / layout->leaf_flakes;
}
