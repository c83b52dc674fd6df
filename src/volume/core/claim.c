#include "volume/core/claim.h"

static bool is_blocked(const struct sb_claim *claim)
{
    for (const struct sb_claim *other = claim->earlier; other; other = other->earlier)
        if (other->first < claim->end && claim->first < other->end &&
            (other->exclusive || claim->exclusive))
            return true;
    return false;
}

void sb_claim_take(struct sb_claims *claims, pthread_mutex_t *lock, struct sb_claim *claim,
                   uint64_t first, uint64_t count, bool exclusive)
{
    *claim = (struct sb_claim){first, first + count, exclusive, claims->last, NULL};
    if (claims->last)
        claims->last->later = claim;
    claims->last = claim;
    while (is_blocked(claim))
        pthread_cond_wait(&claims->dropped, lock);
}

void sb_claim_drop(struct sb_claims *claims, struct sb_claim *claim)
{
    if (claim->earlier)
        claim->earlier->later = claim->later;
    if (claim->later) {
        claim->later->earlier = claim->earlier;
        pthread_cond_broadcast(&claims->dropped);
    } else {
        claims->last = claim->earlier;
    }
}
