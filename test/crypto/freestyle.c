/*
 * Freestyle's known answers, for every set of kernels. They were computed by the reference code in
 * GitHub's Xunnamius/strongbox-switchcrypt (commit febed18), with its random choices recorded.
 */
#include "support/unit.h"

#include <jansson.h>
#include <sodium.h>

#include "base/util.h"
#include "crypto/research/freestyle.h"

enum {
    MOST_BYTES = SB_BATCH * SB_STATE_BYTES
};

struct vector {
    struct sb_freestyle keyed;
    uint32_t counter, pepper, init_stops[SB_INIT_HASHES], block_stops[SB_BATCH];
    uint8_t init_hashes[SB_INIT_BYTES], block_hashes[2 * SB_BATCH];
    uint8_t plain[MOST_BYTES], sealed[MOST_BYTES];
    size_t length, blocks;
};

static struct vector vectors[6];

static size_t get_bytes(const json_t *line, const char *name, uint8_t *bytes, size_t size)
{
    const char *hex = json_string_value(json_object_get(line, name));
    size_t length = 0;
    assert_int_equal(sodium_hex2bin(bytes, size, hex, strlen(hex), NULL, &length, NULL), 0);
    return length;
}

static size_t get_numbers(const json_t *line, const char *name, uint32_t *numbers, size_t size)
{
    const json_t *array = json_object_get(line, name);
    for (size_t i = 0; i < size; i++)
        numbers[i] = json_integer_value(json_array_get(array, i));
    return json_array_size(array);
}

static void parse(struct vector *vector, const json_t *line)
{
    char name[32];
    uint8_t key[SB_KEY_BYTES], nonce[12];
    snprintf(name, sizeof(name), "freestyle-%s",
             json_string_value(json_object_get(line, "preset")));
    get_bytes(line, "key", key, sizeof(key));
    get_bytes(line, "nonce", nonce, sizeof(nonce));
    sb_freestyle_key(&vector->keyed, sb_cipher_by_name(name)->id, key);
    for (size_t i = 0; i < 3; i++)
        vector->keyed.base[SB_NONCE_WORD + i] = sb_get_le32(nonce + 4 * i);

    vector->counter = json_integer_value(json_object_get(line, "counter"));
    vector->pepper = json_integer_value(json_object_get(line, "pepper"));
    get_numbers(line, "init_rounds", vector->init_stops, SB_INIT_HASHES);
    vector->blocks = get_numbers(line, "block_rounds", vector->block_stops, SB_BATCH);
    get_bytes(line, "init_hashes", vector->init_hashes, SB_INIT_BYTES);
    get_bytes(line, "block_hashes", vector->block_hashes, sizeof(vector->block_hashes));
    get_bytes(line, "plaintext", vector->plain, MOST_BYTES);
    vector->length = get_bytes(line, "ciphertext", vector->sealed, MOST_BYTES);
    assert_true(vector->length > 0 && vector->blocks == sb_div_up(vector->length, SB_STATE_BYTES));
}

static int load_vectors(void **state)
{
    (void)state;
    FILE *file = fopen(VECTORS, "re");
    assert_non_null(file);
    for (size_t i = 0; i < SB_COUNT_OF(vectors); i++) {
        json_t *line = json_loadf(file, JSON_DISABLE_EOF_CHECK, NULL);
        assert_non_null(line);
        parse(&vectors[i], line);
        json_decref(line);
    }
    return fclose(file);
}

static void for_each_case(void (*check)(struct vector *, struct sb_freestyle *))
{
    for (unsigned n = 0; sb_kernels_choose(n); n++) {
        for (size_t i = 0; i < SB_COUNT_OF(vectors); i++) {
            struct vector vector = vectors[i];
            check(&vector, &vector.keyed);
        }
    }
}

static void check_sealing(struct vector *vector, struct sb_freestyle *freestyle)
{
    uint8_t hashes[2 * SB_BATCH], out[MOST_BYTES];
    sb_freestyle_init(freestyle, vector->pepper, vector->init_stops);
    assert_memory_equal(freestyle->init_hashes, vector->init_hashes, SB_INIT_BYTES);
    sb_freestyle_blocks(freestyle, vector->counter, vector->block_stops, hashes, out,
                        vector->plain);
    assert_memory_equal(hashes, vector->block_hashes, 2 * vector->blocks);
    assert_memory_equal(out, vector->sealed, vector->length);
}

static void check_opening(struct vector *vector, struct sb_freestyle *freestyle)
{
    const uint16_t hints[] = {UINT16_MAX, vector->pepper ^ 1, vector->pepper};
    const unsigned all = (1U << vector->blocks) - 1;
    for (size_t i = 0; i < SB_COUNT_OF(hints); i++) {
        uint8_t out[MOST_BYTES];
        uint16_t pepper = hints[i];
        assert_true(sb_freestyle_search(freestyle, vector->init_hashes, &pepper));
        assert_int_equal(pepper, vector->pepper);
        assert_int_equal(all & sb_freestyle_blocks(freestyle, vector->counter, NULL,
                                                   vector->block_hashes, out, vector->sealed),
                         all);
        assert_memory_equal(out, vector->plain, vector->length);
    }
}

static void check_damage(struct vector *vector, struct sb_freestyle *freestyle)
{
    uint8_t out[MOST_BYTES];
    uint16_t pepper = vector->pepper;
    assert_true(sb_freestyle_search(freestyle, vector->init_hashes, &pepper));
    vector->block_hashes[0] ^= 0x40; /* the same slot, so no other stop can have this hash */
    assert_false(1 & sb_freestyle_blocks(freestyle, vector->counter, NULL, vector->block_hashes,
                                         out, vector->sealed));
    vector->init_hashes[SB_INIT_BYTES - 2] ^= 0x40;
    assert_false(sb_freestyle_search(freestyle, vector->init_hashes, &pepper));
}

static void sealing_replays_the_vectors(void **state)
{
    (void)state;
    for_each_case(check_sealing);
}

static void opening_finds_the_pepper_whatever_the_hint(void **state)
{
    (void)state;
    for_each_case(check_opening);
}

static void hashes_that_fit_nothing_are_reported(void **state)
{
    (void)state;
    for_each_case(check_damage);
}

/* Round trips would not notice dice that always fell the same way. */
static void sealing_uses_every_stop(void **state)
{
    (void)state;
    enum {
        FLAKES = 16
    };
    static uint8_t flakes[FLAKES][SB_FLAKE_BYTES];
    uint8_t key[SB_KEY_BYTES] = {0}, stream_key[SB_STATE_BYTES];
    uint8_t tags[FLAKES][SB_TAG_BYTES], extras[FLAKES][SB_EXTRA_BYTES];
    struct sb_engine *engine = sb_engine_new();
    sb_chacha_block(stream_key, key, 256);

    for (unsigned id = SB_FREESTYLE_FAST; id <= SB_FREESTYLE_SECURE; id++) {
        struct sb_run run = {key, 0, FLAKES, flakes[0], flakes[0], tags, extras};
        assert_int_equal(sb_cipher_seal(engine, sb_cipher_by_id(id), &run), 0);
        struct sb_freestyle freestyle;
        sb_freestyle_key(&freestyle, id, stream_key);
        assert_true(sb_freestyle_search(&freestyle, extras[0], &(uint16_t){0}));

        uint64_t seen = 0, expected = 0;
        struct sb_walks walks = {freestyle.working, .counter_mask = freestyle.counter_mask,
                                 .schedule = freestyle.schedule};
        for (uint32_t first = 0; first < FLAKES * SB_BLOCK_HASHES; first += SB_BATCH) {
            for (uint32_t i = 0; i < SB_BATCH; i++) {
                walks.counters[i] = first + i;
                walks.ends[i] =
                    sb_get_le16(extras[first / 64] + SB_INIT_BYTES + 2 * (first % 64 + i));
            }
            assert_int_equal(sb_kernels()->chacha->walk(&walks, NULL, NULL), 0xFFFF);
            for (size_t i = 0; i < SB_BATCH; i++)
                seen |= UINT64_C(1) << walks.found[i];
        }
        for (uint32_t r = walks.schedule.lowest; r <= walks.schedule.highest;
             r += walks.schedule.step)
            expected |= UINT64_C(1) << r;
        assert_true(seen == expected);
    }
    sb_engine_free(engine);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sealing_replays_the_vectors),
        cmocka_unit_test(opening_finds_the_pepper_whatever_the_hint),
        cmocka_unit_test(hashes_that_fit_nothing_are_reported),
        cmocka_unit_test(sealing_uses_every_stop),
    };
    struct sb_error error;
    return sb_crypto_init(&error) != SB_OK || cmocka_run_group_tests(tests, load_vectors, NULL);
}
