/* Secrets: where they live, and how they are derived, wrapped and stretched. Thread-safe. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

enum {
    SB_KEY_BYTES = 32,
    SB_HASH_BYTES = 32,
    SB_WRAPPED_BYTES = 24 + SB_KEY_BYTES + 16, /* nonce, ciphertext, tag */
    SB_SALT_BYTES = 16,
};

/* Call before anything else in this module, as often as you like. */
enum sb_status sb_crypto_init(struct sb_error *error);

/* Keeps memory out of swap if the limit allows. The first time that it does not, it warns. */
void sb_secret_lock(const void *secret, size_t size);

/* Zeroed memory between guard pages, left out of core dumps, and locked in that way. */
void *sb_secret_new(size_t size);
/* Wipes and frees. NULL is ignored. */
void sb_secret_free(void *secret);

void sb_wipe(void *bytes, size_t length);
/* Wipes the stack below the caller, where the functions that it called may have spilled keys. */
void sb_wipe_stack(size_t length);
void sb_random(void *bytes, size_t length);
/* In constant time. */
bool sb_equal(const void *a, const void *b, size_t length);

/* BLAKE2b-256. */
void sb_hash(uint8_t hash[static SB_HASH_BYTES], const void *message, size_t length);

/* The KDF and the MAC: keyed BLAKE2b-256 of the label, padded with NULs to 16 bytes, and fields. */
void sb_derive(uint8_t out[static SB_KEY_BYTES], const uint8_t key[static SB_KEY_BYTES],
               const char *label, const void *fields, size_t length);

/* ChaCha20 with a nonce of zeros, for a key that encrypts nothing else. The caller adds a MAC. */
void sb_crypt_once(uint8_t *out, const uint8_t *in, size_t length,
                   const uint8_t key[static SB_KEY_BYTES]);

/* XChaCha20-Poly1305 under a random nonce. `context` is the associated data. */
void sb_wrap(uint8_t wrapped[static SB_WRAPPED_BYTES], const uint8_t secret[static SB_KEY_BYTES],
             const uint8_t key[static SB_KEY_BYTES], const void *context, size_t length);
bool sb_unwrap(uint8_t secret[static SB_KEY_BYTES], const uint8_t wrapped[static SB_WRAPPED_BYTES],
               const uint8_t key[static SB_KEY_BYTES], const void *context, size_t length);

/* Argon2id's costs. */
struct sb_cost {
    uint32_t memory_kib;
    uint32_t iterations;
    uint32_t lanes;
};

enum {
    SB_COST_MIN_MEMORY_KIB = 32,
    SB_COST_MAX_MEMORY_KIB = 4 << 20,
    SB_COST_MAX_LANES = 4,
};
/* Memory times iterations: what a forged header can make an open spend on one slot. */
#define SB_COST_MAX_WORK_KIB (UINT64_C(1) << 28)

bool sb_cost_valid(const struct sb_cost *cost);

/* What a user asks of a new key slot. A zero field means its default. */
struct sb_cost_request {
    uint32_t milliseconds; /* 2000 */
    uint32_t memory_kib;   /* at most 1 GiB, and half of the available memory */
    uint32_t iterations;   /* as many as fit the time; if given, nothing is measured */
};

enum sb_status sb_cost_tune(struct sb_cost *cost, const struct sb_cost_request *request,
                            struct sb_error *error);

/* Argon2id, perhaps in a child process. Too little memory is SB_NO_MEMORY, with the amount needed.
 */
enum sb_status sb_stretch(uint8_t key[static SB_KEY_BYTES], const void *passphrase, size_t length,
                          const uint8_t salt[static SB_SALT_BYTES], const struct sb_cost *cost,
                          struct sb_error *error);
