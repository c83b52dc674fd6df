/*
 * Cipher strategies: which regions make up a disk, and what a switch of cipher means. Placement,
 * tree and commit know only regions.
 */
#pragma once

#include "volume/claim.h"
#include "volume/volume.h"

/* A bit for each region that holds the disk. It never changes. */
unsigned sb_disk_regions(const struct sb_volume *volume, unsigned disk);

/* Under the lock. Waits until no operation is using the region's key or cipher. */
void sb_claim_region(struct sb_volume *volume, struct sb_claim *claim, unsigned number);

/* Commits so that no copy of the commit record is older than the current state. Under the lock. */
enum sb_status sb_overwrite_old_records(struct sb_volume *volume, struct sb_error *error);
