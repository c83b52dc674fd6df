/* Replacing the master key: header, record and counter change over as one, through any cut. */
#pragma once

#include "format/succession.h"
#include "volume/volume.h"

/*
 * Under the lock; may wait. No rekey may be under way. Afterwards all that is sealed is of the new
 * generation, and the record says that a rekey has begun. That can be so after a failure too.
 */
enum sb_status sb_change_over(struct sb_volume *volume, const struct sb_succession *succession,
                              struct sb_error *error);
