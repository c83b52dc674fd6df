#include "volume/settle/adopt.h"

#include "volume/space/spread.h"

struct nugget {
    uint64_t number;
    unsigned leaves;
    struct sb_page *leaf[SB_MAX_NUGGET_LEAVES];
};

static struct sb_page *leaf_of(const struct sb_layout *layout, const struct nugget *nugget,
                               unsigned index)
{
    return nugget->leaf[index / layout->leaf_flakes];
}

static uint8_t *entry_of(const struct sb_layout *layout, const struct nugget *nugget,
                         unsigned index)
{
    return leaf_of(layout, nugget, index)->data + sb_entry_at(layout, index);
}

static unsigned flakes_at_home(const struct sb_layout *layout, const struct nugget *nugget)
{
    unsigned count = 0;
    for (unsigned i = 0; i < SB_NUGGET_FLAKES; i++)
        count += sb_state_of(entry_of(layout, nugget, i)) == SB_HOME;
    return count;
}

/*
 * Each place keeps its use and changes its name. A held place stays held until the open
 * transaction has finished, which is never too early for one that the commit in flight frees.
 */
static void exchange_places(struct sb_volume *volume, const struct nugget *nugget, unsigned spare)
{
    const struct sb_layout *layout = &volume->layout;
    const struct sb_spare *before = &volume->spares->spare[spare];
    struct sb_bits taken = {0};
    struct sb_bits held = {0};

    for (unsigned i = 0; i < SB_NUGGET_FLAKES; i++) {
        uint8_t *bytes = entry_of(layout, nugget, i);
        struct sb_entry flake;
        sb_entry_decode(&flake, bytes);
        if (flake.state == SB_HOME) {
            flake.state = SB_PARKED;
            flake.place = (uint16_t)(spare * SB_NUGGET_FLAKES + i);
            sb_bit_put(&taken, i, true);
        } else if (sb_bit(&before->taken, i)) {
            flake.state = SB_HOME;
        }
        sb_entry_encode(bytes, &flake);

        struct sb_held *home = &leaf_of(layout, nugget, i)->held;
        sb_bit_put(&held, i, sb_is_held(home, i));
        sb_bit_put(&home->open, i, sb_is_held(&before->held, i));
        sb_bit_put(&home->flight, i, false);
    }
    sb_spares_exchange(volume->spares, spare, nugget->number, &taken, &held);
}

static void exchange_slots(struct sb_volume *volume, const struct nugget *nugget, unsigned spare)
{
    uint32_t *slot = &volume->record.spare_slots[spare];
    uint32_t old_home = sb_link_decode(sb_page_link(nugget->leaf[0])).home;
    for (unsigned i = 0; i < nugget->leaves; i++) {
        sb_put_le32(sb_page_link(nugget->leaf[i]) + SB_AT_HOME, *slot + 1);
        sb_tree_dirty(volume, nugget->leaf[i]);
    }
    *slot = (uint32_t)sb_home_slot(&volume->layout, nugget->number, old_home);
}

/* The pages that hold the homes of a nugget's other mirrors. */
struct mirrors {
    unsigned count;
    struct sb_page *parent[SB_MAX_REGIONS];
    uint64_t nugget[SB_MAX_REGIONS];
};

static void pin_mirrors(struct sb_volume *volume, struct sb_workspace *work, uint64_t nugget,
                        struct mirrors *mirrors)
{
    const struct sb_record *record = &volume->record;
    for (unsigned i = 0; sb_spreads(volume) && i < record->regions; i++) {
        const struct sb_region *region = &record->region[i];
        uint64_t other = region->first_nugget + nugget % sb_region_nuggets(region);
        if (other != nugget && !region->destroyed &&
            sb_tree_get(volume, work, 1, other * sb_nugget_leaves(&volume->layout) / SB_FANOUT,
                        &mirrors->parent[mirrors->count]) == 0)
            mirrors->nugget[mirrors->count++] = other;
    }
}

static bool brings_homes_together(const struct sb_volume *volume, const struct nugget *nugget,
                                  const struct mirrors *mirrors, unsigned spare)
{
    const struct sb_layout *layout = &volume->layout;
    uint64_t home =
        sb_home_slot(layout, nugget->number, sb_link_decode(sb_page_link(nugget->leaf[0])).home);
    for (unsigned i = 0; i < mirrors->count; i++) {
        const uint8_t *link =
            mirrors->parent[i]->data + sb_link_at(mirrors->nugget[i] * nugget->leaves);
        uint64_t other = sb_home_slot(layout, mirrors->nugget[i], sb_link_decode(link).home);
        if (sb_slot_gap(volume->record.spare_slots[spare], other) < sb_slot_gap(home, other))
            return true;
    }
    return false;
}

void sb_adopt(struct sb_volume *volume, struct sb_workspace *work, unsigned spare)
{
    const struct sb_layout *layout = &volume->layout;
    struct nugget nugget = {0};
    if (sb_spares_in_order(volume->spares, spare, &nugget.number) == 0)
        return;

    /* Reads and writes in progress have offsets in both slots. */
    struct sb_claim claim;
    sb_claim_take(&volume->claims, &volume->lock, &claim, nugget.number * SB_NUGGET_FLAKES,
                  SB_NUGGET_FLAKES, true);
    unsigned leaves = sb_nugget_leaves(layout);
    while (nugget.leaves < leaves &&
           sb_tree_get(volume, work, 0, nugget.number * leaves + nugget.leaves,
                       &nugget.leaf[nugget.leaves]) == 0)
        nugget.leaves++;
    struct mirrors mirrors = {0};
    pin_mirrors(volume, work, nugget.number, &mirrors);

    /* The spare may have changed hands during those waits. */
    uint64_t holder = 0;
    unsigned in_spare = sb_spares_in_order(volume->spares, spare, &holder);
    bool scrubbing = volume->record.rekey.stage == SB_REKEY_SCRUBBING; /* See scrub.h. */
    if (nugget.leaves == leaves && holder == nugget.number &&
        in_spare > flakes_at_home(layout, &nugget) &&
        !brings_homes_together(volume, &nugget, &mirrors, spare) && !scrubbing) {
        for (unsigned i = 0; i < leaves; i++)
            sb_tree_preserve(volume, nugget.leaf[i]);
        exchange_places(volume, &nugget, spare);
        exchange_slots(volume, &nugget, spare);
        volume->statistics.adoptions++;
    }

    for (unsigned i = 0; i < mirrors.count; i++)
        sb_tree_put(volume, mirrors.parent[i]);
    for (unsigned i = 0; i < nugget.leaves; i++)
        sb_tree_put(volume, nugget.leaf[i]);
    sb_claim_drop(&volume->claims, &claim);
}
