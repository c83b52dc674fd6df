#include "volume/core/claim.h"

static bool has_member_in(const struct sb_claim *claim, const struct sb_claim *range)
{
    size_t low = 0;
    for (size_t high = claim->member_count; low < high;) {
        size_t middle = (low + high) / 2;
        if (claim->members[middle] < range->first)
            low = middle + 1;
        else
            high = middle;
    }
    return low < claim->member_count && claim->members[low] < range->end;
}

static bool conflict(const struct sb_claim *a, const struct sb_claim *b)
{
    return a->first < b->end && b->first < a->end && (a->exclusive || b->exclusive) &&
           (!a->members || has_member_in(a, b)) && (!b->members || has_member_in(b, a));
}

/* A later claim is in the way only of an upgrade. */
static bool is_blocked(const struct sb_claim *claim)
{
    for (const struct sb_claim *other = claim->earlier; other; other = other->earlier)
        if (conflict(claim, other))
            return true;
    for (const struct sb_claim *other = claim->later; other; other = other->later)
        if (other->granted && conflict(claim, other))
            return true;
    return false;
}

static void await_grant(struct sb_claims *claims, pthread_mutex_t *lock, struct sb_claim *claim)
{
    if (is_blocked(claim)) {
        pthread_cond_t turn = PTHREAD_COND_INITIALIZER;
        claim->waiter = &turn;
        claims->waiting++;
        do
            pthread_cond_wait(&turn, lock);
        while (is_blocked(claim));
        claims->waiting--;
        claim->waiter = NULL;
        pthread_cond_destroy(&turn);
    }
    claim->granted = true;
}

static void enqueue(struct sb_claims *claims, pthread_mutex_t *lock, struct sb_claim *claim)
{
    claim->earlier = claims->last;
    if (claims->last)
        claims->last->later = claim;
    claims->last = claim;
    await_grant(claims, lock, claim);
}

void sb_claim_take(struct sb_claims *claims, pthread_mutex_t *lock, struct sb_claim *claim,
                   uint64_t first, uint64_t count, bool exclusive)
{
    *claim = (struct sb_claim){first, first + count, .exclusive = exclusive};
    enqueue(claims, lock, claim);
}

void sb_claim_take_scattered(struct sb_claims *claims, pthread_mutex_t *lock,
                             struct sb_claim *claim, const uint64_t *flakes, size_t count)
{
    *claim = (struct sb_claim){flakes[0], flakes[count - 1] + 1, flakes, count, .exclusive = false};
    enqueue(claims, lock, claim);
}

void sb_claim_upgrade(struct sb_claims *claims, pthread_mutex_t *lock, struct sb_claim *claim)
{
    claim->exclusive = true;
    claim->granted =
        false; /* It must not stand in the way of the earlier readers that it waits for. */
    await_grant(claims, lock, claim);
}

/* Wakes only those whose turn has come, so a drop that frees nobody makes no system call. */
void sb_claim_drop(struct sb_claims *claims, struct sb_claim *claim)
{
    if (claim->earlier)
        claim->earlier->later = claim->later;
    if (claim->later)
        claim->later->earlier = claim->earlier;
    else
        claims->last = claim->earlier;

    for (struct sb_claim *other = claims->last; other && claims->waiting; other = other->earlier)
        if (other->waiter && conflict(other, claim) && !is_blocked(other))
            pthread_cond_signal(other->waiter);
}
