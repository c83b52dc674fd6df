#include "crypto/keys.h"

#include <assert.h>
#include <errno.h>
#include <sodium.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

#include "base/bytes.h"
#include "base/log.h"
#include "crypto/keys/deriver.h"

enum {
    LABEL_BYTES = 16,
    NONCE_BYTES = crypto_aead_xchacha20poly1305_ietf_NPUBBYTES,
    SECRET_ALIGNMENT = 64,
    AEAD_STACK_BYTES = 8 << 10, /* where libsodium's vector code spills keys and keystream */
    HASH_STACK_BYTES = 1 << 10,
};

enum sb_status sb_crypto_init(struct sb_error *error)
{
    if (sodium_init() < 0)
        return sb_fail(error, SB_IO, "cannot initialise libsodium");
    return SB_OK;
}

void sb_secret_lock(const void *secret, size_t size)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    if (mlock(secret, size) != 0 && !atomic_flag_test_and_set(&warned))
        sb_log(SB_LOG_WARNING,
               "cannot lock all keys in memory (%s), so they may be written to swap; raise the "
               "memory-lock limit (ulimit -l)",
               errno == ENOMEM || errno == EPERM ? "the limit is too low" : strerror(errno));
}

void *sb_secret_new(size_t size)
{
    if (size > SIZE_MAX - SECRET_ALIGNMENT)
        return NULL;
    /* libsodium ends the block at the guard page, so only a round size gives an aligned start. */
    size = (size + SECRET_ALIGNMENT - 1) / SECRET_ALIGNMENT * SECRET_ALIGNMENT;
    void *secret = sodium_malloc(size);
    if (!secret)
        return NULL;
    /* libsodium has tried, but does not tell of a failure. */
    sb_secret_lock(secret, size);
    return memset(secret, 0, size);
}

void sb_secret_free(void *secret)
{
    sodium_free(secret);
}

void sb_wipe(void *bytes, size_t length)
{
    sodium_memzero(bytes, length);
}

__attribute__((noinline, no_sanitize_address)) void sb_wipe_stack(size_t length)
{
    uint8_t stack[length];
    sodium_memzero(stack, length);
}

void sb_random(void *bytes, size_t length)
{
    randombytes_buf(bytes, length);
}

bool sb_equal(const void *a, const void *b, size_t length)
{
    /* Tags and keys have functions that do not go a byte at a time. */
    if (length == crypto_verify_16_BYTES)
        return crypto_verify_16(a, b) == 0;
    if (length == crypto_verify_32_BYTES)
        return crypto_verify_32(a, b) == 0;
    return sodium_memcmp(a, b, length) == 0;
}

void sb_hash(uint8_t hash[static SB_HASH_BYTES], const void *message, size_t length)
{
    crypto_generichash_blake2b(hash, SB_HASH_BYTES, message, length, NULL, 0);
}

static void put_label(uint8_t zeros[static LABEL_BYTES], const char *label)
{
    size_t length = strlen(label);
    assert(length <= LABEL_BYTES);
    memcpy(zeros, label, length);
}

void sb_derive(uint8_t out[static SB_KEY_BYTES], const uint8_t key[static SB_KEY_BYTES],
               const char *label, const void *fields, size_t length)
{
    uint8_t padded[LABEL_BYTES] = {0};
    put_label(padded, label);

    crypto_generichash_blake2b_state state;
    crypto_generichash_blake2b_init(&state, key, SB_KEY_BYTES, SB_KEY_BYTES);
    crypto_generichash_blake2b_update(&state, padded, LABEL_BYTES);
    crypto_generichash_blake2b_update(&state, fields, length);
    crypto_generichash_blake2b_final(&state, out, SB_KEY_BYTES);
    sb_wipe(&state, sizeof(state));
    sb_wipe_stack(HASH_STACK_BYTES);
}

void sb_crypt_once(uint8_t *out, const uint8_t *in, size_t length,
                   const uint8_t key[static SB_KEY_BYTES])
{
    static const uint8_t nonce[crypto_stream_chacha20_ietf_NONCEBYTES];
    crypto_stream_chacha20_ietf_xor(out, in, length, nonce, key);
}

void sb_deriver_derive(struct sb_deriver *deriver, uint8_t out[static SB_KEY_BYTES],
                       const uint8_t key[static SB_KEY_BYTES], const char *label,
                       const void *fields, size_t length)
{
    const struct sb_blake2b_kernel *kernel = sb_kernels()->blake2b;
    if (!kernel || length > SB_SHORT_BYTES - LABEL_BYTES) {
        sb_derive(out, key, label, fields, length);
        return;
    }
    if (!deriver->keyed || !sb_equal(deriver->key, key, SB_KEY_BYTES)) {
        memcpy(deriver->key, key, SB_KEY_BYTES);
        kernel->absorb_key(deriver->state, key);
        deriver->keyed = true;
    }
    uint8_t message[SB_SHORT_BYTES] = {0};
    put_label(message, label);
    memcpy(message + LABEL_BYTES, fields, length);
    kernel->finish(out, deriver->state, message, LABEL_BYTES + length);
    sb_wipe_stack(SB_SHALLOW_STACK_BYTES);
}

void sb_wrap(uint8_t wrapped[static SB_WRAPPED_BYTES], const uint8_t secret[static SB_KEY_BYTES],
             const uint8_t key[static SB_KEY_BYTES], const void *context, size_t length)
{
    sb_random(wrapped, NONCE_BYTES);
    crypto_aead_xchacha20poly1305_ietf_encrypt(wrapped + NONCE_BYTES, NULL, secret, SB_KEY_BYTES,
                                               context, length, NULL, wrapped, key);
    sb_wipe_stack(AEAD_STACK_BYTES);
}

bool sb_unwrap(uint8_t secret[static SB_KEY_BYTES], const uint8_t wrapped[static SB_WRAPPED_BYTES],
               const uint8_t key[static SB_KEY_BYTES], const void *context, size_t length)
{
    bool authentic = crypto_aead_xchacha20poly1305_ietf_decrypt(
                         secret, NULL, NULL, wrapped + NONCE_BYTES, SB_WRAPPED_BYTES - NONCE_BYTES,
                         context, length, wrapped, key) == 0;
    sb_wipe_stack(AEAD_STACK_BYTES);
    return authentic;
}
