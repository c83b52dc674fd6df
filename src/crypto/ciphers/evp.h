/* OpenSSL's cipher contexts, made once and then only given new keys and nonces. */
#pragma once

#include <errno.h>
#include <openssl/evp.h>

#include "crypto/ops.h"

static inline enum sb_status sb_evp_missing(const char *name, struct sb_error *error)
{
    return sb_fail(error, SB_IO,
                   "OpenSSL does not offer %s: its configuration (openssl.cnf, or OPENSSL_CONF) "
                   "must allow the default provider, which FIPS mode does not",
                   name);
}

static inline enum sb_status sb_evp_check(const char *name, struct sb_error *error)
{
    EVP_CIPHER *cipher = EVP_CIPHER_fetch(NULL, name, NULL);
    enum sb_status status = cipher ? SB_OK : sb_evp_missing(name, error);
    EVP_CIPHER_free(cipher);
    return status;
}

/* The caller frees `*context`, whatever the result. */
static inline bool sb_evp_start(EVP_CIPHER_CTX **context, const char *name)
{
    EVP_CIPHER *cipher = EVP_CIPHER_fetch(NULL, name, NULL);
    *context = EVP_CIPHER_CTX_new();
    bool started = cipher && *context && EVP_CipherInit_ex2(*context, cipher, NULL, NULL, 1, NULL);
    EVP_CIPHER_free(cipher);
    return started;
}

static inline int sb_evp_key(EVP_CIPHER_CTX *context, const uint8_t *key, bool sealing)
{
    return EVP_CipherInit_ex2(context, NULL, key, NULL, sealing, NULL) ? 0 : -EIO;
}

/* One flake, in the direction given with the key. */
static inline int sb_evp_crypt(EVP_CIPHER_CTX *context, const uint8_t *iv, uint8_t *out,
                               const uint8_t *in)
{
    int length = 0;
    bool done = EVP_CipherInit_ex2(context, NULL, NULL, iv, -1, NULL) &&
                EVP_CipherUpdate(context, out, &length, in, SB_FLAKE_BYTES);
    return done && length == SB_FLAKE_BYTES ? 0 : -EIO;
}

/* Overwrites the key schedule, and the keystream block that a stream mode keeps. */
static inline void sb_evp_forget(EVP_CIPHER_CTX *context)
{
    /* XTS refuses a key whose halves are equal. */
    static const uint8_t blank[SB_STREAM_KEY_BYTES] = {1};
    uint8_t out[32];
    int length = 0;
    if (EVP_CipherInit_ex2(context, NULL, blank, blank, 1, NULL))
        (void)EVP_CipherUpdate(context, out, &length, blank, 16);
}
