/* The AEADs that OpenSSL has: AES-256-GCM and ChaCha20-Poly1305. */
#include <errno.h>
#include <openssl/evp.h>

#include "base/bytes.h"
#include "crypto/ops.h"

struct aead {
    EVP_CIPHER_CTX *context;
    uint8_t scratch[SB_FLAKE_BYTES];
};

static bool start(struct aead *aead, const EVP_CIPHER *cipher)
{
    aead->context = EVP_CIPHER_CTX_new();
    return aead->context && EVP_CipherInit_ex2(aead->context, cipher, NULL, NULL, 1, NULL);
}

static bool start_gcm(void *state)
{
    return start(state, EVP_aes_256_gcm());
}

static bool start_chacha20(void *state)
{
    return start(state, EVP_chacha20_poly1305());
}

static void stop(void *state)
{
    EVP_CIPHER_CTX_free(((struct aead *)state)->context);
}

static void forget(void *state)
{
    static const uint8_t zeros[SB_KEY_BYTES];
    struct aead *aead = state;
    (void)EVP_CipherInit_ex2(aead->context, NULL, zeros, zeros, 1, NULL);
    sb_wipe(aead->scratch, sizeof(aead->scratch));
}

static bool crypt_flake(struct aead *aead, const struct sb_run *run, size_t i, int encrypt)
{
    uint8_t nonce[12] = {0};
    sb_put_le32(nonce, run->index + (uint32_t)i);
    uint8_t *out = run->out ? run->out + i * SB_FLAKE_BYTES : aead->scratch;
    int length = 0;
    return EVP_CipherInit_ex2(aead->context, NULL, i == 0 ? run->key : NULL, nonce, encrypt,
                              NULL) &&
           EVP_CipherUpdate(aead->context, out, &length, run->in + i * SB_FLAKE_BYTES,
                            SB_FLAKE_BYTES);
}

static int seal(void *state, const struct sb_cipher *cipher, const struct sb_run *run)
{
    (void)cipher;
    struct aead *aead = state;
    for (size_t i = 0; i < run->count; i++) {
        int length = 0;
        if (!crypt_flake(aead, run, i, 1) ||
            !EVP_CipherFinal_ex(aead->context, aead->scratch, &length) ||
            EVP_CIPHER_CTX_ctrl(aead->context, EVP_CTRL_AEAD_GET_TAG, SB_TAG_BYTES, run->tags[i]) <=
                0)
            return -EIO;
    }
    return 0;
}

static int open_run(void *state, const struct sb_cipher *cipher, const struct sb_run *run,
                    bool *bad)
{
    (void)cipher;
    struct aead *aead = state;
    for (size_t i = 0; i < run->count; i++) {
        int length = 0;
        if (!crypt_flake(aead, run, i, 0) ||
            EVP_CIPHER_CTX_ctrl(aead->context, EVP_CTRL_AEAD_SET_TAG, SB_TAG_BYTES, run->tags[i]) <=
                0)
            return -EIO;
        bad[i] = EVP_CipherFinal_ex(aead->context, aead->scratch, &length) <= 0;
    }
    return 0;
}

const struct sb_cipher_ops sb_gcm_ops = {
    sizeof(struct aead), start_gcm, stop, forget, seal, open_run};
const struct sb_cipher_ops sb_chacha20_evp_ops = {
    sizeof(struct aead), start_chacha20, stop, forget, seal, open_run};
