/* The header and the commit record of an open volume: keeping their copies its own. */
#pragma once

#include "volume/volume.h"

/* A bit for each copy. */
enum {
    SB_HEADER_COPY_BITS = 0x3,
    SB_RECORD_COPY_BITS = 0xc,
};

struct sb_copies {
    unsigned foreign; /* read, and not this volume's */
    unsigned stale;   /* of those: an authentic header of another sequence number */
    unsigned unread;
    unsigned benign; /* might differ through nothing worse than a cut */
};

/* With the commit token, and without the lock. */
struct sb_copies sb_inspect_copies(struct sb_volume *volume);

/* At open. The keyring may be older than the header on the store. */
void sb_follow_headers(struct sb_volume *volume);

/* Under the lock; may wait. Rewrites each copy of the header that is not the current one. */
enum sb_status sb_heal_headers(struct sb_volume *volume, struct sb_error *error);

/*
 * Under the lock, with no clients; may wait. If both copies are right, wipes any other. It follows
 * a commit: until the tail has a record, the interim copy says why it has none.
 */
void sb_wipe_old_headers(struct sb_volume *volume);
