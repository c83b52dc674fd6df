/* Keeping the mirrors of a flake far apart on the store. Everything here is under the lock. */
#pragma once

#include "volume/space/span.h"
#include "volume/space/spares.h"

/* Whether the volume has mirrors to keep apart. */
static inline bool sb_spreads(const struct sb_volume *volume)
{
    return volume->layout.end && volume->record.strategy == SB_MIRRORED;
}

/* How far one slot is from another, up to SB_FAR. */
static inline unsigned sb_slot_gap(uint64_t a, uint64_t b)
{
    return (unsigned)SB_MIN(a > b ? a - b : b - a, SB_FAR);
}

/*
 * How far each spare is from the other mirrors of `spans[mine]`: from their homes, and from the
 * places that those before it have reserved.
 */
void sb_spread_measure(const struct sb_volume *volume, const struct sb_span *spans, unsigned count,
                       unsigned mine, struct sb_spread *spread);
