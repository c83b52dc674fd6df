/* Derivation, wrapping, stretching, and the memory that stretching may use. */
#include "support/unit.h"

#include <argon2.h>
#include <ftw.h>
#include <limits.h>
#include <signal.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/util.h"
#include "crypto/keys.h"
#include "crypto/keys/memory.h"

static struct sb_error error;
static const uint8_t salt[SB_SALT_BYTES] = "sixteen of salt";

static void secrets_are_zeroed_and_aligned(void **state)
{
    (void)state;
    for (size_t size = 1; size < 10000; size = size * 3 + 1) {
        void *secret = sb_secret_new(size);
        assert_non_null(secret);
        assert_true(sb_is_zero(secret, size));
        assert_int_equal((uintptr_t)secret % 64, 0);
        sb_secret_free(secret);
    }
    assert_null(sb_secret_new(SIZE_MAX));
    sb_secret_free(NULL);
}

static void derivation_is_keyed_blake2b_of_label_and_fields(void **state)
{
    (void)state;
    uint8_t key[SB_KEY_BYTES], message[16 + 300] = "label";
    uint8_t got[SB_KEY_BYTES], expected[SB_KEY_BYTES];
    sb_random(key, sizeof(key));
    sb_random(message + 16, 300);
    for (size_t length = 0; length <= 300; length++) {
        crypto_generichash(expected, sizeof(expected), message, 16 + length, key, sizeof(key));
        sb_derive(got, key, "label", length ? message + 16 : NULL, length);
        assert_memory_equal(got, expected, sizeof(got));
        sb_derive(key, key, "label", message + 16, length);
        assert_memory_equal(key, expected, sizeof(key));
    }
}

static void a_comparison_notices_any_bit_at_any_length(void **state)
{
    (void)state;
    uint8_t a[41], b[sizeof(a)];
    sb_random(a, sizeof(a));
    memcpy(b, a, sizeof(b));
    for (size_t length = 0; length < sizeof(a); length++) {
        for (size_t bit = 0; bit < 8 * sizeof(a); bit++) {
            b[bit / 8] ^= 1 << bit % 8;
            assert_int_equal(sb_equal(a, b, length), bit / 8 >= length);
            b[bit / 8] = a[bit / 8];
        }
    }
}

static void a_wrap_opens_only_whole_and_in_its_context(void **state)
{
    (void)state;
    uint8_t key[SB_KEY_BYTES], secret[SB_KEY_BYTES], got[SB_KEY_BYTES];
    uint8_t wrapped[SB_WRAPPED_BYTES], again[SB_WRAPPED_BYTES];
    sb_random(key, sizeof(key));
    sb_random(secret, sizeof(secret));
    sb_wrap(wrapped, secret, key, "here", 4);
    sb_wrap(again, secret, key, "here", 4);
    assert_memory_not_equal(wrapped, again, 24);
    assert_true(sb_unwrap(got, wrapped, key, "here", 4));
    assert_memory_equal(got, secret, sizeof(got));
    assert_false(sb_unwrap(got, wrapped, key, "hers", 4));
    assert_false(sb_unwrap(got, wrapped, secret, "here", 4));
    for (size_t i = 0; i < sizeof(wrapped); i++) {
        wrapped[i] ^= 1;
        assert_false(sb_unwrap(got, wrapped, key, "here", 4));
        wrapped[i] ^= 1;
    }
}

static void stretching_is_argon2id_and_needs_no_locked_memory(void **state)
{
    (void)state;
    struct rlimit before, none;
    assert_int_equal(getrlimit(RLIMIT_MEMLOCK, &before), 0);
    none = (struct rlimit){0, before.rlim_max};
    assert_int_equal(setrlimit(RLIMIT_MEMLOCK, &none), 0);
    const struct sb_cost costs[] = {{32, 3, 4}, {1000, 2, 1}, {8192, 1, 3}};
    for (size_t i = 0; i < SB_COUNT_OF(costs); i++) {
        uint8_t got[SB_KEY_BYTES], expected[SB_KEY_BYTES];
        assert_int_equal(sb_stretch(got, "a\0b\n", 4, salt, &costs[i], &error), SB_OK);
        assert_int_equal(argon2id_hash_raw(costs[i].iterations, costs[i].memory_kib, costs[i].lanes,
                                           "a\0b\n", 4, salt, sizeof(salt), expected,
                                           sizeof(expected)),
                         ARGON2_OK);
        assert_memory_equal(got, expected, sizeof(got));
    }
    assert_int_equal(setrlimit(RLIMIT_MEMLOCK, &before), 0);
}

static void stretching_leaves_no_child_and_needs_no_sigchld(void **state)
{
    (void)state;
    const struct sb_cost cost = {8192, 1, 4};
    uint8_t got[SB_KEY_BYTES], expected[SB_KEY_BYTES];
    assert_int_equal(sb_stretch(expected, "a", 1, salt, &cost, &error), SB_OK);
    assert_int_equal(waitpid(-1, NULL, WNOHANG), -1);
    assert_true(signal(SIGCHLD, SIG_IGN) == SIG_DFL);
    assert_int_equal(sb_stretch(got, "a", 1, salt, &cost, &error), SB_OK);
    assert_true(signal(SIGCHLD, SIG_DFL) == SIG_IGN);
    assert_memory_equal(got, expected, sizeof(got));
}

/* A careful program keeps its key where a child would find zeros, or nothing. */
static void a_passphrase_that_no_child_inherits_is_stretched_whole(void **state)
{
    (void)state;
    const struct sb_cost cost = {8192, 1, 4};
    const int advice[] = {MADV_WIPEONFORK, MADV_DONTFORK};
    uint8_t got[SB_KEY_BYTES], expected[SB_KEY_BYTES];
    assert_int_equal(sb_stretch(expected, "a", 1, salt, &cost, &error), SB_OK);
    for (size_t i = 0; i < SB_COUNT_OF(advice); i++) {
        char *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        assert_true(page != MAP_FAILED);
        assert_int_equal(madvise(page, 1, advice[i]), 0);
        *page = 'a';
        assert_int_equal(sb_stretch(got, page, 1, salt, &cost, &error), SB_OK);
        assert_memory_equal(got, expected, sizeof(got));
        munmap(page, 1);
    }
}

static void costs_out_of_range_are_refused(void **state)
{
    (void)state;
    const struct sb_cost bad[] = {
        {31, 1, 1}, {(4 << 20) + 1, 1, 1}, {32, 0, 1},           {32, 1, 0},
        {32, 1, 5}, {1 << 20, 257, 1},     {1 << 20, 1 << 12, 1}};
    for (size_t i = 0; i < SB_COUNT_OF(bad); i++) {
        uint8_t key[SB_KEY_BYTES];
        assert_false(sb_cost_valid(&bad[i]));
        assert_int_equal(sb_stretch(key, "a", 1, salt, &bad[i], &error), SB_USAGE);
    }
    assert_true(sb_cost_valid(&(struct sb_cost){1 << 20, 256, 4}));

    struct sb_cost cost;
    assert_int_equal(sb_cost_tune(&cost, &(struct sb_cost_request){0, 31, 0}, &error), SB_USAGE);
    assert_int_equal(sb_cost_tune(&cost, &(struct sb_cost_request){0, 1 << 20, 257}, &error),
                     SB_USAGE);
    assert_non_null(strstr(error.message, "at most 256"));
}

static void tuning_keeps_to_the_request(void **state)
{
    (void)state;
    struct sb_cost cost;
    assert_int_equal(sb_cost_tune(&cost, &(struct sb_cost_request){0, 8192, 7}, &error), SB_OK);
    assert_int_equal(cost.memory_kib, 8192);
    assert_int_equal(cost.iterations, 7);

    assert_int_equal(sb_cost_tune(&cost, &(struct sb_cost_request){0, 0, 1}, &error), SB_OK);
    assert_in_range(cost.memory_kib, 32, 1 << 20);

    assert_int_equal(sb_cost_tune(&cost, &(struct sb_cost_request){20, 64, 0}, &error), SB_OK);
    assert_int_equal(cost.memory_kib, 64);
    assert_true(cost.iterations > 1 && sb_cost_valid(&cost));
}

static const struct sb_memory *pretended;

struct sb_memory __real_sb_memory_left(const char *root);
struct sb_memory __wrap_sb_memory_left(const char *root)
{
    return pretended ? *pretended : __real_sb_memory_left(root);
}

static void short_memory_lowers_the_default_and_refuses_more(void **state)
{
    (void)state;
    struct sb_memory left = {.available = 10 * SB_MIB};
    struct sb_cost cost;
    uint8_t key[SB_KEY_BYTES];
    pretended = &left;
    assert_int_equal(sb_cost_tune(&cost, &(struct sb_cost_request){0, 0, 1}, &error), SB_OK);
    assert_int_equal(cost.memory_kib, 5 << 10);

    cost.memory_kib = 12 << 10;
    assert_int_equal(sb_stretch(key, "a", 1, salt, &cost, &error), SB_NO_MEMORY);
    assert_non_null(strstr(error.message, "needs 12 MiB"));
    left.swap = 2 * SB_MIB;
    assert_int_equal(sb_stretch(key, "a", 1, salt, &cost, &error), SB_OK);
    pretended = NULL;
}

static void put(const char *root, const char *name, const char *text)
{
    char path[PATH_MAX];
    (void)snprintf(path, sizeof(path), "%s/%s", root, name);
    for (char *slash = strchr(path + strlen(root), '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        (void)mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    assert_true(fputs(text, file) >= 0);
    assert_int_equal(fclose(file), 0);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

static void memory_is_the_least_that_machine_and_groups_allow(void **state)
{
    (void)state;
    char root[] = "/tmp/sb-memory-XXXXXX";
    assert_non_null(mkdtemp(root));
    assert_true(sb_memory_left(root).available == UINT64_MAX);

    put(root, "proc/meminfo", "MemTotal: 9000 kB\nMemAvailable:    1000 kB\nSwapFree:  3 kB\n");
    assert_int_equal(sb_memory_left(root).available, 1024000);
    assert_int_equal(sb_memory_left(root).swap, 3072);

    put(root, "proc/self/cgroup", "0::/outer/inner\n");
    put(root, "sys/fs/cgroup/outer/inner/memory.max", "max\n");
    put(root, "sys/fs/cgroup/outer/inner/memory.swap.max", "0\n");
    put(root, "sys/fs/cgroup/outer/memory.max", "500000\n");
    put(root, "sys/fs/cgroup/outer/memory.current", "400000\n");
    put(root, "sys/fs/cgroup/outer/memory.stat", "anon 1\ninactive_file 20000\nactive_file 3000\n");
    assert_int_equal(sb_memory_left(root).available, 123000);
    assert_int_equal(sb_memory_left(root).swap, 0);

    /* Version 1 in a container, which sees its own group at the top. */
    put(root, "proc/self/cgroup", "3:cpu:/other\n12:memory:/on/the/host\n");
    put(root, "sys/fs/cgroup/memory/memory.limit_in_bytes", "7000\n");
    put(root, "sys/fs/cgroup/memory/memory.usage_in_bytes", "8000\n");
    assert_int_equal(sb_memory_left(root).available, 0);
    assert_int_equal(nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(secrets_are_zeroed_and_aligned),
        cmocka_unit_test(derivation_is_keyed_blake2b_of_label_and_fields),
        cmocka_unit_test(a_comparison_notices_any_bit_at_any_length),
        cmocka_unit_test(a_wrap_opens_only_whole_and_in_its_context),
        cmocka_unit_test(stretching_is_argon2id_and_needs_no_locked_memory),
        cmocka_unit_test(stretching_leaves_no_child_and_needs_no_sigchld),
        cmocka_unit_test(a_passphrase_that_no_child_inherits_is_stretched_whole),
        cmocka_unit_test(costs_out_of_range_are_refused),
        cmocka_unit_test(tuning_keeps_to_the_request),
        cmocka_unit_test(short_memory_lowers_the_default_and_refuses_more),
        cmocka_unit_test(memory_is_the_least_that_machine_and_groups_allow),
    };
    return sb_crypto_init(&error) != SB_OK || cmocka_run_group_tests(tests, NULL, NULL);
}
