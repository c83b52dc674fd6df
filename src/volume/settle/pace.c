#include "volume/settle/pace.h"

#include "base/util.h"

enum {
    SLOW_FLAKE_NS = 50000, /* a move that takes longer than this is waiting for the store */
    MAX_PRESSURE = 8,
    MAX_RISE = 4,
};

/*
 * A store that stops for a while makes one move very long. Taken at its word, that move would hold
 * writers back for longer than the store did. So a great rise counts only once it has come twice.
 */
void sb_pace_note_move(struct sb_pace *pace, unsigned flakes, uint64_t ns)
{
    uint64_t believed = SB_MIN(ns / flakes, MAX_RISE * pace->last_flake_ns);
    pace->last_flake_ns = ns / flakes;
    pace->flake_ns = (3 * pace->flake_ns + believed) / 4;
}

bool sb_pace_store_is_slow(const struct sb_pace *pace)
{
    return pace->flake_ns > SLOW_FLAKE_NS;
}

/*
 * Each flake that is parked must be moved. So from half the spares occupied, writes are spaced by
 * a multiple of what a move takes: 1 at five eighths, and ever more towards three quarters. Writers
 * then find the rate that settling can keep up, and never run into a wall.
 */
uint64_t sb_pace_book(struct sb_pace *pace, unsigned flakes, uint64_t occupied, uint64_t spares,
                      uint64_t now_ns)
{
    uint64_t quarters = 4 * occupied;
    if (quarters <= 2 * spares)
        return now_ns;
    uint64_t gap = pace->flake_ns * MAX_PRESSURE;
    if (quarters < 3 * spares)
        gap = SB_MIN(gap, pace->flake_ns * (quarters - 2 * spares) / (3 * spares - quarters));
    uint64_t start = SB_MAX(pace->next_write_ns, now_ns);
    pace->next_write_ns = start + gap * flakes;
    return start;
}
