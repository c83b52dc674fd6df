#include "crypto/engine/tagger.h"

#include <errno.h>
#include <openssl/evp.h>

#include "base/bytes.h"
#include "crypto/ciphers/chacha.h"
#include "crypto/ciphers/evp.h"

enum sb_status sb_tagger_check(struct sb_error *error)
{
    EVP_MAC *mac = EVP_MAC_fetch(NULL, "POLY1305", NULL);
    enum sb_status status = mac ? SB_OK : sb_evp_missing("Poly1305", error);
    EVP_MAC_free(mac);
    return status;
}

bool sb_tagger_start(struct sb_tagger *tagger)
{
    EVP_MAC *mac = EVP_MAC_fetch(NULL, "POLY1305", NULL);
    tagger->fallback = mac ? EVP_MAC_CTX_new(mac) : NULL;
    EVP_MAC_free(mac);
    return tagger->fallback != NULL;
}

void sb_tagger_stop(struct sb_tagger *tagger)
{
    EVP_MAC_CTX_free(tagger->fallback);
}

void sb_tagger_forget(struct sb_tagger *tagger)
{
    sb_wipe(tagger->one_time_keys, sizeof(tagger->one_time_keys));
    (void)EVP_MAC_init(tagger->fallback, tagger->one_time_keys[0], SB_KEY_BYTES, NULL);
}

static void make_keys(struct sb_tagger *tagger, const uint8_t *key, unsigned index, unsigned wanted)
{
    /* One block alone is ready sooner than a batch. */
    if (wanted == 1) {
        sb_chacha_block(tagger->one_time_keys[0], key, index);
        return;
    }
    uint32_t state[SB_STATE_WORDS];
    sb_chacha_state(state, key, index);
    sb_kernels()->chacha->first_blocks(tagger->one_time_keys[0], state);
    sb_wipe(state, sizeof(state));
}

static int tag_by_openssl(EVP_MAC_CTX *mac, uint8_t *tag, const uint8_t *key,
                          const uint8_t *ciphertext, const uint8_t *extra)
{
    static const uint8_t padding[16 - SB_EXTRA_BYTES % 16];
    uint8_t lengths[16];
    sb_put_le64(lengths, extra ? SB_EXTRA_BYTES : 0);
    sb_put_le64(lengths + 8, SB_FLAKE_BYTES);

    size_t length = 0;
    bool done = EVP_MAC_init(mac, key, SB_KEY_BYTES, NULL) &&
                (!extra || (EVP_MAC_update(mac, extra, SB_EXTRA_BYTES) &&
                            EVP_MAC_update(mac, padding, sizeof(padding)))) &&
                EVP_MAC_update(mac, ciphertext, SB_FLAKE_BYTES) &&
                EVP_MAC_update(mac, lengths, sizeof(lengths)) &&
                EVP_MAC_final(mac, tag, &length, SB_TAG_BYTES);
    return done ? 0 : -EIO;
}

int sb_tagger_next(struct sb_tagger *tagger, const struct sb_run *run, unsigned i,
                   uint8_t tag[static SB_TAG_BYTES], const uint8_t *ciphertext,
                   const uint8_t *extra)
{
    if (i % SB_BATCH == 0)
        make_keys(tagger, run->key, run->index + i, run->count - i);
    const uint8_t *key = tagger->one_time_keys[i % SB_BATCH];

    sb_poly1305_kernel *kernel = sb_kernels()->poly1305;
    if (extra || !kernel)
        return tag_by_openssl(tagger->fallback, tag, key, ciphertext, extra);
    kernel(tag, key, ciphertext);
    return 0;
}
