/* Pacing: spacing scattered writes on a slow store, so that settling keeps up with them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct sb_pace {
    uint64_t flake_ns;      /* what moving one has taken lately */
    uint64_t last_flake_ns; /* and what it took the last time */
    uint64_t next_write_ns; /* when a writer may next start */
};

/* Takes in how long some flakes took to move. */
void sb_pace_note_move(struct sb_pace *pace, unsigned flakes, uint64_t ns);

bool sb_pace_store_is_slow(const struct sb_pace *pace);

/* Books a write, while `occupied` of the spares are, and says when it may start. */
uint64_t sb_pace_book(struct sb_pace *pace, unsigned flakes, uint64_t occupied, uint64_t spares,
                      uint64_t now_ns);
