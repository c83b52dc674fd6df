/* Growing: moving the tail out of the way, then adding nuggets and perhaps a level in one commit.
 */
#include <errno.h>
#include <inttypes.h>

#include "admin/admin.h"
#include "volume/commit/commit.h"
#include "volume/commit/new_tail.h"
#include "volume/core/store_io.h"
#include "volume/open/background.h"
#include "volume/space/spares.h"
#include "volume/tree/tree.h"

static enum sb_status check_size(const struct sb_volume *volume, uint64_t size,
                                 struct sb_error *error)
{
    const char *name = volume->store->name;
    uint64_t current = volume->record.region[0].size;
    if (volume->record.regions > 1)
        return sb_fail(error, SB_USAGE,
                       "%s has several regions, and cannot grow; move into a larger volume with %s",
                       name, sb_term(FROM));
    if (size > SB_MAX_VOLUME_BYTES)
        return sb_fail(error, SB_USAGE, "a volume is at most 1 PiB");
    if (sb_div_up(size, SB_FLAKE_BYTES) * SB_FLAKE_BYTES < current)
        return sb_fail(error, SB_USAGE,
                       "%s has %" PRIu64 " bytes, and cannot shrink to %" PRIu64
                       "; copy its files into a smaller volume",
                       name, current, size);
    return SB_OK;
}

/* More spares are worth having, but not at the price of a size that would fit without them. */
static struct sb_layout plan_layout(const struct sb_volume *volume, uint64_t nuggets)
{
    struct sb_layout layout = volume->layout;
    sb_layout_grow(&layout, volume->record.nuggets, nuggets);
    return volume->store->extendable ||
                   sb_layout_store_bytes(&layout, nuggets) <= volume->store->size
               ? layout
               : volume->layout;
}

static int add_spares(struct sb_volume *volume, const struct sb_layout *planned)
{
    struct sb_spares *spares = sb_spares_enlarge(volume->spares, planned->spares);
    if (!spares)
        return -ENOMEM;
    volume->spares = spares;
    for (unsigned i = volume->layout.spares; i < planned->spares; i++)
        volume->record.spare_slots[i] = (uint32_t)sb_first_spare_slot(planned, i);
    volume->record.added_spares = planned->added;
    sb_layout_set_added(&volume->layout, &planned->added);
    return 0;
}

static enum sb_status extend_store(struct sb_volume *volume, uint64_t needed,
                                   struct sb_error *error)
{
    struct sb_store *store = volume->store;
    if (needed > store->size && !store->extendable)
        return sb_fail(error, SB_USAGE,
                       "%s has %" PRIu64 " bytes, and that size needs %" PRIu64
                       "; enlarge it first",
                       store->name, store->size, needed);
    sb_unlock(volume);
    int rc = store->ops->extend(store, needed, false);
    if (rc == 0)
        rc = sb_barrier(volume); /* No record may be longer than the store. */
    sb_lock(volume);
    return rc ? sb_fail_errno(error, rc, "cannot extend %s", store->name) : SB_OK;
}

/* A page that repair gave up reaches to the end of the volume. Write it out, so that it stops. */
static int fix_last_nugget(struct sb_volume *volume, struct sb_workspace *work)
{
    uint64_t end = sb_level_pages(&volume->layout, volume->record.nuggets, 0);
    for (uint64_t leaf = end - sb_nugget_leaves(&volume->layout);; leaf++) {
        struct sb_page *page;
        int rc = sb_tree_seek(volume, work, SB_EXISTS, &leaf, end);
        if (rc || leaf == end)
            return rc;
        rc = sb_tree_get(volume, work, 0, leaf, &page);
        if (rc)
            return rc;
        sb_tree_dirty(volume, page);
        sb_tree_put(volume, page);
    }
}

enum sb_status sb_volume_grow(struct sb_volume *volume, uint64_t size, struct sb_error *error)
{
    sb_background_stop(volume);
    SB_LOCKED(&volume->lock);
    SB_TRY(sb_need_writable(volume, error));
    SB_TRY(check_size(volume, size, error));
    uint64_t nuggets = sb_div_up(size, SB_NUGGET_BYTES);
    struct sb_layout planned = plan_layout(volume, nuggets);
    SB_TRY(extend_store(volume, sb_layout_store_bytes(&planned, nuggets), error));

    int rc = sb_commit_changes(volume);
    if (rc == 0)
        SB_TRY(sb_move_tail(volume, error));
    if (rc == 0)
        rc = fix_last_nugget(volume, sb_own_workspace(volume, SB_SETTLER));
    if (rc == 0)
        rc = add_spares(volume, &planned);
    if (rc)
        return sb_fail_errno(error, rc, "cannot grow %s%s", volume->store->name,
                             rc == -EBADMSG ? ", which sb-ctl verify should check" : "");

    volume->record.nuggets = nuggets;
    volume->record.region[0].size = sb_div_up(size, SB_FLAKE_BYTES) * SB_FLAKE_BYTES;
    while (sb_tree_top(volume) < sb_top_level(&volume->layout, nuggets))
        sb_tree_deepen(volume);
    return sb_commit_and_bump(volume, error);
}
