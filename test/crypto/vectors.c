/*
 * The bare ciphers against published vectors, read from the files that Debian's libcrypto++-utils
 * installs. A vector is used if its key size is ours and it lies within one flake of keystream.
 */
#include "support/unit.h"

#include <ctype.h>
#include <limits.h>
#include <sodium.h>
#include <stdio.h>

#include "base/util.h"
#include "crypto/ciphers/chacha.h"

#define DIRECTORY "/usr/share/crypto++/TestVectors/"

struct bytes {
    size_t length; /* may exceed what `data` holds */
    uint8_t data[SB_FLAKE_BYTES];
};

/* A field keeps its value until the file gives it another. */
struct vector {
    char name[32];
    unsigned long long rounds, seek;
    struct bytes key, iv, plain, sealed;
};

struct source {
    const char *cipher, *file, *name;
    unsigned least; /* so that a parser that finds nothing cannot pass */
    bool (*check)(const struct sb_cipher *cipher, struct vector vector);
};

/* Hexadecimal, perhaps after "0x" or a repeat count such as "r16". */
static void parse_bytes(struct bytes *bytes, char *text)
{
    unsigned long repeats = *text == 'r' ? strtoul(text + 1, &text, 10) : 1;
    text += strncmp(text, "0x", 2) == 0 ? 2 : 0;
    memset(bytes, 0, sizeof(*bytes));
    size_t unit = 0;
    if (sodium_hex2bin(bytes->data, sizeof(bytes->data), text, strlen(text), " \t\r\n\\", &unit,
                       NULL))
        unit = sizeof(bytes->data) + 1;
    bytes->length = unit * repeats;
    for (size_t i = unit; i < SB_MIN(bytes->length, sizeof(bytes->data)); i++)
        bytes->data[i] = bytes->data[i - unit];
}

/* Returns whether the line completes a vector. */
static bool parse_line(struct vector *vector, char *line)
{
    char *value = strchr(line, ':');
    if (!value)
        return false;
    value += 1 + strspn(value + 1, " ");
    line[strcspn(line, " :")] = '\0';

    const char *names[] = {"Key", "IV", "Plaintext", "Ciphertext"};
    struct bytes *fields[] = {&vector->key, &vector->iv, &vector->plain, &vector->sealed};
    for (size_t i = 0; i < SB_COUNT_OF(names); i++) {
        if (strcmp(line, names[i]) == 0)
            parse_bytes(fields[i], value);
    }
    if (strcmp(line, "AlgorithmType") == 0)
        vector->seek = 0;
    if (strcmp(line, "Name") == 0)
        snprintf(vector->name, sizeof(vector->name), "%s", value);
    if (strcmp(line, "Rounds") == 0)
        vector->rounds = strtoull(value, NULL, 0);
    if (strncmp(line, "Seek", 4) == 0)
        vector->seek = strtoull(value, NULL, 0);
    return strcmp(line, "Test") == 0 && strcmp(value, "Encrypt") == 0;
}

/* Joins continued lines, and trims the end. */
static bool read_line(FILE *file, char *line, size_t size)
{
    size_t length = 0;
    do {
        if (!fgets(line + length, (int)(size - length), file))
            return false;
        for (length = strlen(line); length && isspace((unsigned char)line[length - 1]);)
            line[--length] = '\0';
    } while (length && line[length - 1] == '\\' && length + 1 < size);
    return true;
}

static void crypt_flake(const struct sb_cipher *cipher, const uint8_t *key,
                        const struct sb_flake *flake)
{
    const struct sb_cipher_ops *ops = cipher->ops;
    void *state = sb_secret_new(ops->state_size);
    assert_true(!ops->start || ops->start(state));
    assert_int_equal(ops->begin(state, cipher, key, true), 0);
    assert_int_equal(ops->crypt(state, flake), 0);
    if (ops->stop)
        ops->stop(state);
    sb_secret_free(state);
}

static bool check_plain(const struct sb_cipher *cipher, struct vector vector)
{
    if (vector.key.length * 8 != cipher->key_bits)
        return false;
    uint8_t bytes[SB_FLAKE_BYTES] = {0};
    struct sb_flake flake = {.in = bytes, .out = bytes};
    memcpy(flake.nonce, vector.iv.data, sizeof(flake.nonce));
    memcpy(bytes + vector.seek, vector.plain.data, vector.plain.length);
    crypt_flake(cipher, vector.key.data, &flake);
    assert_memory_equal(bytes + vector.seek, vector.sealed.data, vector.sealed.length);
    return true;
}

/* The vectors start at block 0 and flakes at block 1, so the kernel is the link between them. */
static bool check_chacha(const struct sb_cipher *cipher, struct vector vector)
{
    if (vector.key.length != SB_KEY_BYTES || vector.rounds != sb_rounds_of(cipher))
        return false;
    for (unsigned n = 0; sb_kernels_choose(n); n++) {
        uint8_t stream[SB_FLAKE_BYTES] = {0}, ours[SB_FLAKE_BYTES] = {0};
        uint32_t state[SB_STATE_WORDS];
        sb_chacha_state(state, vector.key.data, 0);
        state[14] = sb_get_le32(vector.iv.data);
        state[15] = sb_get_le32(vector.iv.data + 4);
        sb_kernels()->chacha->xor_flake(stream, stream, state, vector.rounds);
        for (size_t i = 0; i < vector.sealed.length; i++)
            assert_int_equal(stream[vector.seek + i] ^ vector.plain.data[i], vector.sealed.data[i]);

        struct sb_flake flake = {.in = ours, .out = ours};
        memcpy(flake.nonce + 4, vector.iv.data, 8);
        crypt_flake(cipher, vector.key.data, &flake);
        assert_memory_equal(ours, stream + SB_STATE_BYTES, SB_FLAKE_BYTES - SB_STATE_BYTES);
    }
    return true;
}

static bool check_salsa20(const struct sb_cipher *cipher, struct vector vector)
{
    return vector.rounds == 20 && check_plain(cipher, vector);
}

/* These vectors have only 128-bit keys, so libsodium's core function is the link. */
static bool check_reduced_salsa(const struct sb_cipher *cipher, struct vector vector)
{
    if (vector.key.length != 16 || vector.rounds != sb_rounds_of(cipher))
        return false;
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    __typeof__(crypto_core_salsa2012) *core =
        vector.rounds == 12 ? crypto_core_salsa2012 : crypto_core_salsa208;
    uint8_t input[16], block[SB_STATE_BYTES];
    memcpy(vector.key.data + 16, vector.key.data, 16);
    memcpy(input, vector.iv.data, 8);
    sb_put_le64(input + 8, vector.seek / SB_STATE_BYTES);
    core(block, input, vector.key.data, (const uint8_t *)"expand 16-byte k");
    assert_memory_equal(block, vector.sealed.data, sizeof(block));

    vector.key.length = SB_KEY_BYTES;
    vector.key.data[31] ^= 1;
    core(vector.sealed.data, input, vector.key.data, NULL);
    return check_plain(cipher, vector);
}

/* eSTREAM's HC-256 loads words with bytes 1 and 3 swapped. */
static bool check_hc256(const struct sb_cipher *cipher, struct vector vector)
{
    for (size_t at = 0; at < 64; at += 4) {
        uint8_t *word = at < 32 ? vector.key.data + at : vector.iv.data + at - 32;
        sb_put_le32(word, SB_ROTL(sb_get_be32(word), 8));
    }
    return check_plain(cipher, vector);
}

/* Serpent pads a short key with a single one bit. */
static bool check_sosemanuk(const struct sb_cipher *cipher, struct vector vector)
{
    if (vector.key.length < SB_KEY_BYTES)
        vector.key.data[vector.key.length] = 1;
    vector.key.length = SB_KEY_BYTES;
    return check_plain(cipher, vector);
}

/* A partial last block is encrypted differently from the start of a whole one. */
static bool check_xts(const struct sb_cipher *cipher, struct vector vector)
{
    return vector.plain.length % 16 == 0 && check_plain(cipher, vector);
}

static void matches_its_vectors(void **state)
{
    const struct source *source = *state;
    FILE *file = fopen(source->file, "re");
    if (!file) {
        print_message("no %s: install libcrypto++-utils\n", source->file);
        skip();
    }
    static char line[1 << 16];
    struct vector vector = {.rounds = 20};
    unsigned checked = 0;
    while (read_line(file, line, sizeof(line))) {
        if (parse_line(&vector, line) && strcmp(vector.name, source->name) == 0 &&
            vector.sealed.length && vector.seek + vector.plain.length <= SB_FLAKE_BYTES)
            checked += source->check(sb_cipher_by_name(source->cipher), vector);
    }
    fclose(file);
    print_message("%u vectors\n", checked);
    assert_in_range(checked, source->least, UINT_MAX);
}

/*
 * Those files have no GCM vector with a 256-bit key and a whole flake. The ciphertext is checked by
 * case 14 of McGrew and Viega's specification, and the tag by libsodium where it has GCM.
 */
static void gcm_matches_its_specification(void **state)
{
    (void)state;
    uint8_t key[SB_KEY_BYTES] = {0}, bytes[SB_FLAKE_BYTES] = {0}, tag[SB_TAG_BYTES];
    struct sb_flake flake = {.in = bytes, .out = bytes, .tag = tag};
    crypt_flake(sb_cipher_by_id(SB_AES_256_GCM), key, &flake);
    assert_memory_equal(bytes, "\xce\xa7\x40\x3d\x4d\x60\x6b\x6e\x07\x4e\xc5\xd3\xba\xf3\x9d\x18",
                        16);

    if (!crypto_aead_aes256gcm_is_available())
        return;
    sb_random(key, sizeof(key));
    flake.nonce[0] = 77;
    crypt_flake(sb_cipher_by_id(SB_AES_256_GCM), key, &flake);
    assert_int_equal(crypto_aead_aes256gcm_decrypt_detached(bytes, NULL, bytes, sizeof(bytes), tag,
                                                            NULL, 0, flake.nonce, key),
                     0);
}

static const struct source sources[] = {
    {"chacha20", DIRECTORY "chacha.txt", "ChaCha", 1, check_chacha},
    {"chacha12", DIRECTORY "chacha.txt", "ChaCha", 1, check_chacha},
    {"chacha8", DIRECTORY "chacha.txt", "ChaCha", 1, check_chacha},
    {"salsa20", DIRECTORY "salsa.txt", "Salsa20", 3, check_salsa20},
    {"salsa12", DIRECTORY "salsa.txt", "Salsa20", 2, check_reduced_salsa},
    {"salsa8", DIRECTORY "salsa.txt", "Salsa20", 2, check_reduced_salsa},
    {"hc128", DIRECTORY "hc128.txt", "HC-128", 80, check_plain},
    {"hc256", DIRECTORY "hc256.txt", "HC-256", 100, check_hc256},
    {"rabbit", DIRECTORY "rabbit.txt", "RabbitWithIV", 100, check_plain},
    {"sosemanuk", DIRECTORY "sosemanuk.txt", "Sosemanuk", 1, check_sosemanuk},
    {"aes-256-ctr", DIRECTORY "aes.txt", "AES/CTR", 1, check_plain},
    {"aes-256-xts", DIRECTORY "xts.txt", "AES/XTS", 5, check_xts},
};

int main(void)
{
    struct CMUnitTest tests[SB_COUNT_OF(sources) + 1] = {
        cmocka_unit_test(gcm_matches_its_specification)};
    for (size_t i = 0; i < SB_COUNT_OF(sources); i++)
        tests[i + 1] = (struct CMUnitTest){sources[i].cipher, matches_its_vectors, NULL, NULL,
                                           (void *)&sources[i]};
    struct sb_error error;
    return sb_crypto_init(&error) != SB_OK || cmocka_run_group_tests(tests, NULL, NULL);
}
