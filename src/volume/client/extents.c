/* Which stretches of a disk hold data, and which are holes. */
#include <errno.h>

#include "volume/io/change.h"
#include "volume/regions/strategy.h"

/* Advances `*flake` through its leaf while flakes are as `is_data` says; false once one is not. */
static bool extend_in_leaf(struct sb_volume *volume, struct sb_workspace *work, uint64_t *flake,
                           uint64_t end, bool is_data)
{
    end = *flake + sb_leaf_part(volume, *flake, end - *flake);
    struct sb_page *leaf;
    if (sb_tree_get(volume, work, 0, *flake / volume->layout.leaf_flakes, &leaf) != 0) {
        /* What is unknown counts as data, so that a copy fails there and does not write zeros. */
        *flake = is_data ? end : *flake;
        return is_data;
    }
    while (*flake < end &&
           (sb_state_of(leaf->data + sb_entry_at(&volume->layout, *flake)) != SB_CLEAN) == is_data)
        ++*flake;
    sb_tree_put(volume, leaf);
    return *flake == end;
}

/* Where a stretch of data, or a hole, ends. It may stop short, to keep one call brief. */
static uint64_t end_of_extent(struct sb_volume *volume, struct sb_workspace *work, unsigned region,
                              uint64_t flake, uint64_t end, bool is_data)
{
    enum {
        MAX_LEAVES = 256
    };
    uint64_t base = sb_region_first_flake(&volume->record.region[region]);
    bool more = true;
    for (unsigned leaves = 0; more && flake < end && leaves < MAX_LEAVES; leaves++) {
        if (!is_data)
            sb_seek_written(volume, work, 1U << region, &flake, end);
        flake += base;
        more = flake < base + end && extend_in_leaf(volume, work, &flake, base + end, is_data);
        flake -= base;
    }
    return flake;
}

int sb_volume_extent(struct sb_volume *volume, unsigned disk, uint64_t length, uint64_t offset,
                     uint64_t *extent_length, bool *is_data)
{
    if (length == 0 || !sb_disk_has(volume, disk, length, offset))
        return -EINVAL;
    uint64_t first = offset / SB_FLAKE_BYTES;
    uint64_t end = sb_div_up(offset + length, SB_FLAKE_BYTES);

    SB_LOCKED(&volume->lock);
    struct sb_workspace *work = sb_workspace_take(volume);
    /* The last mirror is never destroyed, so it is not being emptied either. */
    unsigned region = 31U - (unsigned)__builtin_clz(sb_disk_regions(volume, disk));
    uint64_t stop = end_of_extent(volume, work, region, first, end, false);
    *is_data = stop == first;
    if (*is_data)
        stop = end_of_extent(volume, work, region, first + 1, end, true);
    sb_workspace_return(volume, work);

    *extent_length = SB_MIN(stop * SB_FLAKE_BYTES - offset, length);
    return 0;
}
