/*
 * The rekeying journal: which spare places are in use, and every decision about them. It knows no
 * disk and no threads; the volume calls it under its lock.
 */
#pragma once

#include "format/entry.h"
#include "format/record.h"
#include "volume/tree/held.h"

enum {
    SB_NO_SPARE = -1,
    SB_NO_PLACE = -1,
    SB_STREAMS = 16,
    SB_STREAM_FLAKES = 32, /* 128 KiB in sequence make a stream */
    SB_FAR = 5,            /* slots whose numbers differ by this much have 4 MiB between them */
};

/* For a mirror's flakes: how far each spare is from the other mirrors, up to SB_FAR. */
struct sb_spread {
    unsigned region;
    uint8_t gaps[SB_MAX_SPARES];
};

struct sb_spare {
    struct sb_bits taken;  /* by a parked flake, or by a write in progress */
    struct sb_bits parked; /* of those, by a flake whose entry says so */
    struct sb_held held;
    uint64_t borrower; /* a nugget, while it is lent */
    uint64_t last_use;
};

struct sb_stream {
    uint64_t next_flake, length, last_use;
};

struct sb_spares {
    unsigned count;
    int filling[SB_MAX_REGIONS]; /* where scattered writes go: to the first, but for mirrors */
    uint64_t clock;
    bool stirred;        /* see sb_spares_were_stirred() */
    bool known;          /* until every parked flake has been found, no place is known to be free */
    bool early;          /* settling is slow, so it starts sooner, and its commits do */
    struct sb_bits lent; /* these two have a bit for each spare */
    struct sb_bits changed; /* its parked flakes are not as the table has them */
    struct sb_stream streams[SB_STREAMS];
    struct sb_spare spare[SB_MAX_SPARES];
    uint64_t holders[][SB_NUGGET_FLAKES]; /* the flake in each taken place */
};

struct sb_census {
    unsigned free;     /* spares with every place free */
    unsigned draining; /* free after a commit */
    unsigned occupied; /* free only after settling */
};

/* One allocation, to be freed; or NULL. */
struct sb_spares *sb_spares_new(unsigned count);

/* Gives it more spares, all free. Like realloc(), it returns NULL and changes nothing if it fails.
 */
struct sb_spares *sb_spares_enlarge(struct sb_spares *spares, unsigned count);

/* Notes a write, and says whether it is part of a stream. */
bool sb_spares_note_write(struct sb_spares *spares, uint64_t flake, uint64_t count);

/*
 * The spare that is lent to a nugget. With `borrow`, one is lent if it has none and one is free.
 * Here and below, `spread` may be NULL.
 */
int sb_spares_loan(struct sb_spares *spares, uint64_t nugget, bool borrow,
                   const struct sb_spread *spread);

/* Takes the flake's own index in `loan` if that is free, or else any free place. */
int sb_spares_take(struct sb_spares *spares, int loan, uint64_t flake,
                   const struct sb_spread *spread);

/* Records that a flake's entry names this place. */
void sb_spares_found(struct sb_spares *spares, unsigned place, uint64_t flake);

/* Whether a spare has changed since this was last asked. */
bool sb_spares_take_change(struct sb_spares *spares, unsigned spare);

/* Makes every place free, so that they can be found again. None may be held. */
void sb_spares_forget(struct sb_spares *spares);

/* With `hold`, the place stays out of use until the open transaction has finished. */
void sb_spares_let_go(struct sb_spares *spares, unsigned place, bool hold);

/* Lets go of, and holds, the places of these flakes, whose entries are gone. */
void sb_spares_let_go_of(struct sb_spares *spares, uint64_t first, unsigned count);

/* The same, holding, for every flake of a range that is parked. */
void sb_spares_let_go_of_flakes(struct sb_spares *spares, uint64_t first, uint64_t count);

/* Holds all of a spare until the commit in flight has finished, if that commit empties it. */
bool sb_spares_hold_emptied(struct sb_spares *spares, unsigned spare);

/* With the commit token. Keeps writers out of a spare's free places, and says which those are. */
struct sb_bits sb_spares_hold_free(struct sb_spares *spares, unsigned spare);
void sb_spares_end_hold(struct sb_spares *spares, unsigned spare, const struct sb_bits *places);

void sb_spares_close_transaction(struct sb_spares *spares);
void sb_spares_finish_commit(struct sb_spares *spares);

struct sb_census sb_spares_census(const struct sb_spares *spares);
uint64_t sb_spares_taken(const struct sb_spares *spares);
bool sb_spares_any_held(const struct sb_spares *spares);

static inline void sb_spares_set_known(struct sb_spares *spares, bool known)
{
    spares->known = known;
}

static inline void sb_spares_set_early(struct sb_spares *spares, bool early)
{
    spares->early = early;
}

/* Whether the census may have changed since this was last asked. */
static inline bool sb_spares_were_stirred(struct sb_spares *spares)
{
    bool stirred = spares->stirred;
    spares->stirred = false;
    return stirred;
}

bool sb_spares_want_commit(const struct sb_spares *spares);
/* Settling starts late and then goes a long way, so that one commit frees many spares. */
bool sb_spares_want_settling(const struct sb_spares *spares, bool under_way);

/* Withdraws from use the occupied spare that was least recently written, except those in `skip`. */
int sb_spares_choose_victim(struct sb_spares *spares, const struct sb_bits *skip);

/* The flakes that are parked in some spares, in rising order. */
size_t sb_spares_list(const struct sb_spares *spares, const struct sb_bits *which,
                      uint64_t *flakes);

/* How many flakes a spare holds, if all are of one nugget and at their own index; otherwise 0. */
unsigned sb_spares_in_order(const struct sb_spares *spares, unsigned spare, uint64_t *nugget);

/* After an adoption the spare is the nugget's old home, with these places in use. */
void sb_spares_exchange(struct sb_spares *spares, unsigned spare, uint64_t nugget,
                        const struct sb_bits *taken, const struct sb_bits *held);
