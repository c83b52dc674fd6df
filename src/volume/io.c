/* Clients' requests: any offset and length, cut into whole flakes of one leaf, and parts of one. */
#include <errno.h>

#include "volume/change.h"
#include "volume/state.h"
#include "volume/strategy.h"

/* The start of a range of bytes: whole flakes, or else part of one. */
struct piece {
    uint64_t flake;
    uint64_t flakes; /* 0 for a part */
    size_t at;
    uint64_t bytes;
};

static struct piece first_piece(uint64_t length, uint64_t offset)
{
    struct piece piece = {.flake = offset / SB_FLAKE_BYTES, .at = offset % SB_FLAKE_BYTES};
    piece.flakes = piece.at ? 0 : length / SB_FLAKE_BYTES;
    piece.bytes =
        piece.flakes ? piece.flakes * SB_FLAKE_BYTES : SB_MIN(length, SB_FLAKE_BYTES - piece.at);
    return piece;
}

static struct piece first_piece_in_leaf(const struct sb_volume *volume, uint64_t length,
                                        uint64_t offset)
{
    struct piece piece = first_piece(length, offset);
    if (piece.flakes) {
        piece.flakes = sb_leaf_part(volume, piece.flake, piece.flakes);
        piece.bytes = piece.flakes * SB_FLAKE_BYTES;
    }
    return piece;
}

static bool is_inside(const struct sb_volume *volume, unsigned disk, uint64_t length,
                      uint64_t offset)
{
    return disk < sb_volume_disks(volume) && offset <= sb_volume_size(volume, disk) &&
           length <= sb_volume_size(volume, disk) - offset;
}

static int for_client(int rc)
{
    return rc == -ENOTCONN ? -EIO : rc;
}

int sb_volume_read(struct sb_volume *volume, unsigned disk, void *buffer, size_t length,
                   uint64_t offset)
{
    if (!is_inside(volume, disk, length, offset))
        return -EINVAL;
    unsigned regions = sb_disk_regions(volume, disk);

    SB_LOCKED(&volume->lock);
    struct sb_work *work = sb_work_take(volume);
    int rc = 0;
    for (size_t done = 0; done < length && rc == 0;) {
        struct piece piece = first_piece_in_leaf(volume, length - done, offset + done);
        uint8_t *out = (uint8_t *)buffer + done;
        if (piece.flakes) {
            rc = sb_read_flakes(volume, work, regions, piece.flake, (unsigned)piece.flakes, out);
        } else {
            rc = sb_read_flakes(volume, work, regions, piece.flake, 1, work->block);
            if (rc == 0)
                memcpy(out, work->block + piece.at, (size_t)piece.bytes);
        }
        done += (size_t)piece.bytes;
    }
    sb_work_return(volume, work);

    volume->statistics.client_read_bytes += rc ? 0 : length;
    sb_convert_touch(volume, length, offset, true);
    return for_client(rc);
}

int sb_volume_write(struct sb_volume *volume, unsigned disk, const void *buffer, size_t length,
                    uint64_t offset)
{
    if (!is_inside(volume, disk, length, offset))
        return -EINVAL;
    unsigned regions = sb_disk_regions(volume, disk);

    SB_LOCKED(&volume->lock);
    uint64_t first = sb_region_first_flake(&volume->record.region[disk]) + offset / SB_FLAKE_BYTES;
    bool stream = sb_spares_note_write(&volume->spares, first, length / SB_FLAKE_BYTES);
    int rc = sb_is_writable(volume) ? 0 : -EROFS;
    for (size_t done = 0; done < length && rc == 0;) {
        struct piece piece = first_piece_in_leaf(volume, length - done, offset + done);
        const uint8_t *in = (const uint8_t *)buffer + done;
        struct sb_change change = {
            .regions = regions,
            .first = piece.flake,
            .count = (unsigned)piece.flakes,
            .stream = stream,
            .by_client = true,
            .plaintext = in,
        };
        rc = piece.flakes
                 ? sb_change_apply(volume, &change)
                 : sb_change_patch(volume, regions, piece.flake, piece.at, in, (size_t)piece.bytes);
        done += (size_t)piece.bytes;
    }

    volume->statistics.client_written_bytes += rc ? 0 : length;
    sb_convert_touch(volume, length, offset, false);
    return for_client(rc);
}

int sb_volume_zero(struct sb_volume *volume, unsigned disk, uint64_t length, uint64_t offset)
{
    if (!is_inside(volume, disk, length, offset))
        return -EINVAL;
    unsigned regions = sb_disk_regions(volume, disk);

    SB_LOCKED(&volume->lock);
    int rc = sb_is_writable(volume) ? 0 : -EROFS;
    for (uint64_t done = 0; done < length && rc == 0;) {
        struct piece piece = first_piece(length - done, offset + done);
        rc = piece.flakes ? sb_change_clean(volume, regions, piece.flake, piece.flakes)
                          : sb_change_patch(volume, regions, piece.flake, piece.at, NULL,
                                            (size_t)piece.bytes);
        done += piece.bytes;
    }
    return for_client(rc);
}

/* Advances `*flake` through its leaf while flakes are as `is_data` says; false once one is not. */
static bool extend_in_leaf(struct sb_volume *volume, struct sb_work *work, uint64_t *flake,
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
           (sb_state_of(leaf->data + sb_flake_at(&volume->layout, *flake)) != SB_CLEAN) == is_data)
        ++*flake;
    sb_tree_put(volume, leaf);
    return *flake == end;
}

/* Where a stretch of data, or a hole, ends. It may stop short, to keep one call brief. */
static uint64_t end_of_extent(struct sb_volume *volume, struct sb_work *work, unsigned region,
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
    if (length == 0 || !is_inside(volume, disk, length, offset))
        return -EINVAL;
    uint64_t first = offset / SB_FLAKE_BYTES;
    uint64_t end = sb_div_up(offset + length, SB_FLAKE_BYTES);

    SB_LOCKED(&volume->lock);
    struct sb_work *work = sb_work_take(volume);
    /* The last mirror is never destroyed, so it is not being emptied either. */
    unsigned region = 31U - (unsigned)__builtin_clz(sb_disk_regions(volume, disk));
    uint64_t stop = end_of_extent(volume, work, region, first, end, false);
    *is_data = stop == first;
    if (*is_data)
        stop = end_of_extent(volume, work, region, first + 1, end, true);
    sb_work_return(volume, work);

    *extent_length = SB_MIN(stop * SB_FLAKE_BYTES - offset, length);
    return 0;
}
