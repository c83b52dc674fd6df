/*
 * Repair. Each step leaves a volume that is true, if not yet whole, so a repair that is cut short
 * can simply be run again. It runs alone, under the lock, with the settler's workspace.
 */
#include <errno.h>

#include "volume/change.h"
#include "volume/keeper.h"
#include "volume/patrol.h"
#include "volume/state.h"
#include "volume/strategy.h"
#include "volume/verify.h"

enum {
    READ_ATTEMPTS = 8
}; /* before a page that gives errors is given up */

static int get_or_give_up(struct sb_volume *volume, struct sb_page *parent, unsigned level,
                          uint64_t index, struct sb_page **page)
{
    struct sb_work *work = volume->workshop.settler;
    for (unsigned attempt = 0; attempt < READ_ATTEMPTS; attempt++)
        if (sb_tree_get(volume, work, level, index, page) == 0)
            return 0;
    if (!sb_is_writable(volume))
        return -EIO;

    /* The twin stays, since the last commit still refers to it; and so does a leaf's home. */
    uint8_t *record = parent->data + sb_link_at(index);
    struct sb_link old = sb_link_decode(record);
    struct sb_link lost = {.flags = (uint8_t)((old.flags & SB_TWIN) | SB_LOST_BELOW),
                           .home = old.home};
    sb_link_encode(record, &lost);
    sb_tree_dirty(volume, parent);
    return sb_tree_get(volume, work, level, index, page);
}

/* Pins a page, giving up whatever on its path cannot be read. */
static int reach(struct sb_volume *volume, unsigned level, uint64_t index, struct sb_page **page)
{
    int rc = sb_commit_make_room(volume);
    unsigned at = volume->tree.top + 1;
    if (rc == 0)
        rc = sb_tree_get(volume, volume->workshop.settler, at, 0, page);
    while (rc == 0 && at-- > level) {
        struct sb_page *parent = *page;
        rc = get_or_give_up(volume, parent, at, sb_page_above(at - level, index), page);
        sb_tree_put(volume, parent);
    }
    return rc;
}

/* Writing a page again puts both of its copies in the other twin. */
static int rewrite_page(struct sb_volume *volume, const struct sb_suspect *suspect)
{
    struct sb_page *page;
    int rc = reach(volume, suspect->level, suspect->index, &page);
    if (rc == 0) {
        sb_tree_dirty(volume, page);
        sb_tree_put(volume, page);
    }
    return rc;
}

typedef void leaf_visitor(struct sb_volume *volume, struct sb_page *leaf, void *context);

static int for_each_leaf(struct sb_volume *volume, leaf_visitor *visit, void *context)
{
    uint64_t end = sb_level_pages(&volume->layout, volume->record.nuggets, 0);
    for (uint64_t index = 0;; index++) {
        /* If this fails, reach() gives up the page that it failed on. */
        sb_tree_seek(volume, volume->workshop.settler, SB_EXISTS, &index, end);
        if (index == end)
            return 0;
        struct sb_page *leaf;
        int rc = reach(volume, 0, index, &leaf);
        if (rc)
            return rc;
        visit(volume, leaf, context);
        sb_tree_put(volume, leaf);
    }
}

/*
 * A page that is gone takes with it the homes of its nuggets, and its share of the counts. A slot
 * is an orphan if its first owner has left it and no known owner has come.
 */
struct inventory {
    uint64_t flakes[SB_MAX_REGIONS][SB_CIPHER_COUNT];
    uint8_t *slots;
    uint64_t slot_count, next_orphan;
    bool homeless;
};

enum {
    SLOT_LEFT = 1,
    SLOT_OWNED = 2,
};

static void take_stock(struct sb_volume *volume, struct sb_page *leaf, void *context)
{
    struct inventory *inventory = context;
    const struct sb_layout *layout = &volume->layout;
    uint64_t first = leaf->index * layout->leaf_flakes;
    uint64_t *counts = inventory->flakes[sb_region_of(&volume->record, first)];
    for (size_t at = 0; at < SB_BLOCK_BYTES; at += layout->record_bytes) {
        struct sb_flake flake;
        sb_flake_decode(&flake, leaf->data + at);
        counts[flake.cipher] += sb_holds_data(&flake);
    }

    uint32_t home = sb_link_decode(sb_page_link(leaf)).home;
    if (home != SB_FIRST_HOME)
        inventory->slots[layout->spares + first / SB_NUGGET_FLAKES] |= SLOT_LEFT;
    if (home != SB_FIRST_HOME && home <= inventory->slot_count)
        inventory->slots[home - 1] |= SLOT_OWNED;
    inventory->homeless |= home == SB_UNKNOWN_HOME;
}

static void house(struct sb_volume *volume, struct sb_page *leaf, void *context)
{
    struct inventory *inventory = context;
    unsigned leaves = sb_nugget_leaves(&volume->layout);
    if (leaf->index % leaves != 0 || sb_link_decode(sb_page_link(leaf)).home != SB_UNKNOWN_HOME)
        return;
    while (inventory->next_orphan < inventory->slot_count &&
           inventory->slots[inventory->next_orphan] != SLOT_LEFT)
        inventory->next_orphan++;
    if (inventory->next_orphan == inventory->slot_count)
        return;

    uint32_t home = (uint32_t)++inventory->next_orphan;
    for (size_t i = 0; i < leaves; i++)
        sb_put_le32(sb_page_link(leaf) + i * SB_PAGE_RECORD + SB_AT_HOME, home);
    sb_tree_dirty(volume, leaf->parent);
}

static int mend_tree(struct sb_volume *volume)
{
    struct sb_record *record = &volume->record;
    struct inventory inventory = {.slot_count = volume->layout.spares + record->nuggets};
    SB_AUTO_FREE uint8_t *slots = inventory.slots = calloc((size_t)inventory.slot_count, 1);
    if (!slots)
        return -ENOMEM;
    for (unsigned i = 0; i < volume->layout.spares; i++) {
        slots[i] |= SLOT_LEFT;
        slots[record->spare_slots[i]] |= SLOT_OWNED;
    }

    int rc = for_each_leaf(volume, take_stock, &inventory);
    if (rc)
        return rc;
    for (unsigned i = 0; i < record->regions; i++)
        memcpy(record->region[i].flakes, inventory.flakes[i], sizeof(inventory.flakes[i]));
    return inventory.homeless ? for_each_leaf(volume, house, &inventory) : 0;
}

/* Only a mismatch makes a flake lost. One that cannot be read gives EIO as it is, and may mend. */
static int prepare_losses(struct sb_volume *volume, struct sb_work *work, struct sb_change *change)
{
    for (struct sb_span *span = work->spans; span < work->spans + change->spans; span++) {
        sb_unlock(volume);
        sb_span_fetch(volume, work, span, work->buffer, false);
        sb_lock(volume);
        for (unsigned i = 0; i < span->count; i++) {
            span->flakes[i].chosen = span->flakes[i].error == -EBADMSG;
            sb_span_set_state(span, i, SB_LOST);
        }
    }
    return 0;
}

static unsigned flakes_in(const struct sb_volume *volume, const struct sb_suspect *leaf)
{
    uint64_t end = sb_volume_size(volume, leaf->disk) / SB_FLAKE_BYTES;
    return sb_leaf_part(volume, leaf->index, end - leaf->index);
}

static int mark_losses(struct sb_volume *volume, const struct sb_suspect *leaf)
{
    struct sb_change change = {sb_disk_regions(volume, leaf->disk), leaf->index,
                               flakes_in(volume, leaf), .prepare = prepare_losses};
    return sb_change_apply(volume, &change);
}

/* Patching no bytes of a flake reads it from a mirror that has it, and writes it to all. */
static int restore_mirrors(struct sb_volume *volume, const struct sb_suspect *leaf)
{
    unsigned regions = sb_disk_regions(volume, leaf->disk);
    unsigned count = flakes_in(volume, leaf);
    bool whole[SB_MAX_LEAF_FLAKES] = {0};
    bool bad[SB_MAX_LEAF_FLAKES] = {0};
    for (unsigned number = 0; number < volume->record.regions; number++) {
        const struct sb_region *region = &volume->record.region[number];
        int damage[SB_MAX_LEAF_FLAKES];
        if (!(regions >> number & 1) || region->destroyed)
            continue;
        sb_verify_leaf(volume, volume->workshop.settler,
                       sb_region_first_flake(region) + leaf->index, count, damage);
        for (unsigned i = 0; i < count; i++)
            (damage[i] == SB_WHOLE ? whole : bad)[i] = true;
    }

    int rc = 0;
    for (unsigned i = 0; i < count && rc == 0; i++)
        if (whole[i] && bad[i])
            rc = sb_change_patch(volume, regions, leaf->index + i, 0, NULL, 0);
    return rc;
}

/* Flakes that were parked in a leaf that is gone hold their places no longer. */
static int recount_spares(struct sb_volume *volume)
{
    int rc = sb_commit_changes(volume);
    if (rc)
        return rc;
    sb_spares_forget(&volume->spares);
    volume->settler.unread_leaf = 0;
    return sb_settle_find_parked(volume);
}

static int for_each_suspect(struct sb_volume *volume, const struct sb_list *list, bool leaves,
                            int (*mend)(struct sb_volume *, const struct sb_suspect *))
{
    const struct sb_suspect *suspects = list->items;
    int rc = 0;
    for (size_t i = 0; i < list->count && rc == 0; i++)
        if ((suspects[i].level == 0) == leaves)
            rc = mend(volume, &suspects[i]);
    return rc;
}

static enum sb_status mend(struct sb_volume *volume, const struct sb_list *suspects,
                           struct sb_error *error)
{
    SB_LOCKED(&volume->lock);
    volume->settler.blind = true;
    int rc = for_each_suspect(volume, suspects, false, rewrite_page);
    rc = rc ? rc : mend_tree(volume);
    rc = rc ? rc : for_each_suspect(volume, suspects, true, mark_losses);
    rc = rc ? rc : recount_spares(volume);
    rc = rc ? rc : for_each_suspect(volume, suspects, true, restore_mirrors);
    if (rc)
        return sb_fail_errno(error, rc, "cannot repair %s", volume->store->name);
    SB_TRY(sb_heal_headers(volume, error));
    return sb_overwrite_old_records(volume, error);
}

enum sb_status sb_volume_repair(struct sb_volume *volume, const struct sb_progress *progress,
                                struct sb_findings *findings, struct sb_error *error)
{
    *findings = (struct sb_findings){0};
    sb_keeper_stop(volume);
    sb_lock(volume);
    enum sb_status status = sb_commit_and_bump(volume, error);
    sb_unlock(volume);
    SB_TRY(status);

    struct sb_list suspects = {0};
    status = sb_verify(volume, progress, findings, &suspects, error);
    if (status == SB_OK)
        status = mend(volume, &suspects, error);
    free(suspects.items);
    if (status != SB_OK) {
        free(findings->ranges);
        *findings = (struct sb_findings){0};
    }
    return status;
}
