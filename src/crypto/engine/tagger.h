/* RFC 8439's Poly1305 tags, for every cipher that has none of its own. */
#pragma once

#include <openssl/types.h>

#include "crypto/cipher.h"
#include "crypto/kernels/kernels.h"

struct sb_tagger {
    uint8_t one_time_keys[SB_BATCH][SB_STATE_BYTES];
    EVP_MAC_CTX *fallback;
};

bool sb_tagger_start(struct sb_tagger *tagger);
void sb_tagger_stop(struct sb_tagger *tagger);
void sb_tagger_forget(struct sb_tagger *tagger);

/*
 * Makes the tag of flake `i` of a run; `extra` may be NULL. Call it for every flake in order,
 * since the one-time keys are made in batches. Returns 0 or -EIO.
 */
int sb_tagger_next(struct sb_tagger *tagger, const struct sb_run *run, unsigned i,
                   uint8_t tag[static SB_TAG_BYTES], const uint8_t *ciphertext,
                   const uint8_t *extra);

/* That OpenSSL has what sb_tagger_start() needs. */
enum sb_status sb_tagger_check(struct sb_error *error);
