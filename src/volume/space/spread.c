#include "volume/space/spread.h"

static void avoid(const struct sb_volume *volume, struct sb_spread *spread, uint64_t slot)
{
    for (unsigned i = 0; i < volume->spares->count; i++)
        spread->gaps[i] =
            (uint8_t)SB_MIN(spread->gaps[i], sb_slot_gap(volume->record.spare_slots[i], slot));
}

void sb_spread_measure(const struct sb_volume *volume, const struct sb_span *spans, unsigned count,
                       unsigned mine, struct sb_spread *spread)
{
    spread->region = spans[mine].region;
    memset(spread->gaps, SB_FAR, sizeof(spread->gaps));
    for (unsigned other = 0; other < count; other++) {
        const struct sb_span *span = &spans[other];
        if (other == mine)
            continue;
        avoid(volume, spread,
              sb_home_slot(&volume->layout, span->first / SB_NUGGET_FLAKES,
                           sb_link_decode(sb_page_link(span->leaf)).home));

        unsigned last = SB_MAX_SPARES;
        for (const struct sb_span_flake *flake = span->flakes; flake < span->flakes + span->count;
             flake++) {
            bool stays = other < mine || !flake->chosen;
            unsigned spare = sb_place_spare(flake->entry.place);
            if (stays && flake->entry.state == SB_PARKED && spare != last)
                avoid(volume, spread, volume->record.spare_slots[last = spare]);
        }
    }
}
