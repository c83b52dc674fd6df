/* AES-256 in counter mode and in GCM: from OpenSSL, unless there is a kernel for GCM. */
#include "crypto/ciphers/evp.h"
#include "crypto/kernels/kernels.h"
#include "crypto/ops.h"

struct aes {
    EVP_CIPHER_CTX *context;
    bool sealing;
};

struct gcm {
    struct aes aes; /* first, for the functions that both modes share */
    struct sb_gcm_key key;
};

static enum sb_status check_ctr(struct sb_error *error)
{
    return sb_evp_check("AES-256-CTR", error);
}

static bool start_ctr(void *state)
{
    return sb_evp_start(&((struct aes *)state)->context, "AES-256-CTR");
}

static enum sb_status check_gcm(struct sb_error *error)
{
    return sb_evp_check("AES-256-GCM", error);
}

static bool start_gcm(void *state)
{
    return sb_evp_start(&((struct aes *)state)->context, "AES-256-GCM");
}

static void stop(void *state)
{
    EVP_CIPHER_CTX_free(((struct aes *)state)->context);
}

static void forget(void *state)
{
    sb_evp_forget(((struct aes *)state)->context);
}

static int begin(void *state, const struct sb_cipher *cipher, const uint8_t *key, bool sealing)
{
    (void)cipher;
    struct aes *aes = state;
    aes->sealing = sealing;
    return sb_evp_key(aes->context, key, sealing);
}

static int crypt_ctr(void *state, const struct sb_flake *flake)
{
    return sb_evp_crypt(((struct aes *)state)->context, flake->nonce, flake->out, flake->in);
}

static void forget_gcm(void *state)
{
    struct gcm *gcm = state;
    forget(&gcm->aes);
    sb_wipe(&gcm->key, sizeof(gcm->key));
}

static int begin_gcm(void *state, const struct sb_cipher *cipher, const uint8_t *key, bool sealing)
{
    struct gcm *gcm = state;
    const struct sb_gcm_kernel *kernel = sb_kernels()->gcm;
    if (!kernel)
        return begin(&gcm->aes, cipher, key, sealing);
    gcm->aes.sealing = sealing;
    kernel->expand(&gcm->key, key);
    return 0;
}

static int finish_gcm(const struct aes *aes, uint8_t *tag)
{
    uint8_t nothing[1];
    int length = 0;
    if (aes->sealing) {
        bool done = EVP_CipherFinal_ex(aes->context, nothing, &length) &&
                    EVP_CIPHER_CTX_ctrl(aes->context, EVP_CTRL_AEAD_GET_TAG, SB_TAG_BYTES, tag) > 0;
        return done ? 0 : -EIO;
    }
    if (EVP_CIPHER_CTX_ctrl(aes->context, EVP_CTRL_AEAD_SET_TAG, SB_TAG_BYTES, tag) <= 0)
        return -EIO;
    return EVP_CipherFinal_ex(aes->context, nothing, &length) > 0 ? 0 : -EBADMSG;
}

/* OpenSSL cannot authenticate without decrypting. */
static __attribute__((noinline)) int gcm_by_openssl(const struct aes *aes,
                                                    const struct sb_flake *flake)
{
    uint8_t unwanted[SB_FLAKE_BYTES];
    int result =
        sb_evp_crypt(aes->context, flake->nonce, flake->out ? flake->out : unwanted, flake->in);
    if (!flake->out)
        sb_wipe(unwanted, sizeof(unwanted));
    return result < 0 ? result : finish_gcm(aes, flake->tag);
}

/* The engine zeroes what does not authenticate. */
static int crypt_gcm(void *state, const struct sb_flake *flake)
{
    const struct gcm *gcm = state;
    const struct sb_gcm_kernel *kernel = sb_kernels()->gcm;
    if (!kernel)
        return gcm_by_openssl(&gcm->aes, flake);
    if (gcm->aes.sealing) {
        kernel->seal(&gcm->key, flake->nonce, flake->out, flake->in, flake->tag);
        return 0;
    }
    uint8_t tag[SB_TAG_BYTES];
    kernel->open(&gcm->key, flake->nonce, flake->out, flake->in, tag);
    return sb_equal(tag, flake->tag, SB_TAG_BYTES) ? 0 : -EBADMSG;
}

const struct sb_cipher_ops sb_ctr_ops = {
    .state_size = sizeof(struct aes),
    .check = check_ctr,
    .start = start_ctr,
    .stop = stop,
    .forget = forget,
    .begin = begin,
    .crypt = crypt_ctr,
};

const struct sb_cipher_ops sb_gcm_ops = {
    .construction = SB_OWN_TAG,
    .state_size = sizeof(struct gcm),
    .check = check_gcm,
    .start = start_gcm,
    .stop = stop,
    .forget = forget_gcm,
    .begin = begin_gcm,
    .crypt = crypt_gcm,
};
