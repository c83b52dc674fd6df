/* The table of ciphers, and the engine. */
#include "crypto/cipher.h"

#include <assert.h>
#include <errno.h>
#include <string.h>

#include "base/util.h"
#include "crypto/ops.h"

enum {
    STATE_ALIGNMENT = 64
};

#define CIPHER(id, ...) [id] = {id, __VA_ARGS__}

static const struct sb_cipher ciphers[SB_CIPHER_COUNT] = {
    CIPHER(SB_CHACHA20, "chacha20", 256, 1, .trusted = true, .ops = &sb_chacha20_evp_ops),
    CIPHER(SB_AES_256_GCM, "aes-256-gcm", 256, 1, .trusted = true, .ops = &sb_gcm_ops),
};

const struct sb_cipher *sb_cipher_by_id(unsigned id)
{
    return id < SB_CIPHER_COUNT && ciphers[id].ops ? &ciphers[id] : NULL;
}

const struct sb_cipher *sb_cipher_by_name(const char *name)
{
    for (unsigned id = 0; id < SB_CIPHER_COUNT; id++) {
        if (ciphers[id].ops && strcmp(ciphers[id].name, name) == 0)
            return &ciphers[id];
    }
    return NULL;
}

/* One block of secret memory: this, then the states. */
struct sb_engine {
    _Alignas(STATE_ALIGNMENT) void *states[SB_CIPHER_COUNT];
};

/* The first cipher with the same operations, whose state this one uses. */
static unsigned owner_of(unsigned id)
{
    unsigned owner = 0;
    while (ciphers[owner].ops != ciphers[id].ops)
        owner++;
    return owner;
}

/* The operations of a cipher that owns its state, else NULL. */
static const struct sb_cipher_ops *own_ops(unsigned id)
{
    return owner_of(id) == id ? ciphers[id].ops : NULL;
}

struct sb_engine *sb_engine_new(void)
{
    size_t offsets[SB_CIPHER_COUNT];
    size_t size = sizeof(struct sb_engine);
    for (unsigned id = 0; id < SB_CIPHER_COUNT; id++) {
        offsets[id] = size;
        if (own_ops(id))
            size +=
                (size_t)sb_div_up(ciphers[id].ops->state_size, STATE_ALIGNMENT) * STATE_ALIGNMENT;
    }
    struct sb_engine *engine = sb_secret_new(size);
    if (!engine)
        return NULL;
    for (unsigned id = 0; id < SB_CIPHER_COUNT; id++)
        engine->states[id] = (uint8_t *)engine + offsets[owner_of(id)];
    for (unsigned id = 0; id < SB_CIPHER_COUNT; id++) {
        const struct sb_cipher_ops *ops = own_ops(id);
        if (ops && ops->start && !ops->start(engine->states[id])) {
            sb_engine_free(engine);
            return NULL;
        }
    }
    return engine;
}

void sb_engine_free(struct sb_engine *engine)
{
    if (!engine)
        return;
    for (unsigned id = 0; id < SB_CIPHER_COUNT; id++) {
        const struct sb_cipher_ops *ops = own_ops(id);
        if (ops && ops->stop)
            ops->stop(engine->states[id]);
    }
    sb_secret_free(engine);
}

void sb_engine_forget(struct sb_engine *engine)
{
    for (unsigned id = 0; id < SB_CIPHER_COUNT; id++) {
        const struct sb_cipher_ops *ops = own_ops(id);
        if (ops && ops->forget)
            ops->forget(engine->states[id]);
        else if (ops)
            sb_wipe(engine->states[id], ops->state_size);
    }
}

enum sb_status sb_engine_choose_xts(const char *name, struct sb_error *error)
{
    if (strcmp(name, "openssl") == 0)
        return SB_OK;
    return sb_fail(error, SB_USAGE, "there is no XTS engine '%s'", name);
}

static void check_run(const struct sb_cipher *cipher, const struct sb_run *run)
{
    assert(run->index <= SB_NUGGET_FLAKE_LIMIT && run->count <= SB_NUGGET_FLAKE_LIMIT - run->index);
    assert(run->extras || !cipher->expanded);
}

int sb_cipher_seal(struct sb_engine *engine, const struct sb_cipher *cipher,
                   const struct sb_run *run)
{
    check_run(cipher, run);
    return run->count ? cipher->ops->seal(engine->states[cipher->id], cipher, run) : 0;
}

int sb_cipher_open(struct sb_engine *engine, const struct sb_cipher *cipher,
                   const struct sb_run *run, bool *bad)
{
    check_run(cipher, run);
    int result = run->count ? cipher->ops->open(engine->states[cipher->id], cipher, run, bad) : 0;
    if (result < 0) {
        if (run->out)
            memset(run->out, 0, (size_t)run->count * SB_FLAKE_BYTES);
        return result == -EBADMSG ? -EIO : result;
    }
    for (size_t i = 0; i < run->count; i++) {
        if (!bad[i])
            continue;
        result = -EBADMSG;
        if (run->out)
            memset(run->out + i * SB_FLAKE_BYTES, 0, SB_FLAKE_BYTES);
    }
    return result;
}
