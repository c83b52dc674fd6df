/*
 * A span: neighbouring flakes of one leaf, claimed for one operation, which acts on those of them
 * that it has chosen. Reads, writes, moves and checks are all made of these steps:
 *
 *     under the lock      open                reserve                  install, close
 *     without it                  fetch                 seal, write
 *
 * New places become part of the volume only at install, after their writes have returned. So a
 * transaction can be closed at any moment, with nothing to wait for.
 */
#pragma once

#include "volume/tree/tree.h"

struct sb_span_flake {
    struct sb_entry entry; /* as opened; reserve and seal make it the one to install */
    uint64_t offset;       /* of the entry's place on the store */
    int error;             /* from fetch */
    bool chosen;
};

struct sb_span {
    unsigned region;
    uint64_t first;
    unsigned count;
    struct sb_claim claim;
    struct sb_page *leaf;
    struct sb_span_flake flakes[SB_MAX_LEAF_FLAKES];
    uint8_t extras[SB_WIDE_LEAF_FLAKES][SB_EXTRA_BYTES];
};

/* Under the lock; may wait. Claims the flakes, pins their leaf, and chooses them all. */
int sb_span_open(struct sb_volume *volume, struct sb_workspace *work, struct sb_span *span,
                 uint64_t first, unsigned count, bool exclusive);
void sb_span_close(struct sb_volume *volume, struct sb_span *span);

/* Under the lock. The same for a caller who has claimed and pinned already, and never closes it. */
void sb_span_view(const struct sb_volume *volume, struct sb_span *span, struct sb_page *leaf,
                  uint64_t first, unsigned count);

/* Fills in a span from a leaf of any commit, with no claim: enough for a fetch. */
void sb_span_decode(struct sb_span *span, const struct sb_layout *layout,
                    const struct sb_record *record, const uint8_t *leaf, uint32_t home,
                    uint64_t first, unsigned count);

/*
 * Reads and authenticates the chosen flakes, each to its position in `buffer`, and sets their
 * errors; returns the first. They stay sealed unless `decrypt`. A mismatch is read again
 * (medium.h).
 */
int sb_span_fetch(struct sb_volume *volume, struct sb_workspace *work, struct sb_span *span,
                  uint8_t *buffer, bool decrypt);

/* Whether all the flakes, which the caller has read, authenticate. If not, a fetch will say more.
 */
bool sb_span_is_authentic(struct sb_volume *volume, struct sb_workspace *work, struct sb_span *span,
                          uint8_t *buffer);

/* Without the lock. Logs the first flake that the fetch failed on. */
void sb_span_report(struct sb_volume *volume, const struct sb_span *span);

/* Under the lock. Whether Rule 1 lets flake `i` of the span be written at home. */
bool sb_span_home_is_free(const struct sb_span *span, unsigned i);

/* Under the lock. Points flake `i` at its home place, which must be free. */
void sb_span_send_home(const struct sb_volume *volume, struct sb_span *span, unsigned i);

enum sb_parking {
    SB_PARK_ANYWHERE,
    SB_PARK_STREAM,         /* borrow a spare, if one is free */
    SB_PARK_PATIENT_STREAM, /* rather wait for one than scatter */
};

/*
 * Under the lock. Finds a free place for each chosen flake of `spans[mine]`, or for none: -EAGAIN
 * if settling or a commit must make room first, -ENXIO if the spares are out of use. The other
 * spans are its mirrors, and those before it have their places.
 */
int sb_span_reserve(struct sb_volume *volume, struct sb_span *spans, unsigned count, unsigned mine,
                    enum sb_parking parking);
void sb_span_unreserve(struct sb_volume *volume, const struct sb_span *span);

/* Seals the chosen flakes into work->buffer, which `plaintext` may be. */
int sb_span_seal(struct sb_volume *volume, struct sb_workspace *work, struct sb_span *span,
                 unsigned cipher, const uint8_t *plaintext);

/* Writes the chosen flakes that hold data from work->buffer to their places. */
int sb_span_write(struct sb_volume *volume, struct sb_workspace *work, const struct sb_span *span);

/* Under the lock. Makes the chosen flakes' entries current, and lets go of their old places. */
void sb_span_install(struct sb_volume *volume, const struct sb_span *span);

/* Makes flake `i` lost. Its tag stays, so that its ciphertext can still be recognised. */
static inline void sb_span_give_up(struct sb_span *span, unsigned i)
{
    span->flakes[i].entry.state = SB_LOST;
}

static inline void sb_span_set_state(struct sb_span *span, unsigned i, enum sb_state state)
{
    span->flakes[i].entry = (struct sb_entry){.state = (uint8_t)state};
}
