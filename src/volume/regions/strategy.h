/*
 * Cipher strategies: which regions make up a disk, and what a switch of cipher means. Placement,
 * tree and commit know only regions.
 */
#pragma once

#include "volume/core/claim.h"
#include "volume/volume.h"

static inline bool sb_disk_has(const struct sb_volume *volume, unsigned disk, uint64_t length,
                               uint64_t offset)
{
    return disk < sb_volume_disks(volume) && offset <= sb_volume_size(volume, disk) &&
           length <= sb_volume_size(volume, disk) - offset;
}

/* A bit for each region that holds the disk. It never changes. */
unsigned sb_disk_regions(const struct sb_volume *volume, unsigned disk);

/* Under the lock. Waits until no operation is using the region's key or cipher. */
void sb_claim_region(struct sb_volume *volume, struct sb_claim *claim, unsigned number);

/* A panic on a volume that has its keys and no state. Without the lock. */
enum sb_status sb_panic_unopened(struct sb_volume *volume, struct sb_error *error);
