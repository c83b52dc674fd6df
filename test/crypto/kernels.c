/* Every set of vector kernels that this processor runs, against libsodium and OpenSSL. */
#include "support/unit.h"

#include <errno.h>
#include <openssl/evp.h>
#include <sodium.h>

#include "base/util.h"
#include "crypto/ciphers/chacha.h"

enum {
    FLAKES = 256
};

static void fill(void *bytes, size_t length)
{
    static uint8_t seed[randombytes_SEEDBYTES];
    sodium_increment(seed, sizeof(seed));
    randombytes_buf_deterministic(bytes, length, seed);
}

static void assert_run_is_rfc_8439(struct sb_engine *engine, unsigned index, unsigned count)
{
    static uint8_t plain[FLAKES * SB_FLAKE_BYTES + 64], sealed[sizeof(plain)];
    uint8_t key[SB_KEY_BYTES], tags[FLAKES][SB_TAG_BYTES];
    bool bad[FLAKES];
    struct sb_run run = {key, index, count, plain + count % 64, sealed + index % 64, tags, NULL};
    fill(key, sizeof(key));
    fill(plain, (size_t)count * SB_FLAKE_BYTES + 64);
    assert_int_equal(sb_cipher_seal(engine, sb_cipher_by_id(SB_CHACHA20), &run), 0);

    for (size_t i = 0; i < count; i++) {
        uint8_t expected[SB_FLAKE_BYTES + SB_TAG_BYTES];
        const uint8_t nonce[12] = {index + i};
        crypto_aead_chacha20poly1305_ietf_encrypt(expected, NULL, run.in + i * SB_FLAKE_BYTES,
                                                  SB_FLAKE_BYTES, NULL, 0, NULL, nonce, key);
        assert_true(memcmp(run.out + i * SB_FLAKE_BYTES, expected, SB_FLAKE_BYTES) == 0);
        assert_memory_equal(tags[i], expected + SB_FLAKE_BYTES, SB_TAG_BYTES);
    }
    run.in = run.out;
    assert_int_equal(sb_cipher_open(engine, sb_cipher_by_id(SB_CHACHA20), &run, bad), 0);
    assert_true(memcmp(run.out, plain + count % 64, (size_t)count * SB_FLAKE_BYTES) == 0);
}

static void chacha20_is_rfc_8439(void **state)
{
    (void)state;
    struct sb_engine *engine = sb_engine_new();
    for (unsigned n = 0; sb_kernels_choose(n); n++) {
        print_message("kernels: %s\n", sb_kernels()->name);
        for (unsigned count = 1; count <= 2 * SB_BATCH + 2; count++)
            assert_run_is_rfc_8439(engine, count * 37 % (FLAKES - count), count);
        assert_run_is_rfc_8439(engine, 0, FLAKES);
    }
    sb_engine_free(engine);
}

/* Called directly, because a set may leave 20 rounds to OpenSSL. */
static void the_chacha_kernels_match(void **state)
{
    (void)state;
    for (unsigned n = 0; sb_kernels_choose(n); n++) {
        uint8_t key[SB_KEY_BYTES], in[SB_FLAKE_BYTES], got[SB_FLAKE_BYTES],
            expected[SB_FLAKE_BYTES];
        uint32_t words[SB_STATE_WORDS];
        fill(key, sizeof(key));
        fill(in, sizeof(in));
        sb_chacha_state(words, key, 200);
        sb_kernels()->chacha->xor_flake(got, in, words, 20);
        crypto_stream_chacha20_ietf_xor(expected, in, sizeof(in), (uint8_t[12]){200}, key);
        assert_memory_equal(got, expected, sizeof(got));
    }
}

/* libsodium frowns on Salsa20/8, and so does our table. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

static void the_salsa_kernels_match(void **state)
{
    (void)state;
    __typeof__(crypto_stream_salsa20_xor) *const streams[] = {
        crypto_stream_salsa20_xor, crypto_stream_salsa2012_xor, crypto_stream_salsa208_xor};
    struct sb_engine *engine = sb_engine_new();
    for (unsigned n = 0; sb_kernels_choose(n); n++) {
        for (unsigned i = 0; i < SB_COUNT_OF(streams); i++) {
            uint8_t key[SB_KEY_BYTES], stream_key[SB_STATE_BYTES], tag[SB_TAG_BYTES];
            uint8_t in[SB_FLAKE_BYTES], got[SB_FLAKE_BYTES], expected[SB_FLAKE_BYTES];
            fill(key, sizeof(key));
            fill(in, sizeof(in));
            const struct sb_run run = {key, 200, 1, in, got, &tag, NULL};
            assert_int_equal(sb_cipher_seal(engine, sb_cipher_by_id(SB_SALSA20 + i), &run), 0);
            sb_chacha_block(stream_key, key, FLAKES);
            streams[i](expected, in, sizeof(in), (uint8_t[8]){200}, stream_key);
            assert_memory_equal(got, expected, sizeof(got));
        }
    }
    sb_engine_free(engine);
}

static void assert_poly1305_matches(const uint8_t *key, const uint8_t *flake)
{
    uint8_t message[SB_FLAKE_BYTES + 16] = {0}, got[SB_TAG_BYTES], expected[SB_TAG_BYTES];
    memcpy(message, flake, SB_FLAKE_BYTES);
    sb_put_le64(message + SB_FLAKE_BYTES + 8, SB_FLAKE_BYTES);
    crypto_onetimeauth_poly1305(expected, message, sizeof(message), key);
    for (unsigned n = 0; sb_kernels_choose(n); n++) {
        if (!sb_kernels()->poly1305)
            continue;
        sb_kernels()->poly1305(got, key, flake);
        assert_memory_equal(got, expected, sizeof(got));
    }
}

/* Long runs of ones and of zeros, which make the largest limbs and the longest carries. */
static void fill_with_extremes(uint8_t *bytes, size_t length, unsigned kind)
{
    fill(bytes, length);
    for (size_t i = 0; i < length; i++) {
        const uint8_t choices[] = {bytes[i],
                                   0,
                                   0xFF,
                                   bytes[i] < 8 ? bytes[i] : 0xFF,
                                   bytes[i] < 8 ? bytes[i] : 0,
                                   bytes[i] & 1 ? 0xFF : 0};
        bytes[i] = choices[kind];
    }
}

static void poly1305_matches_at_the_extremes(void **state)
{
    (void)state;
    uint8_t key[32], flake[SB_FLAKE_BYTES];
    for (unsigned trial = 0; trial < 216; trial++) {
        fill_with_extremes(flake, sizeof(flake), trial % 6);
        for (unsigned kind = 0; kind < 36; kind++) {
            fill_with_extremes(key, 16, kind % 6);
            fill_with_extremes(key + 16, 16, kind / 6);
            assert_poly1305_matches(key, flake);
        }
    }
}

/*
 * Chance never brings the sum near the prime. With r = 1 it is just the blocks added up: their 257
 * top bits give 2^128 + 320, the lengths 2^76, and three large blocks step it across 2^130 - 5.
 */
static void poly1305_matches_around_the_prime(void **state)
{
    (void)state;
    for (unsigned pad = 0; pad <= 0xFF; pad += 0xFF) {
        uint8_t key[32] = {1};
        memset(key + 16, (int)pad, 16);
        for (size_t block = 0; block + 3 <= SB_FLAKE_BYTES / 16; block += 11) {
            for (uint64_t below = 300; below < 340; below++) {
                uint8_t flake[SB_FLAKE_BYTES] = {0};
                memset(flake + 16 * block, 0xFF, 32);
                sb_put_le64(flake + 16 * block + 32, -below);
                sb_put_le64(flake + 16 * block + 40, UINT64_MAX - SB_FLAKE_BYTES);
                assert_poly1305_matches(key, flake);
            }
        }
    }
}

/* The first key is all zeros, and each later one differs from the last in one byte. */
static void an_engine_derives_what_libsodium_does(void **state)
{
    (void)state;
    for (unsigned n = 0; sb_kernels_choose(n); n++) {
        struct sb_engine *engine = sb_engine_new();
        uint8_t key[SB_KEY_BYTES] = {0}, message[16 + SB_SHORT_BYTES] = "label";
        for (size_t turn = 0; turn < 4 * sizeof(key); turn++) {
            for (size_t length = 0; length <= SB_SHORT_BYTES; length++) {
                uint8_t got[SB_KEY_BYTES], expected[SB_KEY_BYTES];
                fill(message + 16, SB_SHORT_BYTES);
                crypto_generichash(expected, sizeof(expected), message, 16 + length, key,
                                   sizeof(key));
                sb_engine_derive(engine, got, key, "label", message + 16, length);
                assert_memory_equal(got, expected, sizeof(got));
            }
            key[turn % sizeof(key)] ^= message[16] | 1;
            if (turn % 37 == 36)
                sb_engine_forget(engine);
        }
        sb_engine_free(engine);
    }
}

static void gcm_by_openssl(uint8_t *out, uint8_t *tag, const uint8_t *key, const uint8_t *nonce,
                           const uint8_t *in)
{
    EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
    int length;
    assert_true(EVP_EncryptInit_ex2(context, EVP_aes_256_gcm(), key, nonce, NULL) &&
                EVP_EncryptUpdate(context, out, &length, in, SB_FLAKE_BYTES) &&
                EVP_EncryptFinal_ex(context, out, &length) &&
                EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_GET_TAG, SB_TAG_BYTES, tag) > 0);
    EVP_CIPHER_CTX_free(context);
}

/* Every index, every alignment, and enough keys for each carry in the doubling of H. */
static void gcm_matches_openssl(void **state)
{
    (void)state;
    const struct sb_cipher *gcm = sb_cipher_by_id(SB_AES_256_GCM);
    struct sb_engine *engine = sb_engine_new();
    for (unsigned index = 0; index < FLAKES; index++) {
        uint8_t key[SB_KEY_BYTES], tag[SB_TAG_BYTES], expected_tag[SB_TAG_BYTES];
        uint8_t plain[SB_FLAKE_BYTES + 64], got[sizeof(plain)], expected[SB_FLAKE_BYTES];
        const uint8_t *in = plain + index / 4;
        bool bad;
        fill_with_extremes(key, sizeof(key), index < 36 ? index / 6 : 0);
        fill_with_extremes(plain, sizeof(plain), index % 6);
        gcm_by_openssl(expected, expected_tag, key, (uint8_t[12]){index}, in);

        for (unsigned n = 0; sb_kernels_choose(n); n++) {
            struct sb_run run = {key, index, 1, in, got + index % 64, &tag, NULL};
            assert_int_equal(sb_cipher_seal(engine, gcm, &run), 0);
            assert_true(memcmp(run.out, expected, SB_FLAKE_BYTES) == 0);
            assert_memory_equal(tag, expected_tag, SB_TAG_BYTES);
            run.in = run.out;
            assert_int_equal(sb_cipher_open(engine, gcm, &run, &bad), 0);
            assert_true(memcmp(run.out, in, SB_FLAKE_BYTES) == 0);
        }
    }
    sb_engine_free(engine);
}

/* With and without decrypting, which are different code. */
static void gcm_notices_a_change_to_any_byte(void **state)
{
    (void)state;
    const struct sb_cipher *gcm = sb_cipher_by_id(SB_AES_256_GCM);
    struct sb_engine *engine = sb_engine_new();
    uint8_t key[SB_KEY_BYTES], sealed[SB_FLAKE_BYTES + SB_TAG_BYTES], out[SB_FLAKE_BYTES];
    bool bad;
    fill(key, sizeof(key));
    fill(out, sizeof(out));
    gcm_by_openssl(sealed, sealed + SB_FLAKE_BYTES, key, (uint8_t[12]){7}, out);
    for (unsigned n = 0; sb_kernels_choose(n / 2); n++) {
        const struct sb_run run = {
            key, 7, 1, sealed, n % 2 ? out : NULL, (void *)(sealed + SB_FLAKE_BYTES), NULL};
        assert_int_equal(sb_cipher_open(engine, gcm, &run, &bad), 0);
        for (size_t at = 0; sb_kernels()->gcm && at < sizeof(sealed); at++) {
            sealed[at] ^= 1 << at / 16 % 8;
            assert_int_equal(sb_cipher_open(engine, gcm, &run, &bad), -EBADMSG);
            sealed[at] ^= 1 << at / 16 % 8;
        }
    }
    sb_engine_free(engine);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(chacha20_is_rfc_8439),
        cmocka_unit_test(the_chacha_kernels_match),
        cmocka_unit_test(the_salsa_kernels_match),
        cmocka_unit_test(poly1305_matches_at_the_extremes),
        cmocka_unit_test(poly1305_matches_around_the_prime),
        cmocka_unit_test(an_engine_derives_what_libsodium_does),
        cmocka_unit_test(gcm_matches_openssl),
        cmocka_unit_test(gcm_notices_a_change_to_any_byte),
    };
    struct sb_error error;
    return sb_crypto_init(&error) != SB_OK || cmocka_run_group_tests(tests, NULL, NULL);
}
