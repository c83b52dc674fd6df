/* What cipher.h promises, for every cipher. */
#include "support/unit.h"

#include <errno.h>
#include <sodium.h>
#include <string.h>

#include "base/util.h"
#include "crypto/cipher.h"
#include "crypto/kernels/kernels.h"
#include "crypto/ops.h"

/* More than any cipher takes side by side, and ending at the nugget's last flake. */
enum {
    FLAKES = 19,
    FIRST = 256 - FLAKES
};

struct sealed {
    uint8_t key[SB_KEY_BYTES];
    uint8_t tags[FLAKES][SB_TAG_BYTES];
    uint8_t extras[FLAKES][SB_EXTRA_BYTES];
    uint8_t odd; /* no buffer need be aligned */
    uint8_t flakes[FLAKES][SB_FLAKE_BYTES];
};

static struct sb_engine *writer, *reader;
static uint8_t plain[FLAKES][SB_FLAKE_BYTES], opened[FLAKES][SB_FLAKE_BYTES];
static struct sealed sealed, other;
static bool bad[FLAKES];

static struct sb_run part(struct sealed *s, unsigned first, unsigned count)
{
    return (struct sb_run){s->key,           FIRST + first, count,
                           s->flakes[first], opened[first], s->tags + first,
                           s->extras + first};
}

static void seal(const struct sb_cipher *cipher, struct sealed *s)
{
    struct sb_run run = {s->key, FIRST, FLAKES, plain[0], s->flakes[0], s->tags, s->extras};
    assert_int_equal(sb_cipher_seal(writer, cipher, &run), 0);
}

static void assert_opens(const struct sb_cipher *cipher, struct sealed *s, unsigned first,
                         unsigned count)
{
    struct sb_run run = part(s, first, count);
    memset(opened, 0, sizeof(opened));
    memset(bad, true, sizeof(bad));
    assert_int_equal(sb_cipher_open(reader, cipher, &run, bad), 0);
    assert_true(sb_is_zero(bad, count));
    assert_true(memcmp(opened[first], plain[first], (size_t)count * SB_FLAKE_BYTES) == 0);
    assert_true(sb_is_zero(opened, (size_t)first * SB_FLAKE_BYTES));
    assert_true(
        sb_is_zero(opened + first + count, (size_t)(FLAKES - first - count) * SB_FLAKE_BYTES));
}

static void any_part_opens_alone(const struct sb_cipher *cipher)
{
    assert_opens(cipher, &sealed, 0, FLAKES);
    for (unsigned first = 0; first < FLAKES; first++) {
        assert_opens(cipher, &sealed, first, 1);
        assert_opens(cipher, &sealed, first, FLAKES - first);
    }
    sb_engine_forget(reader);
    assert_opens(cipher, &sealed, 5, 3);
    assert_opens(cipher, &sealed, 5, 0);
}

static void works_in_place_and_in_pieces(const struct sb_cipher *cipher)
{
    memcpy(other.key, sealed.key, SB_KEY_BYTES);
    memcpy(other.flakes, plain, sizeof(plain));
    const unsigned cuts[] = {0, 1, 3, 10, FLAKES};
    for (size_t i = 1; i < SB_COUNT_OF(cuts); i++) {
        struct sb_run run = part(&other, cuts[i - 1], cuts[i] - cuts[i - 1]);
        run.out = other.flakes[cuts[i - 1]];
        assert_int_equal(sb_cipher_seal(writer, cipher, &run), 0);
    }
    assert_int_equal(memcmp(other.flakes, sealed.flakes, sizeof(plain)) != 0, cipher->randomized);
    assert_int_equal(memcmp(other.tags, sealed.tags, sizeof(other.tags)) != 0, cipher->randomized);

    struct sb_run run = part(&other, 0, FLAKES);
    run.out = other.flakes[0];
    assert_int_equal(sb_cipher_open(reader, cipher, &run, bad), 0);
    assert_true(memcmp(other.flakes, plain, sizeof(plain)) == 0);
}

static void sealing_again_differs_only_if_randomized(const struct sb_cipher *cipher)
{
    memcpy(other.key, sealed.key, SB_KEY_BYTES);
    seal(cipher, &other);
    assert_int_equal(memcmp(other.flakes, sealed.flakes, sizeof(plain)) != 0, cipher->randomized);
}

static void assert_only_bad(const struct sb_cipher *cipher, unsigned victim)
{
    struct sb_run run = part(&sealed, 0, FLAKES);
    for (int pass = 0; pass < 2; pass++, run.out = NULL) {
        for (unsigned i = 0; i < FLAKES; i++)
            bad[i] = i != victim;
        assert_int_equal(sb_cipher_open(reader, cipher, &run, bad), -EBADMSG);
        for (unsigned i = 0; i < FLAKES; i++)
            assert_int_equal(bad[i], i == victim);
    }
    for (unsigned i = 0; i < FLAKES; i++)
        assert_true(i == victim ? sb_is_zero(opened[i], SB_FLAKE_BYTES)
                                : memcmp(opened[i], plain[i], SB_FLAKE_BYTES) == 0);
}

static void tampering_spoils_only_its_flake(const struct sb_cipher *cipher)
{
    for (unsigned i = 0; i < FLAKES; i++) {
        uint8_t *targets[] = {&sealed.flakes[i][i * 227], &sealed.tags[i][i % SB_TAG_BYTES],
                              &sealed.extras[i][i * 10]};
        uint8_t *target = targets[i % (cipher->expanded ? 3 : 2)];
        *target ^= 0x10;
        assert_only_bad(cipher, i);
        *target ^= 0x10;
    }
}

static void assert_every_byte_counts(const struct sb_cipher *cipher, uint8_t *bytes, size_t length,
                                     size_t step)
{
    struct sb_run run = part(&sealed, 0, 1);
    run.out = NULL;
    assert_int_equal(sb_cipher_open(reader, cipher, &run, bad), 0);
    for (size_t i = 0; i < length; i += step) {
        bytes[i] ^= 0x80;
        assert_int_equal(sb_cipher_open(reader, cipher, &run, bad), -EBADMSG);
        bytes[i] ^= 0x80;
    }
}

static void the_tag_covers_everything(const struct sb_cipher *cipher)
{
    assert_every_byte_counts(cipher, sealed.key, SB_KEY_BYTES, 1);
    assert_every_byte_counts(cipher, sealed.tags[0], SB_TAG_BYTES, 1);
    assert_every_byte_counts(cipher, sealed.flakes[0], SB_FLAKE_BYTES, 15);
    assert_every_byte_counts(cipher, sealed.extras[0], cipher->expanded ? SB_EXTRA_BYTES : 0, 1);

    struct sb_run run = part(&sealed, 0, 1);
    run.index++;
    assert_int_equal(sb_cipher_open(reader, cipher, &run, bad), -EBADMSG);
}

/* All the flakes hold the same plaintext here, so a repeated keystream would show. */
static void no_two_blocks_seal_alike(const struct sb_cipher *cipher)
{
    memset(plain, 0, sizeof(plain));
    seal(cipher, &sealed);
    sb_random(other.key, SB_KEY_BYTES);
    seal(cipher, &other);
    const uint8_t *all = (const uint8_t *)sealed.flakes;
    for (size_t at = 0; at < sizeof(plain); at += 16 * 67) {
        assert_null(memmem(all + at + 16, sizeof(plain) - at - 16, all + at, 16));
        assert_memory_not_equal(all + at, (const uint8_t *)other.flakes + at, 16);
    }
}

/* libsodium makes the keys and checks the tags here; vectors.c vouches for the bare cipher. */
static void follows_the_documented_construction(const struct sb_cipher *cipher)
{
    const struct sb_cipher_ops *ops = cipher->ops;
    uint8_t key[SB_STREAM_KEY_BYTES];
    if (cipher->id == SB_CHACHA20 || cipher->id == SB_AES_256_GCM)
        memcpy(key, sealed.key, SB_KEY_BYTES);
    else
        crypto_stream_chacha20_ietf(key, sizeof(key), (uint8_t[12]){0, 1}, sealed.key);

    void *state = sb_secret_new(ops->state_size);
    assert_true(!ops->start || ops->start(state));
    assert_int_equal(ops->begin(state, cipher, key, false), 0);
    for (unsigned i = 0; i < FLAKES; i++) {
        struct sb_flake flake = {
            {FIRST + i}, sealed.flakes[i], opened[i], sealed.tags[i], sealed.extras[i]};
        memset(opened[i], 0, SB_FLAKE_BYTES);
        assert_int_equal(ops->crypt(state, &flake), 0);
        assert_true(memcmp(opened[i], plain[i], SB_FLAKE_BYTES) == 0);
        if (cipher->id != SB_AES_256_GCM)
            assert_int_equal(crypto_aead_chacha20poly1305_ietf_decrypt_detached(
                                 NULL, NULL, flake.in, SB_FLAKE_BYTES, flake.tag, flake.extra,
                                 cipher->expanded ? SB_EXTRA_BYTES : 0, flake.nonce, sealed.key),
                             0);
    }
    if (ops->stop)
        ops->stop(state);
    sb_secret_free(state);
}

static void keeps_the_contract(void **state)
{
    const struct sb_cipher *cipher = *state;
    assert_ptr_equal(sb_cipher_by_name(cipher->name), cipher);
    assert_ptr_equal(sb_cipher_by_id(cipher->id), cipher);
    sb_random(plain, sizeof(plain));
    sb_random(sealed.key, SB_KEY_BYTES);
    seal(cipher, &sealed);

    follows_the_documented_construction(cipher);
    for (unsigned n = 0; sb_kernels_choose(n); n++)
        assert_opens(cipher, &sealed, 0, FLAKES);
    any_part_opens_alone(cipher);
    works_in_place_and_in_pieces(cipher);
    sealing_again_differs_only_if_randomized(cipher);
    tampering_spoils_only_its_flake(cipher);
    the_tag_covers_everything(cipher);
    no_two_blocks_seal_alike(cipher);

    double seal_speed = 0, open_speed = 0;
    assert_int_equal(sb_cipher_measure(cipher, 1, &seal_speed, &open_speed), 0);
    assert_true(seal_speed > 0 && open_speed > 0);
}

static void unknown_ciphers_are_null(void **state)
{
    (void)state;
    assert_null(sb_cipher_by_id(SB_CIPHER_COUNT));
    assert_null(sb_cipher_by_name("chacha"));
    assert_null(sb_cipher_by_name(""));
}

int main(void)
{
    struct sb_error error;
    if (sb_crypto_init(&error) != SB_OK)
        return 1;
    writer = sb_engine_new();
    reader = sb_engine_new();

    struct CMUnitTest tests[SB_CIPHER_COUNT + 1] = {cmocka_unit_test(unknown_ciphers_are_null)};
    for (unsigned id = 0; id < SB_CIPHER_COUNT; id++) {
        const struct sb_cipher *cipher = sb_cipher_by_id(id);
        tests[id + 1] =
            (struct CMUnitTest){cipher->name, keeps_the_contract, NULL, NULL, (void *)cipher};
    }
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    sb_engine_free(writer);
    sb_engine_free(reader);
    return failed;
}
