#include "admin/inventory.h"

#include <assert.h>
#include <errno.h>

#include "base/list.h"
#include "volume/commit/commit.h"
#include "volume/tree/tree.h"

/* A slot is an orphan if its first owner has left it and no known owner has come. */
struct inventory {
    uint64_t flakes[SB_MAX_REGIONS][SB_CIPHER_COUNT];
    bool homeless;
    struct sb_list left, owned; /* of uint32_t: only slots that have changed hands */
    size_t next_left;
};

typedef int leaf_visitor(struct sb_volume *volume, struct sb_page *leaf,
                         struct inventory *inventory);

static int for_each_leaf(struct sb_volume *volume, leaf_visitor *visit, struct inventory *inventory)
{
    struct sb_workspace *work = sb_own_workspace(volume, SB_SETTLER);
    uint64_t end = sb_level_pages(&volume->layout, volume->record.nuggets, 0);
    int rc = 0;
    for (uint64_t index = 0; rc == 0; index++) {
        struct sb_page *leaf;
        rc = sb_commit_make_room(volume);
        rc = rc ? rc : sb_tree_seek(volume, work, SB_EXISTS, &index, end);
        if (rc || index == end)
            break;
        rc = sb_tree_get(volume, work, 0, index, &leaf);
        if (rc == 0) {
            rc = visit(volume, leaf, inventory);
            sb_tree_put(volume, leaf);
        }
    }
    return rc;
}

static uint32_t home_of(const struct sb_page *leaf)
{
    return sb_link_decode(sb_page_link(leaf)).home;
}

static int count_flakes(struct sb_volume *volume, struct sb_page *leaf, struct inventory *inventory)
{
    const struct sb_layout *layout = &volume->layout;
    uint64_t first = leaf->index * layout->leaf_flakes;
    uint64_t *counts = inventory->flakes[sb_region_of(&volume->record, first)];
    for (size_t at = 0; at < SB_BLOCK_BYTES; at += layout->entry_bytes) {
        struct sb_entry flake;
        sb_entry_decode(&flake, leaf->data + at);
        counts[flake.cipher] += sb_holds_data(&flake);
    }
    inventory->homeless |= home_of(leaf) == SB_UNKNOWN_HOME;
    return 0;
}

/* The leaves of a nugget come in a row, and name the same slots. */
static bool add_slot(struct sb_list *list, uint32_t slot)
{
    const uint32_t *slots = list->items;
    return (list->count > 0 && slots[list->count - 1] == slot) ||
           sb_list_add(list, &slot, sizeof(slot));
}

static int note_move(struct sb_volume *volume, struct sb_page *leaf, struct inventory *inventory)
{
    const struct sb_layout *layout = &volume->layout;
    uint64_t nugget = leaf->index / sb_nugget_leaves(layout);
    uint32_t home = home_of(leaf);
    if (home == SB_FIRST_HOME)
        return 0;
    bool added =
        add_slot(&inventory->left, (uint32_t)sb_home_slot(layout, nugget, SB_FIRST_HOME)) &&
        (home == SB_UNKNOWN_HOME || add_slot(&inventory->owned, home - 1));
    return added ? 0 : -ENOMEM;
}

static int compare_slots(const void *left, const void *right)
{
    const uint32_t *a = left;
    const uint32_t *b = right;
    return (*a > *b) - (*a < *b);
}

static int house(struct sb_volume *volume, struct sb_page *leaf, struct inventory *inventory)
{
    unsigned leaves = sb_nugget_leaves(&volume->layout);
    if (leaf->index % leaves != 0 || home_of(leaf) != SB_UNKNOWN_HOME)
        return 0;
    const uint32_t *left = inventory->left.items;
    const struct sb_list *owned = &inventory->owned;
    while (inventory->next_left < inventory->left.count) {
        uint32_t slot = left[inventory->next_left++];
        if (bsearch(&slot, owned->items, owned->count, sizeof(slot), compare_slots))
            continue;
        for (size_t i = 0; i < leaves; i++)
            sb_put_le32(sb_page_link(leaf) + i * SB_LINK_BYTES + SB_AT_HOME, slot + 1);
        sb_tree_dirty(volume, leaf->parent);
        break;
    }
    return 0;
}

static int house_the_homeless(struct sb_volume *volume, struct inventory *inventory)
{
    assert(volume->layout.spares > 0);
    for (unsigned i = 0; i < volume->layout.spares; i++)
        if (!add_slot(&inventory->left, (uint32_t)sb_first_spare_slot(&volume->layout, i)) ||
            !add_slot(&inventory->owned, volume->record.spare_slots[i]))
            return -ENOMEM;
    int rc = for_each_leaf(volume, note_move, inventory);
    if (rc)
        return rc;
    qsort(inventory->owned.items, inventory->owned.count, sizeof(uint32_t), compare_slots);
    return for_each_leaf(volume, house, inventory);
}

int sb_take_inventory(struct sb_volume *volume)
{
    struct sb_record *record = &volume->record;
    struct inventory inventory = {0};
    int rc = for_each_leaf(volume, count_flakes, &inventory);
    for (unsigned i = 0; i < record->regions && rc == 0; i++)
        memcpy(record->region[i].flakes, inventory.flakes[i], sizeof(inventory.flakes[i]));
    if (rc == 0 && inventory.homeless)
        rc = house_the_homeless(volume, &inventory);
    free(inventory.left.items);
    free(inventory.owned.items);
    return rc;
}
