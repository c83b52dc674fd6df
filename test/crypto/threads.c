/* Engines share nothing between threads, and leave no key on a thread's stack. */
#include "support/unit.h"

#include <sodium.h>
#include <string.h>
#include <sys/mman.h>

#include "base/util.h"
#include "crypto/kernels/kernels.h"

enum {
    FLAKES = 3,
    THREADS = 4,
    STACK_BYTES = 1 << 20
};

struct job {
    const struct sb_cipher *cipher;
    struct sb_engine *engine;
    uint8_t key[SB_KEY_BYTES];
    uint8_t flakes[FLAKES][SB_FLAKE_BYTES];
    uint8_t tags[FLAKES][SB_TAG_BYTES];
    uint8_t extras[FLAKES][SB_EXTRA_BYTES];
    bool failed;
};

static void *round_trip(void *argument)
{
    struct job *job = argument;
    struct sb_run run = {job->key,       0,         FLAKES,     job->flakes[0],
                         job->flakes[0], job->tags, job->extras};
    bool bad[FLAKES];
    job->failed |= sb_cipher_seal(job->engine, job->cipher, &run) != 0 ||
                   sb_cipher_open(job->engine, job->cipher, &run, bad) != 0 ||
                   !sb_is_zero(job->flakes, sizeof(job->flakes));
    return NULL;
}

static void *derive(void *argument)
{
    struct job *job = argument;
    sb_engine_derive(job->engine, job->flakes[0], job->key, "label", "fields", 6);
    return NULL;
}

static void *use_every_cipher(void *argument)
{
    struct job *job = argument;
    job->engine = sb_engine_new();
    for (unsigned id = 0; id < SB_CIPHER_COUNT; id++) {
        sb_random(job->key, sizeof(job->key));
        job->cipher = sb_cipher_by_id(id);
        round_trip(job);
    }
    sb_engine_free(job->engine);
    return NULL;
}

/* This runs first, so that the threads also race for whatever is set up at first use. */
static void engines_work_side_by_side(void **state)
{
    (void)state;
    static struct job jobs[THREADS];
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, use_every_cipher, &jobs[i]), 0);
    for (size_t i = 0; i < THREADS; i++) {
        assert_int_equal(pthread_join(threads[i], NULL), 0);
        assert_false(jobs[i].failed);
    }
}

/* As bytes, or as a word spread over a vector's lanes. */
static bool holds(const uint8_t *stack, size_t length, const uint8_t *secret, size_t size)
{
    for (size_t at = 0; at < size; at += 8) {
        uint8_t spread[8];
        memcpy(spread, secret + at, 4);
        memcpy(spread + 4, secret + at, 4);
        if (memmem(stack, length, secret + at, 8) || memmem(stack, length, spread, 8))
            return true;
    }
    return false;
}

/* The round keys, and the powers of the hash key that every kernel makes. */
static bool holds_gcm_key(const uint8_t *stack, size_t length, const uint8_t *key)
{
    struct sb_gcm_key expanded;
    sb_kernels()->gcm->expand(&expanded, key);
    bool found = holds(stack, length, expanded.powers[0], 8 * sizeof(*expanded.powers)) ||
                 holds(stack, length, expanded.lowered[0], 8 * sizeof(*expanded.lowered));
    for (size_t i = 0; i <= SB_AES_ROUNDS; i++)
        found |= holds(stack, length, expanded.rounds[i], 16);
    return found;
}

static void no_key_stays_on_the_stack(void **state)
{
    (void)state;
#if !defined(__OPTIMIZE__) || defined(SANITIZED)
    print_message("frames are larger without optimization, and with sanitizers\n");
    skip();
#endif
    enum {
        SEARCHED = 64 << 10
    };
    static struct job job;
    job.engine = sb_engine_new();
    uint8_t *stack =
        mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    assert_int_equal(pthread_attr_setstack(&attributes, stack, STACK_BYTES), 0);

    for (unsigned n = 0; sb_kernels_choose(n); n++) {
        for (unsigned id = 0; id < SB_CIPHER_COUNT; id++) {
            /* The key itself, the stream key, and the last flake's one-time key. */
            uint8_t secrets[SB_KEY_BYTES + 64 + 32];
            sb_random(job.key, sizeof(job.key));
            memcpy(secrets, job.key, SB_KEY_BYTES);
            crypto_stream_chacha20_ietf(secrets + 32, 64, (uint8_t[12]){0, 1}, job.key);
            crypto_stream_chacha20_ietf(secrets + 96, 32, (uint8_t[12]){FLAKES - 1}, job.key);

            pthread_t thread;
            job.cipher = sb_cipher_by_id(id);
            assert_int_equal(pthread_create(&thread, &attributes, round_trip, &job), 0);
            assert_int_equal(pthread_join(thread, NULL), 0);
            if (job.failed ||
                holds(stack + STACK_BYTES - SEARCHED, SEARCHED, secrets, sizeof(secrets)) ||
                (id == SB_AES_256_GCM && sb_kernels()->gcm &&
                 holds_gcm_key(stack + STACK_BYTES - SEARCHED, SEARCHED, job.key)))
                fail_msg("%s with the %s kernels", job.cipher->name, sb_kernels()->name);
        }

        pthread_t thread;
        assert_int_equal(pthread_create(&thread, &attributes, derive, &job), 0);
        assert_int_equal(pthread_join(thread, NULL), 0);
        if (holds(stack + STACK_BYTES - SEARCHED, SEARCHED, job.key, SB_KEY_BYTES) ||
            holds(stack + STACK_BYTES - SEARCHED, SEARCHED, job.flakes[0], SB_KEY_BYTES))
            fail_msg("deriving with the %s kernels", sb_kernels()->name);
        memset(job.flakes[0], 0, SB_KEY_BYTES);
    }
    pthread_attr_destroy(&attributes);
    munmap(stack, STACK_BYTES);
    sb_engine_free(job.engine);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(engines_work_side_by_side),
        cmocka_unit_test(no_key_stays_on_the_stack),
    };
    struct sb_error error;
    return sb_crypto_init(&error) != SB_OK || cmocka_run_group_tests(tests, NULL, NULL);
}
