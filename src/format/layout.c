#include "format/layout.h"

/* A group is: upper pages, leaves' twin 0, leaves' twin 1, upper pages again, and its slots. */
static uint64_t group_leaves(const struct sb_layout *layout)
{
    return (uint64_t)SB_GROUP_NUGGETS * sb_nugget_leaves(layout);
}

static uint64_t upper_blocks(const struct sb_layout *layout)
{
    return layout->entry_bytes == SB_NARROW_ENTRY ? 16 : 32;
}

static uint64_t group_page_bytes(const struct sb_layout *layout)
{
    return 2 * (upper_blocks(layout) + group_leaves(layout)) * SB_BLOCK_BYTES;
}

static uint64_t group_offset(const struct sb_layout *layout, uint64_t group)
{
    return SB_FRONT_BYTES + layout->front_spares * SB_NUGGET_BYTES +
           group * (group_page_bytes(layout) + SB_GROUP_NUGGETS * SB_NUGGET_BYTES);
}

struct sb_layout sb_layout_of(unsigned entry_bytes, unsigned spares)
{
    return (struct sb_layout){.entry_bytes = entry_bytes,
                              .leaf_flakes = SB_BLOCK_BYTES / entry_bytes,
                              .spares = spares,
                              .front_spares = spares};
}

struct sb_layout sb_layout_choose(bool wide, uint64_t nuggets)
{
    uint64_t spares = SB_MIN(SB_MAX(nuggets / 16, SB_MIN_SPARES), SB_MAX_SPARES);
    return sb_layout_of(wide ? SB_WIDE_ENTRY : SB_NARROW_ENTRY, (unsigned)spares);
}

void sb_layout_set_added(struct sb_layout *layout, const struct sb_spare_runs *added)
{
    layout->added = *added;
    layout->spares = layout->front_spares;
    for (unsigned i = 0; i < added->count; i++)
        layout->spares += added->run[i].spares;
}

void sb_layout_grow(struct sb_layout *layout, uint64_t nuggets, uint64_t new_nuggets)
{
    struct sb_spare_runs added = layout->added;
    unsigned wanted = sb_layout_choose(false, new_nuggets).spares;
    if (!layout->end || added.count == SB_MAX_SPARE_RUNS || wanted <= layout->spares ||
        wanted < SB_MIN(2 * layout->spares, (unsigned)SB_MAX_SPARES))
        return;
    added.run[added.count].nugget = (uint32_t)nuggets;
    added.run[added.count++].spares = wanted - layout->spares;
    sb_layout_set_added(layout, &added);
}

uint64_t sb_first_home(const struct sb_layout *layout, uint64_t nugget)
{
    uint64_t slot = layout->front_spares + nugget;
    for (unsigned i = 0; i < layout->added.count; i++)
        slot += nugget >= layout->added.run[i].nugget ? layout->added.run[i].spares : 0;
    return slot;
}

uint64_t sb_first_spare_slot(const struct sb_layout *layout, unsigned spare)
{
    uint64_t homes_before = 0;
    for (unsigned i = 0, first = layout->front_spares; i < layout->added.count && spare >= first;
         i++) {
        homes_before = layout->added.run[i].nugget;
        first += layout->added.run[i].spares;
    }
    return homes_before + spare;
}

uint64_t sb_layout_fit(bool wide, uint64_t store_bytes)
{
    uint64_t fits = 0;
    uint64_t too_many = store_bytes / SB_NUGGET_BYTES + 1;
    while (too_many - fits > 1) {
        uint64_t nuggets = fits + (too_many - fits) / 2;
        struct sb_layout layout = sb_layout_choose(wide, nuggets);
        if (sb_layout_store_bytes(&layout, nuggets) <= store_bytes)
            fits = nuggets;
        else
            too_many = nuggets;
    }
    return fits;
}

uint64_t sb_layout_store_bytes(const struct sb_layout *layout, uint64_t nuggets)
{
    return sb_slot_offset(layout, layout->spares + nuggets - 1) + SB_NUGGET_BYTES +
           (layout->end ? SB_TAIL_BYTES : 0);
}

uint64_t sb_header_offset(uint64_t end, unsigned copy)
{
    return copy && end ? end - SB_BLOCK_BYTES : copy * SB_MIB;
}

uint64_t sb_record_offset(uint64_t end, unsigned place, unsigned copy)
{
    return (copy && end ? end - 256 * SB_KIB : copy * SB_MIB) + 64 * SB_KIB * (1 + place);
}

uint64_t sb_mark_offset(uint64_t end, bool has_journal)
{
    return end && has_journal ? end - 8 * SB_KIB : SB_MARK_OFFSET;
}

uint64_t sb_log_offset(uint64_t end, unsigned index, unsigned copy)
{
    return (copy ? end - SB_TAIL_COPIES_BYTES : 1536 * SB_KIB) + (uint64_t)index * SB_BLOCK_BYTES;
}

uint64_t sb_slot_offset(const struct sb_layout *layout, uint64_t slot)
{
    if (slot < layout->front_spares)
        return SB_FRONT_BYTES + slot * SB_NUGGET_BYTES;
    slot -= layout->front_spares;
    return group_offset(layout, slot / SB_GROUP_NUGGETS) + group_page_bytes(layout) +
           slot % SB_GROUP_NUGGETS * SB_NUGGET_BYTES;
}

/* One of the two areas for upper pages in the group before, which for group 0 are in the front. */
static uint64_t area_before(const struct sb_layout *layout, uint64_t group, unsigned area)
{
    if (group == 0)
        return (256 + 128 * area) * SB_KIB;
    return group_offset(layout, group - 1) +
           area * (upper_blocks(layout) + 2 * group_leaves(layout)) * SB_BLOCK_BYTES;
}

uint64_t sb_page_offset(const struct sb_layout *layout, unsigned level, uint64_t index,
                        unsigned twin, unsigned copy)
{
    if (level == SB_TABLE_LEVEL)
        return (copy ? layout->end - 768 * SB_KIB : 512 * SB_KIB) +
               (2 * index + twin) * SB_BLOCK_BYTES;

    uint64_t leaves = group_leaves(layout);
    uint64_t group = sb_first_leaf(level, index) / leaves;
    if (level == 0)
        return group_offset(layout, group) +
               (upper_blocks(layout) + twin * leaves + index % leaves) * SB_BLOCK_BYTES;

    uint64_t parents = leaves / SB_FANOUT;
    uint64_t block = 2 * (level == 1 ? index % parents : parents + level - 2) + twin;
    if (copy == 0 || !layout->end)
        return group_offset(layout, group) +
               (copy * (upper_blocks(layout) + 2 * leaves) + block) * SB_BLOCK_BYTES;

    /* Format 2 keeps copy 1 a group away, in blocks that format 1 leaves free for an upgrade. */
    if (level > 1)
        return area_before(layout, group, 1) + block * SB_BLOCK_BYTES;
    return area_before(layout, group, twin) +
           (upper_blocks(layout) - parents + index % parents) * SB_BLOCK_BYTES;
}

uint64_t sb_level_pages(const struct sb_layout *layout, uint64_t nuggets, unsigned level)
{
    return sb_div_up(nuggets * sb_nugget_leaves(layout), sb_first_leaf(level, 1));
}

unsigned sb_top_level(const struct sb_layout *layout, uint64_t nuggets)
{
    unsigned level = 0;
    while (sb_level_pages(layout, nuggets, level) > SB_ROOTS)
        level++;
    return level;
}
