/*
 * Transactions and their commits. One commit is in flight at a time, run by whichever thread holds
 * the commit token, while clients write into the next transaction.
 *
 * Everything here is called under the lock, and what runs a commit may wait.
 */
#pragma once

#include <pthread.h>

#include "volume/record.h"

struct sb_link;
struct sb_page;
struct sb_work;

struct sb_commit {
    /* Transactions are numbered from 1 at every open. */
    uint64_t open;        /* takes changes */
    uint64_t finished;    /* the last that is durable */
    uint64_t last_client; /* the last that a flush must cover */
    uint64_t changed_at;  /* when the open one first changed, or 0 */
    uint64_t unbumped_at; /* when the oldest change that no bump covers was made, or 0 */
    uint64_t open_bytes;  /* written in the open one */
    bool must_bump;       /* with the open one, whatever the mode */
    struct sb_flush *waiters;
    uint64_t last_duration_ns;

    bool running; /* the token */
    pthread_cond_t idle;
    pthread_t thread;
    bool has_thread;
    pthread_cond_t wake;

    /* The commit in flight; the token's holder uses these without the lock. */
    bool in_flight, sealed, bumps;
    bool durable; /* its barrier has returned, and only its bump is in doubt */
    struct sb_record record;
    struct sb_page **pages; /* children before parents */
    struct sb_link *links;  /* their new records */
    size_t page_count;
    uint8_t *snapshots;
    struct sb_io *ios;
    size_t io_count;
    uint8_t encoded[SB_RECORD_MAX_BYTES];
    size_t encoded_length;

    /* The last finished commit; these change only with both the token and the lock. */
    struct sb_record last;
    unsigned last_place;
    bool last_confirmed;  /* its barrier returned, so both of its copies should be there */
    bool last_wants_mark; /* only the counter knows that all it wrote is there */
    bool unmarked;        /* no mark says any longer that the volume is closed */
    uint64_t highest_version;
    struct sb_counter_value anchor; /* what the counter holds */
};

int sb_commit_init(struct sb_volume *volume);
void sb_commit_destroy(struct sb_volume *volume);

/* The token also serialises everything else that touches the header, the records or the counter. */
void sb_commit_take_token(struct sb_volume *volume);
void sb_commit_return_token(struct sb_volume *volume);

/* Says that the open transaction is not empty. */
void sb_commit_note_change(struct sb_volume *volume);

/* Runs or waits for commits until `transaction` has finished. The caller holds no claim. */
int sb_commit_through(struct sb_volume *volume, uint64_t transaction);

/* The same for all that has changed so far; with nothing, it costs no I/O. */
int sb_commit_changes(struct sb_volume *volume);

/*
 * Rule 2: the commit that an open follows may have been cut off with its bump on the way. This
 * repeats that bump before any later record, or it could still land and name a record that is gone.
 * It runs before the volume is shared, and needs no lock.
 */
enum sb_status sb_commit_catch_up(struct sb_volume *volume, struct sb_error *error);

/* Commits even if nothing has changed, and bumps in any mode. */
enum sb_status sb_commit_and_bump(struct sb_volume *volume, struct sb_error *error);

/* Takes a workspace whose holder may change the tree, first committing if too much is dirty. */
int sb_commit_admit(struct sb_volume *volume, struct sb_work **work);
int sb_commit_make_room(struct sb_volume *volume);

/* With the token, and without the lock. Writes the mark that says that this commit finished. */
void sb_commit_mark(struct sb_volume *volume, const struct sb_record *record);

/*
 * Before a volume that has just committed nothing is freed; needs no lock. Only this marks an
 * empty commit, so the next open knows by that mark that no write is still on its way.
 */
void sb_commit_mark_closed(struct sb_volume *volume);

/* Answers the waiters of finished transactions, and with `failure` all the others too. */
void sb_commit_answer(struct sb_volume *volume, int failure);
