/* The ciphers: every one seals 4 KiB flakes, and gives each a 16-byte tag. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "crypto/keys.h"

enum {
    SB_FLAKE_BYTES = 4096,
    SB_TAG_BYTES = 16,
    SB_EXTRA_BYTES = 184, /* what a cipher with expanded output adds to a flake */
};

/* These numbers are on disk. */
enum sb_cipher_id {
    SB_CHACHA20 = 0,
    SB_CHACHA12 = 1,
    SB_CHACHA8 = 2,
    SB_SALSA20 = 3,
    SB_SALSA12 = 4,
    SB_SALSA8 = 5,
    SB_HC128 = 6,
    SB_HC256 = 7,
    SB_RABBIT = 8,
    SB_SOSEMANUK = 9,
    SB_AES_256_CTR = 10,
    SB_AES_256_XTS = 11,
    SB_AES_256_GCM = 12,
    SB_FREESTYLE_FAST = 13,
    SB_FREESTYLE_BALANCED = 14,
    SB_FREESTYLE_SECURE = 15,
    SB_CIPHER_COUNT,
};

struct sb_cipher_ops;

struct sb_cipher {
    enum sb_cipher_id id;
    const char *name;
    unsigned key_bits;
    double rounds;   /* relative to the standard of its family */
    bool randomized; /* the same input seals to different output */
    bool expanded;   /* it needs SB_EXTRA_BYTES for each flake, and so wide records */
    bool trusted;    /* fit for real data; the others are for research */
    const struct sb_cipher_ops *ops;
};

/* NULL if there is no such cipher. A name may be in either case. */
const struct sb_cipher *sb_cipher_by_id(unsigned id);
const struct sb_cipher *sb_cipher_by_name(const char *name);

/*
 * The contexts of all ciphers, kept between calls. One thread at a time may use an engine.
 *
 * Making one may read OpenSSL's configuration. After that, sealing with Freestyle calls
 * getrandom(), and an "af-alg" engine calls setsockopt(), accept4(), sendmsg(), read() and close()
 * on the AF_ALG socket that it was made with. Sealing, opening and forgetting make no other system
 * call, save a futex() at first use. Freeing calls close(), mprotect(), madvise(), munlock() and
 * munmap().
 */
struct sb_engine;

struct sb_engine *sb_engine_new(void); /* NULL on failure */
void sb_engine_free(struct sb_engine *engine);

/* Names what OpenSSL or the kernel withholds from an engine. If nothing, only memory can lack. */
enum sb_status sb_engine_check(struct sb_error *error);

/* Wipes all that the engine remembers of past keys. */
void sb_engine_forget(struct sb_engine *engine);

/* sb_derive(), but quicker while `key` stays the same. The engine remembers it. No field is secret.
 */
void sb_engine_derive(struct sb_engine *engine, uint8_t out[static SB_KEY_BYTES],
                      const uint8_t key[static SB_KEY_BYTES], const char *label, const void *fields,
                      size_t length);

/* Chooses how engines made from now on do aes-256-xts: "openssl", as at first, or "af-alg". */
enum sb_status sb_engine_choose_xts(const char *name, struct sb_error *error);

/* Neighbouring flakes under one key. `in` and `out` are the same buffer, or do not overlap. */
struct sb_run {
    const uint8_t *key; /* SB_KEY_BYTES */
    unsigned index;     /* the first flake's index in its nugget: its nonce */
    unsigned count;     /* index + count <= 256 */
    const uint8_t *in;
    uint8_t *out;
    uint8_t (*tags)[SB_TAG_BYTES];
    uint8_t (*extras)[SB_EXTRA_BYTES]; /* used by expanded ciphers only */
};

/* Fills in out, tags and extras. The caller never seals twice with one key and index. */
int sb_cipher_seal(struct sb_engine *engine, const struct sb_cipher *cipher,
                   const struct sb_run *run);

/*
 * Authenticates and decrypts; with `out` NULL, only authenticates. Any part of a sealed run opens
 * alone. A flake that does not authenticate comes out as zeros and has its entry of `bad` set; the
 * other entries are cleared. Returns 0, -EBADMSG if any was bad, or another negative errno if the
 * engine failed, which says nothing of the flakes.
 */
int sb_cipher_open(struct sb_engine *engine, const struct sb_cipher *cipher,
                   const struct sb_run *run, bool *bad);

/* Measures one core for about `milliseconds` each way, in bytes a second. 0 or a negative errno. */
int sb_cipher_measure(const struct sb_cipher *cipher, unsigned milliseconds, double *seal_speed,
                      double *open_speed);
