#include "volume/io/rebuild.h"

#include <errno.h>
#include <inttypes.h>

#include "volume/commit/commit.h"
#include "volume/core/outage.h"
#include "volume/space/spares.h"

static bool is_live(const struct sb_volume *volume, unsigned regions, unsigned region)
{
    return regions >> region & 1 && !volume->record.region[region].destroyed;
}

bool sb_can_rebuild(const struct sb_volume *volume, unsigned regions)
{
    unsigned live = 0;
    for (unsigned region = 0; region < volume->record.regions; region++)
        live += is_live(volume, regions, region);
    return live > 1 && volume->layout.end && sb_is_writable(volume);
}

/* The last commit still names the old leaf, so all that it may refer to is held (Rule 1). */
static void hold_places(struct sb_volume *volume, struct sb_page *leaf)
{
    unsigned count = volume->layout.leaf_flakes;
    uint64_t first = leaf->index * count;
    for (uint64_t flake = first; flake < first + count; flake++)
        sb_bit_put(&leaf->held.open, flake % SB_NUGGET_FLAKES, true);
    sb_spares_let_go_of(volume->spares, first, count);
}

/*
 * With the leaf claimed. One that does not authenticate, even after the store has answered, is
 * gone. One that cannot be read may come back, so it is given up only if that loses nothing.
 */
static bool replace_leaf(struct sb_volume *volume, struct sb_workspace *work, uint64_t index,
                         struct sb_span *others, unsigned count)
{
    sb_unlock(volume);
    bool is_outage = sb_await_store(volume) != 0;
    sb_lock(volume);
    if (is_outage)
        return false;

    bool missing[SB_MAX_LEAF_FLAKES];
    unsigned written = 0;
    memset(missing, true, sizeof(missing));
    for (unsigned i = 0; i < others->count; i++)
        written += sb_holds_data(&others->flakes[i].entry);
    int lacking = -EIO;
    for (unsigned i = 0; i < count && lacking; i++)
        lacking = sb_fetch_missing(volume, work, &others[i], work->buffer, missing);

    struct sb_page *parent;
    struct sb_page *leaf;
    if (sb_tree_get(volume, work, 1, index / SB_FANOUT, &parent) != 0)
        return false;
    int rc = sb_tree_get(volume, work, 0, index, &leaf);
    if (rc == -EBADMSG || (rc == -EIO && !lacking))
        leaf = sb_tree_replace_leaf(volume, parent, index);
    else if (rc)
        leaf = NULL;
    sb_tree_put(volume, parent);
    if (!leaf)
        return false;

    if (rc) {
        struct sb_region *region =
            &volume->record
                 .region[sb_region_of(&volume->record, index * volume->layout.leaf_flakes)];
        region->flakes[region->cipher] -= SB_MIN(region->flakes[region->cipher], written);
        hold_places(volume, leaf);
    }
    sb_tree_put(volume, leaf);
    return rc != 0;
}

static bool replace_leaves(struct sb_volume *volume, unsigned regions, uint64_t first,
                           unsigned count)
{
    struct sb_workspace *work;
    if (!sb_can_rebuild(volume, regions) || sb_commit_admit(volume, &work) != 0)
        return false;

    unsigned leaf_flakes = volume->layout.leaf_flakes;
    struct sb_claim claims[SB_MAX_REGIONS];
    unsigned good = 0;
    unsigned bad = 0;
    for (unsigned region = 0; region < volume->record.regions; region++) {
        uint64_t at = sb_region_first_flake(&volume->record.region[region]) + first;
        struct sb_page *leaf;
        sb_claim_take(&volume->claims, &volume->lock, &claims[region], at, count, true);
        if (!is_live(volume, regions, region))
            continue;
        if (sb_tree_get(volume, work, 0, at / leaf_flakes, &leaf) == 0)
            sb_span_view(volume, &work->spans[good++], leaf, at, count);
        else
            bad |= 1U << region;
    }

    bool replaced = false;
    for (unsigned region = 0; region < volume->record.regions && good > 0; region++) {
        uint64_t at = sb_region_first_flake(&volume->record.region[region]) + first;
        if (bad >> region & 1)
            replaced |= replace_leaf(volume, work, at / leaf_flakes, work->spans, good);
    }

    for (unsigned i = 0; i < good; i++)
        sb_tree_put(volume, work->spans[i].leaf);
    for (unsigned region = 0; region < volume->record.regions; region++)
        sb_claim_drop(&volume->claims, &claims[region]);
    sb_workspace_return(volume, work);
    return replaced;
}

/* The flake is fetched once more, after another mirror's has been, so a passing error is none. */
static int prepare_rebuild(struct sb_volume *volume, struct sb_workspace *work,
                           struct sb_change *change)
{
    struct sb_span *spans = work->spans;
    const struct sb_span *source = NULL;
    bool any = false;
    sb_unlock(volume);
    for (unsigned i = 0; i < change->spans && !source; i++)
        if (sb_span_fetch(volume, work, &spans[i], work->block, true) == 0)
            source = &spans[i];
    for (struct sb_span *span = spans; source && span < spans + change->spans; span++) {
        span->flakes->error = 0;
        span->flakes->chosen =
            span != source && sb_span_fetch(volume, work, span, work->buffer, false) != 0;
        any |= span->flakes->chosen;
    }
    sb_lock(volume);
    if (!any)
        return -EALREADY;

    bool clean = source->flakes->entry.state == SB_CLEAN;
    for (unsigned i = 0; clean && i < change->spans; i++)
        if (spans[i].flakes->chosen)
            sb_span_set_state(&spans[i], 0, SB_CLEAN);
    change->plaintext = clean ? NULL : work->block;
    return 0;
}

static void rebuild(struct sb_volume *volume, unsigned regions, uint64_t first, unsigned count)
{
    unsigned rebuilt = 0;
    int rc = 0;
    for (unsigned i = 0; i < count && (rc == 0 || rc == -EALREADY); i++) {
        struct sb_change change = {regions, first + i, 1, .rebuilds = true,
                                   .prepare = prepare_rebuild};
        rc = sb_can_rebuild(volume, regions) ? sb_change_apply(volume, &change) : -EROFS;
        rebuilt += rc == 0;
    }
    if (rebuilt)
        SB_LOG_UNLOCKED(volume, SB_LOG_WARNING,
                        "%s: a mirror's damage at offset %" PRIu64 " has been rebuilt from another",
                        volume->store->name, first * SB_FLAKE_BYTES);
}

void sb_rebuild_leaves(struct sb_volume *volume, unsigned regions, uint64_t flake)
{
    uint64_t first = flake - flake % volume->layout.leaf_flakes;
    unsigned count =
        sb_leaf_part(volume, first, sb_region_flakes(&volume->record.region[0]) - first);
    if (replace_leaves(volume, regions, first, count))
        rebuild(volume, regions, first, count);
}

void sb_rebuild_flakes(struct sb_volume *volume, unsigned regions, uint64_t first, unsigned count)
{
    sb_rebuild_leaves(volume, regions, first);
    rebuild(volume, regions, first, count);
}
