/* The cipher benchmark: 128 KiB runs, each under a key of its own, as a volume seals them. */
#include "crypto/cipher.h"

#include <errno.h>
#include <string.h>

#include "base/clock.h"
#include "base/util.h"

enum {
    FLAKES = 32,
    RUN_BYTES = FLAKES * SB_FLAKE_BYTES
};

struct bench {
    _Alignas(64) uint8_t plain[RUN_BYTES];
    uint8_t sealed[RUN_BYTES];
    uint8_t key[SB_KEY_BYTES];
    uint8_t tags[FLAKES][SB_TAG_BYTES];
    uint8_t extras[FLAKES][SB_EXTRA_BYTES];
    uint64_t seal_ns, open_ns;
};

/* Each run is opened once, so a cipher that remembers past keys gains nothing by it. */
static int seal_and_open(struct bench *bench, struct sb_engine *engine,
                         const struct sb_cipher *cipher)
{
    struct sb_run run = {bench->key,    0,           FLAKES,       bench->plain,
                         bench->sealed, bench->tags, bench->extras};
    sb_derive(bench->key, bench->key, "benchmark", "", 0);
    uint64_t start = sb_now_ns();
    int result = sb_cipher_seal(engine, cipher, &run);
    bench->seal_ns += sb_now_ns() - start;
    if (result < 0)
        return result;
    sb_engine_forget(engine);

    bool bad[FLAKES];
    run.in = bench->sealed;
    run.out = bench->plain;
    start = sb_now_ns();
    result = sb_cipher_open(engine, cipher, &run, bad);
    bench->open_ns += sb_now_ns() - start;
    return result;
}

int sb_cipher_measure(const struct sb_cipher *cipher, unsigned milliseconds, double *seal_speed,
                      double *open_speed)
{
    SB_AUTO_FREE struct bench *bench = aligned_alloc(_Alignof(struct bench), sizeof(*bench));
    struct sb_engine *engine = bench ? sb_engine_new() : NULL;
    if (!engine)
        return -ENOMEM;
    memset(bench, 0, sizeof(*bench));

    uint64_t end = sb_now_ms() + 2 * (uint64_t)milliseconds;
    double bytes = 0;
    int result = 0;
    do {
        result = seal_and_open(bench, engine, cipher);
        bytes += (double)RUN_BYTES;
    } while (result == 0 && sb_now_ms() < end);
    sb_engine_free(engine);

    *seal_speed = bytes * 1e9 / (double)SB_MAX(bench->seal_ns, 1);
    *open_speed = bytes * 1e9 / (double)SB_MAX(bench->open_ns, 1);
    return result;
}
