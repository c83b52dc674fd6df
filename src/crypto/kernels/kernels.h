/*
 * The vector code. The ciphers are written once, in chacha_lanes.h and gcm_lanes.h, and compiled
 * for each instruction set by a file that supplies the vector type. All give the same bytes, and
 * all but Freestyle's walk run in constant time.
 */
#pragma once

#include "crypto/cipher.h"

enum {
    SB_STATE_BYTES = 64,
    SB_STATE_WORDS = 16,
    SB_COUNTER_WORD = 12,
    SB_NONCE_WORD = 13,
    SB_SALSA_NONCE_WORD = 6,
    SB_SALSA_COUNTER_WORD = 8,
    SB_BATCH = 16, /* blocks; a multiple of every vector's lanes */
    SB_MOST_STOPS = 25,
    SB_AES_ROUNDS = 14,
    SB_GCM_LANES = 2, /* in the widest kernel */
    SB_GCM_POWERS = 16,
    SB_BLAKE2B_BLOCK_BYTES = 128,
    SB_BLAKE2B_STATE_BYTES = 64,
    SB_SHORT_WORDS = 5, /* the longest message that a BLAKE2b kernel takes */
    SB_SHORT_BYTES = 8 * SB_SHORT_WORDS,
};

/* Enough stack for a GCM or BLAKE2b kernel and its callers; a test checks that no key stays. */
#ifdef __OPTIMIZE__
#define SB_SHALLOW_STACK_BYTES (1 << 10)
#else
#define SB_SHALLOW_STACK_BYTES (6 << 10)
#endif

/* The rounds at which a Freestyle walk may stop. */
struct sb_schedule {
    uint32_t lowest, highest, step;
};

/* A batch of Freestyle walks, from states that differ in two words. */
struct sb_walks {
    const uint32_t *state;
    uint32_t peppers[SB_BATCH];  /* added to word 3 */
    uint32_t counters[SB_BATCH]; /* word 12 */
    uint32_t counter_mask;
    struct sb_schedule schedule;
    bool sealing;
    uint32_t ends[SB_BATCH];  /* where to end: a sealer's round, or an opener's hash */
    uint32_t found[SB_BATCH]; /* the result: the hash at that round, or the round of that hash */
};

/* XORs a flake with the keystream that starts at `state`. `rounds` is even, and not 0. */
typedef void sb_flake_kernel(uint8_t *out, const uint8_t *in, const uint32_t *state,
                             unsigned rounds);

struct sb_chacha_kernel {
    sb_flake_kernel *xor_flake;
    sb_flake_kernel *xor_salsa; /* for a state in Salsa's layout */
    /* SB_BATCH ChaCha20 blocks: that of `state`, and those with the next first nonce words. */
    void (*first_blocks)(uint8_t *out, const uint32_t *state);
    /* Returns a bit for each walk that found its end. XORs their keystream, unless `out` is NULL.
     */
    unsigned (*walk)(struct sb_walks *walks, uint8_t *out, const uint8_t *in);
};

/* RFC 8439's tag of one flake with no associated data, under a 32-byte one-time key. */
typedef void sb_poly1305_kernel(uint8_t *tag, const uint8_t *key, const uint8_t *flake);

/* An AES-256-GCM key, as the kernel that expanded it wants it. */
struct sb_gcm_key {
    _Alignas(32) uint8_t rounds[SB_AES_ROUNDS + 1][SB_GCM_LANES * 16];
    uint8_t powers[SB_GCM_POWERS][16], lowered[SB_GCM_POWERS][16]; /* the highest first */
};

/* One flake, with a 12-byte nonce and no associated data. It writes the tag that is due. */
typedef void sb_gcm_pass(const struct sb_gcm_key *key, const uint8_t *nonce, uint8_t *out,
                         const uint8_t *in, uint8_t *tag);

struct sb_gcm_kernel {
    void (*expand)(struct sb_gcm_key *key, const uint8_t *bytes);
    sb_gcm_pass *seal;
    sb_gcm_pass *open; /* decrypts whatever the tag, unless `out` is NULL */
};

/* What sb_chacha_block() gives. */
typedef void sb_block_kernel(uint8_t *block, const uint8_t *key, uint32_t index);

/* Keyed BLAKE2b-256. `message` is not empty, and is padded with zeros to SB_SHORT_BYTES. */
struct sb_blake2b_kernel {
    void (*absorb_key)(uint8_t *state, const uint8_t *key);
    void (*finish)(uint8_t *out, const uint8_t *state, const uint8_t *message, size_t length);
};

struct sb_kernels {
    const char *name;
    bool (*usable)(void);
    const struct sb_chacha_kernel *chacha;
    sb_poly1305_kernel *poly1305;            /* NULL leaves it to OpenSSL */
    bool beats_openssl;                      /* at ChaCha20 */
    const struct sb_gcm_kernel *gcm;         /* NULL leaves it to OpenSSL */
    sb_block_kernel *block;                  /* NULL leaves it to plain C */
    const struct sb_blake2b_kernel *blake2b; /* NULL leaves it to libsodium */
};

/* The set in use: the best that this processor runs. */
const struct sb_kernels *sb_kernels(void);

/*
 * For tests and benchmarks, while no engine is at work: switches to the nth best set that this
 * processor runs. Past the last, it returns false and goes back to the best.
 */
bool sb_kernels_choose(unsigned n);

extern const struct sb_chacha_kernel sb_chacha_avx512, sb_chacha_avx2, sb_chacha_neon,
    sb_chacha_portable;
extern const struct sb_gcm_kernel sb_gcm_vaes, sb_gcm_aesni;
extern const struct sb_blake2b_kernel sb_blake2b_avx2;
sb_block_kernel sb_block_avx2;
sb_poly1305_kernel sb_poly1305_ifma, sb_poly1305_avx2;
