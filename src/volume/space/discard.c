#include "volume/space/discard.h"

#include "volume/core/store_io.h"
#include "volume/space/spares.h"

/* Ranges to discard, which go to the store together. */
struct list {
    struct sb_io ranges[SB_MAX_BATCH];
    size_t count;
};

/* A discard is advice: if the store refuses it, nothing is lost. */
static void send(struct sb_volume *volume, struct list *list)
{
    if (list->count == 0)
        return;
    sb_unlock(volume);
    sb_discard(volume, list->ranges, list->count);
    sb_lock(volume);
    list->count = 0;
}

static void add(struct sb_volume *volume, struct list *list, uint64_t slot, struct sb_bits places)
{
    uint64_t offset = sb_slot_offset(&volume->layout, slot);
    for (unsigned i = 0; i < SB_NUGGET_FLAKES; i++, offset += SB_FLAKE_BYTES) {
        if (!sb_bit(&places, i))
            continue;
        struct sb_io *last = list->count ? &list->ranges[list->count - 1] : NULL;
        if (last && last->offset + last->length == offset && last->length < SB_GIB) {
            last->length += SB_FLAKE_BYTES;
            continue;
        }
        if (list->count == SB_COUNT_OF(list->ranges))
            send(volume, list);
        list->ranges[list->count++] = (struct sb_io){NULL, SB_FLAKE_BYTES, offset};
    }
}

/* A home place that an overwrite frees will soon take its flake back, so it is not worth it. */
static struct sb_bits trimmed_places(const struct sb_layout *layout, const struct sb_page *leaf)
{
    struct sb_bits places = {0};
    uint64_t first = leaf->index * layout->leaf_flakes;
    for (uint64_t flake = first; flake < first + layout->leaf_flakes; flake++) {
        unsigned index = flake % SB_NUGGET_FLAKES;
        sb_bit_put(&places, index,
                   sb_bit(&leaf->held.flight, index) &&
                       sb_state_of(leaf->data + sb_entry_at(layout, flake)) == SB_CLEAN);
    }
    return places;
}

static uint64_t home_slot(const struct sb_volume *volume, const uint8_t *link, uint64_t leaf)
{
    return sb_home_slot(&volume->layout, leaf / sb_nugget_leaves(&volume->layout),
                        sb_link_decode(link).home);
}

void sb_discard_freed(struct sb_volume *volume, const struct sb_snapshot *snapshot)
{
    struct list list = {.count = 0};
    for (size_t i = 0; i < snapshot->count; i++) {
        const struct sb_page *page = snapshot->pages[i];
        if (page->level == 0 && sb_bits_any(&page->held.flight))
            add(volume, &list, home_slot(volume, sb_page_link(page), page->index),
                trimmed_places(&volume->layout, page));
    }
    for (unsigned i = 0; i < volume->spares->count; i++)
        if (sb_spares_hold_emptied(volume->spares, i))
            add(volume, &list, volume->record.spare_slots[i], SB_ALL_BITS);
    send(volume, &list);
}

int sb_discard_homes(struct sb_volume *volume, const struct sb_region *region)
{
    struct list list = {.count = 0};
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
            add(volume, &list, home_slot(volume, link, leaf), SB_ALL_BITS);
        sb_tree_put(volume, parent);
        leaf = (leaf / leaves + 1) * leaves;
    }
    sb_workspace_return(volume, work);
    send(volume, &list);
    return rc;
}
