#include "volume/space/discard.h"

#include "volume/space/spares.h"

/* A discard is advice: if the store refuses it, nothing is lost. */
static void discard_places(struct sb_volume *volume, uint64_t slot, struct sb_bits places)
{
    if (!sb_bits_any(&places))
        return;
    uint64_t offset = sb_slot_offset(&volume->layout, slot);
    sb_unlock(volume);
    for (unsigned first = 0; first < SB_NUGGET_FLAKES; first++) {
        unsigned end = first;
        while (end < SB_NUGGET_FLAKES && sb_bit(&places, end))
            end++;
        if (end > first)
            volume->store->ops->discard(volume->store, offset + (uint64_t)first * SB_FLAKE_BYTES,
                                        (uint64_t)(end - first) * SB_FLAKE_BYTES);
        first = end;
    }
    sb_lock(volume);
}

static uint64_t home_slot(const struct sb_volume *volume, const uint8_t *link, uint64_t leaf)
{
    return sb_home_slot(&volume->layout, leaf / sb_nugget_leaves(&volume->layout),
                        sb_link_decode(link).home);
}

void sb_discard_freed(struct sb_volume *volume, const struct sb_snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->count; i++) {
        const struct sb_page *page = snapshot->pages[i];
        if (page->level == 0)
            discard_places(volume, home_slot(volume, sb_page_link(page), page->index),
                           page->held.flight);
    }
    for (unsigned i = 0; i < volume->spares->count; i++)
        discard_places(volume, volume->record.spare_slots[i], volume->spares->spare[i].held.flight);
}

int sb_discard_homes(struct sb_volume *volume, const struct sb_region *region)
{
    const struct sb_bits all = {{UINT64_MAX, UINT64_MAX, UINT64_MAX, UINT64_MAX}};
    unsigned leaves = sb_nugget_leaves(&volume->layout);
    uint64_t leaf = region->first_nugget * leaves;
    uint64_t end = leaf + sb_region_nuggets(region) * leaves;

    struct sb_workspace *work = sb_workspace_take(volume);
    struct sb_page *parent;
    int rc;
    while ((rc = sb_tree_seek(volume, work, SB_EXISTS, &leaf, end)) == 0 && leaf < end) {
        rc = sb_tree_get(volume, work, 1, leaf / SB_FANOUT, &parent);
        if (rc)
            break;
        const uint8_t *link = parent->data + sb_link_at(leaf);
        if (sb_link_decode(link).home != SB_UNKNOWN_HOME)
            discard_places(volume, home_slot(volume, link, leaf), all);
        sb_tree_put(volume, parent);
        leaf = (leaf / leaves + 1) * leaves;
    }
    sb_workspace_return(volume, work);
    return rc;
}
