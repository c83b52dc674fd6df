/* XTS in extended requests. Most of this needs AF_ALG, so test/guest runs it again. */
#include "support/unit.h"

#include <errno.h>
#include <sys/socket.h>

#include "base/util.h"
#include "crypto/ciphers/af_alg.h"
#include "crypto/ciphers/chacha.h"
#include "crypto/ciphers/evp.h"

enum {
    FLAKES = 32,
    FIRST = 100,
    SECTOR_BYTES = 512
};

static unsigned requests;
static int failure;

/* glibc renames sendmsg where a 32-bit system has 64-bit time. */
#ifdef __USE_TIME_BITS64
#define SENDMSG(prefix) prefix##__sendmsg64
#else
#define SENDMSG(prefix) prefix##sendmsg
#endif
ssize_t SENDMSG(__real_)(int fd, const struct msghdr *message, int flags);
ssize_t SENDMSG(__wrap_)(int fd, const struct msghdr *message, int flags)
{
    requests++;
    errno = failure;
    return failure ? -1 : SENDMSG(__real_)(fd, message, flags);
}

/* 1: open as usual. Otherwise the result, with no socket behind it. */
static int pretended_open = 1;

__typeof__(sb_ecb_open) __real_sb_ecb_open, __wrap_sb_ecb_open;
int __wrap_sb_ecb_open(struct sb_ecb *ecb)
{
    *ecb = (struct sb_ecb){-1, -1};
    return pretended_open == 1 ? __real_sb_ecb_open(ecb) : pretended_open;
}

static struct sb_error error;
static struct sb_engine *openssl, *kernel;
static uint8_t key[SB_KEY_BYTES], tags[FLAKES][SB_TAG_BYTES], expected_tags[FLAKES][SB_TAG_BYTES];
static uint8_t plain[FLAKES * SB_FLAKE_BYTES], expected[sizeof(plain)], got[sizeof(plain)];
static bool bad[FLAKES];

static const struct sb_cipher *xts(void)
{
    return sb_cipher_by_id(SB_AES_256_XTS);
}

/* Seals new data under a new key with OpenSSL. */
static void prepare(void)
{
    if (!kernel) {
        print_message("%s\n", error.message);
        skip();
    }
    sb_random(key, sizeof(key));
    sb_random(plain, sizeof(plain));
    requests = 0;
    struct sb_run run = {key, FIRST, FLAKES, plain, expected, expected_tags, NULL};
    assert_int_equal(sb_cipher_seal(openssl, xts(), &run), 0);
    assert_int_equal(requests, 0);
}

static void an_unknown_engine_is_refused(void **state)
{
    (void)state;
    struct sb_error refusal;
    assert_int_equal(sb_engine_choose_xts("afalg", &refusal), SB_USAGE);
    assert_non_null(strstr(refusal.message, "af-alg"));
}

static void the_kernel_gives_the_same_bytes_as_openssl(void **state)
{
    (void)state;
    for (unsigned turn = 0; turn < 3; turn++) {
        prepare();
        struct sb_run run = {key, FIRST, FLAKES, plain, got, tags, NULL};
        assert_int_equal(sb_cipher_seal(kernel, xts(), &run), 0);
        assert_memory_equal(got, expected, sizeof(got));
        assert_memory_equal(tags, expected_tags, sizeof(tags));
        if (turn == 1)
            sb_engine_forget(kernel);
        run.in = got;
        assert_int_equal(sb_cipher_open(kernel, xts(), &run, bad), 0);
        assert_memory_equal(got, plain, sizeof(got));
    }
}

static void xor_tweaks(uint8_t *flake, const uint8_t *first)
{
    uint8_t tweak[16];
    memcpy(tweak, first, sizeof(tweak));
    for (size_t at = 0; at < SB_FLAKE_BYTES; at += 16) {
        unsigned carry = tweak[15] & 0x80 ? 0x87 : 0;
        for (size_t i = 0; i < 16; i++) {
            flake[at + i] ^= tweak[i];
            unsigned doubled = tweak[i] << 1;
            tweak[i] = doubled ^ carry;
            carry = doubled >> 8;
        }
    }
}

/* The same ciphertext the usual way. Its tweaks are also made in software, to be fair. */
static void seal_by_sectors(void)
{
    uint8_t keys[SB_STREAM_KEY_BYTES];
    struct sb_ecb ecb;
    EVP_CIPHER_CTX *tweaker = NULL;
    sb_chacha_block(keys, key, 256);
    assert_int_equal(sb_ecb_open(&ecb), 0);
    assert_int_equal(sb_ecb_key(&ecb, keys), 0);
    assert_true(sb_evp_start(&tweaker, "AES-256-ECB"));
    assert_int_equal(sb_evp_key(tweaker, keys + SB_KEY_BYTES, true), 0);

    memcpy(got, plain, sizeof(got));
    for (size_t i = 0; i < FLAKES; i++) {
        uint8_t tweak[32] = {FIRST + i}, *flake = got + i * SB_FLAKE_BYTES;
        assert_true(EVP_CipherUpdate(tweaker, tweak, &(int){0}, tweak, 16));
        xor_tweaks(flake, tweak);
        for (size_t at = 0; at < SB_FLAKE_BYTES; at += SECTOR_BYTES)
            assert_int_equal(sb_ecb_crypt(&ecb, flake + at, SECTOR_BYTES, true), 0);
        xor_tweaks(flake, tweak);
    }
    EVP_CIPHER_CTX_free(tweaker);
    sb_ecb_close(&ecb);
}

static void a_flake_takes_one_request_instead_of_eight(void **state)
{
    (void)state;
    prepare();
    seal_by_sectors();
    assert_memory_equal(got, expected, sizeof(got));
    unsigned by_sectors = requests;

    requests = 0;
    struct sb_run run = {key, FIRST, FLAKES, plain, got, tags, NULL};
    assert_int_equal(sb_cipher_seal(kernel, xts(), &run), 0);
    print_message("%d flakes: %u extended requests, %u by sectors\n", FLAKES, requests, by_sectors);
    assert_int_equal(requests, FLAKES);
    assert_int_equal(by_sectors, 8 * requests);
}

static void a_failed_request_condemns_no_flake(void **state)
{
    (void)state;
    prepare();
    struct sb_run run = {key, FIRST, FLAKES, expected, got, expected_tags, NULL};
    failure = EBADMSG;
    assert_int_equal(sb_cipher_open(kernel, xts(), &run, bad), -EIO);
    assert_true(sb_is_zero(got, sizeof(got)));
    failure = ENOMEM;
    assert_int_equal(sb_cipher_seal(kernel, xts(), &run), -ENOMEM);
    failure = 0;
    assert_int_equal(sb_cipher_open(kernel, xts(), &run, bad), 0);
    assert_memory_equal(got, plain, sizeof(got));
}

/* Linux 7.3 answers ENOENT to a process that has given up its capabilities. */
static void a_refusal_after_the_choice_is_named(void **state)
{
    (void)state;
    pretended_open = 0;
    assert_int_equal(sb_engine_choose_xts("af-alg", &error), SB_OK);
    assert_int_equal(sb_engine_check(&error), SB_OK);
    pretended_open = -ENOENT;
    assert_null(sb_engine_new());
    assert_int_equal(sb_engine_check(&error), SB_IO);
    assert_non_null(strstr(error.message, "af_alg_restrict"));
    pretended_open = 1;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_unknown_engine_is_refused),
        cmocka_unit_test(the_kernel_gives_the_same_bytes_as_openssl),
        cmocka_unit_test(a_flake_takes_one_request_instead_of_eight),
        cmocka_unit_test(a_failed_request_condemns_no_flake),
        cmocka_unit_test(a_refusal_after_the_choice_is_named),
    };
    if (sb_crypto_init(&error) != SB_OK)
        return 1;
    openssl = sb_engine_new();
    if (sb_engine_choose_xts("af-alg", &error) == SB_OK)
        kernel = sb_engine_new();
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    sb_engine_free(openssl);
    sb_engine_free(kernel);
    return failed;
}
