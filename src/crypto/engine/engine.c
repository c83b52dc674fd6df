/* The engine: keeps each cipher's state, and takes a run through it flake by flake. */
#include "crypto/cipher.h"

#include <assert.h>
#include <errno.h>
#include <string.h>

#include "crypto/ciphers/chacha.h"
#include "crypto/engine/tagger.h"
#include "crypto/keys/deriver.h"
#include "crypto/ops.h"

enum {
    ALIGNMENT = 64,
    INDEX_LIMIT = 256,
    STREAM_KEY_INDEX = INDEX_LIMIT, /* a nonce that no flake has */
    STACK_USED = 6 << 10, /* by the deepest cipher; a test checks that no key stays behind */
};

/* One block of secret memory: this, then the states. */
struct sb_engine {
    struct sb_tagger tagger;
    struct sb_deriver deriver;
    void *states[SB_CIPHER_COUNT];
};

static const struct sb_cipher_ops *ops_of(unsigned id)
{
    return sb_cipher_by_id(id)->ops;
}

static size_t aligned(size_t size)
{
    return (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

struct sb_engine *sb_engine_new(void)
{
    size_t offsets[SB_CIPHER_COUNT];
    size_t size = aligned(sizeof(struct sb_engine));
    for (unsigned id = 0; id < SB_CIPHER_COUNT; id++) {
        offsets[id] = size;
        size += aligned(ops_of(id)->state_size);
    }
    struct sb_engine *engine = sb_secret_new(size);
    if (!engine)
        return NULL;

    bool started = sb_tagger_start(&engine->tagger);
    for (unsigned id = 0; id < SB_CIPHER_COUNT; id++) {
        engine->states[id] = (uint8_t *)engine + offsets[id];
        if (started && ops_of(id)->start)
            started = ops_of(id)->start(engine->states[id]);
    }
    if (started)
        return engine;
    sb_engine_free(engine);
    return NULL;
}

enum sb_status sb_engine_check(struct sb_error *error)
{
    for (unsigned id = 0; id < SB_CIPHER_COUNT; id++)
        if (ops_of(id)->check)
            SB_TRY(ops_of(id)->check(error));
    return sb_tagger_check(error);
}

void sb_engine_free(struct sb_engine *engine)
{
    if (!engine)
        return;
    for (unsigned id = 0; id < SB_CIPHER_COUNT; id++) {
        if (ops_of(id)->stop)
            ops_of(id)->stop(engine->states[id]);
    }
    sb_tagger_stop(&engine->tagger);
    sb_secret_free(engine);
}

void sb_engine_forget(struct sb_engine *engine)
{
    for (unsigned id = 0; id < SB_CIPHER_COUNT; id++) {
        if (ops_of(id)->forget)
            ops_of(id)->forget(engine->states[id]);
        else
            sb_wipe(engine->states[id], ops_of(id)->state_size);
    }
    sb_tagger_forget(&engine->tagger);
    sb_wipe(&engine->deriver, sizeof(engine->deriver));
}

void sb_engine_derive(struct sb_engine *engine, uint8_t out[static SB_KEY_BYTES],
                      const uint8_t key[static SB_KEY_BYTES], const char *label, const void *fields,
                      size_t length)
{
    sb_deriver_derive(&engine->deriver, out, key, label, fields, length);
}

static int begin(struct sb_engine *engine, const struct sb_cipher *cipher, const uint8_t *key,
                 bool sealing)
{
    void *state = engine->states[cipher->id];
    if (cipher->ops->construction != SB_THEN_POLY1305)
        return cipher->ops->begin(state, cipher, key, sealing);

    uint8_t stream_key[SB_STREAM_KEY_BYTES];
    sb_chacha_block(stream_key, key, STREAM_KEY_INDEX);
    int result = cipher->ops->begin(state, cipher, stream_key, sealing);
    sb_wipe(stream_key, sizeof(stream_key));
    return result;
}

static struct sb_flake flake_of(const struct sb_cipher *cipher, const struct sb_run *run, size_t i)
{
    struct sb_flake flake = {
        .in = run->in + i * SB_FLAKE_BYTES,
        .out = run->out ? run->out + i * SB_FLAKE_BYTES : NULL,
        .tag = run->tags[i],
        .extra = cipher->expanded ? run->extras[i] : NULL,
    };
    sb_put_le32(flake.nonce, run->index + (uint32_t)i);
    return flake;
}

static __attribute__((noinline)) int
seal_flakes(struct sb_engine *engine, const struct sb_cipher *cipher, const struct sb_run *run)
{
    int result = begin(engine, cipher, run->key, true);
    for (unsigned i = 0; i < run->count && result == 0; i++) {
        struct sb_flake flake = flake_of(cipher, run, i);
        result = cipher->ops->crypt(engine->states[cipher->id], &flake);
        if (result == 0 && cipher->ops->construction != SB_OWN_TAG)
            result = sb_tagger_next(&engine->tagger, run, i, flake.tag, flake.out, flake.extra);
    }
    return result;
}

static int open_flake(struct sb_engine *engine, const struct sb_cipher *cipher,
                      const struct sb_run *run, unsigned i)
{
    struct sb_flake flake = flake_of(cipher, run, i);
    if (cipher->ops->construction != SB_OWN_TAG) {
        uint8_t tag[SB_TAG_BYTES];
        int result = sb_tagger_next(&engine->tagger, run, i, tag, flake.in, flake.extra);
        if (result < 0)
            return result;
        if (!sb_equal(tag, flake.tag, SB_TAG_BYTES))
            return -EBADMSG;
        if (!flake.out)
            return 0;
    }
    return cipher->ops->crypt(engine->states[cipher->id], &flake);
}

/* Bad flakes are no error here. */
static __attribute__((noinline)) int open_flakes(struct sb_engine *engine,
                                                 const struct sb_cipher *cipher,
                                                 const struct sb_run *run, bool *bad)
{
    if (run->out || cipher->ops->construction == SB_OWN_TAG) {
        int result = begin(engine, cipher, run->key, false);
        if (result < 0)
            return result;
    }
    for (unsigned i = 0; i < run->count; i++) {
        int result = open_flake(engine, cipher, run, i);
        bad[i] = result == -EBADMSG;
        if (result < 0 && !bad[i])
            return result;
    }
    return 0;
}

static size_t stack_used(const struct sb_cipher *cipher)
{
    return cipher->id == SB_AES_256_GCM && sb_kernels()->gcm ? SB_SHALLOW_STACK_BYTES : STACK_USED;
}

static void check_run(const struct sb_cipher *cipher, const struct sb_run *run)
{
    assert(run->index <= INDEX_LIMIT && run->count <= INDEX_LIMIT - run->index);
    assert(run->extras || !cipher->expanded);
}

int sb_cipher_seal(struct sb_engine *engine, const struct sb_cipher *cipher,
                   const struct sb_run *run)
{
    check_run(cipher, run);
    assert(run->out);
    int result = seal_flakes(engine, cipher, run);
    sb_wipe_stack(stack_used(cipher));
    return result;
}

int sb_cipher_open(struct sb_engine *engine, const struct sb_cipher *cipher,
                   const struct sb_run *run, bool *bad)
{
    check_run(cipher, run);
    int failure = open_flakes(engine, cipher, run, bad);
    sb_wipe_stack(stack_used(cipher));

    bool any_bad = false;
    for (size_t i = 0; i < run->count; i++) {
        if (!failure && !bad[i])
            continue;
        any_bad = true;
        if (run->out)
            memset(run->out + i * SB_FLAKE_BYTES, 0, SB_FLAKE_BYTES);
    }
    if (failure)
        return failure;
    return any_bad ? -EBADMSG : 0;
}
