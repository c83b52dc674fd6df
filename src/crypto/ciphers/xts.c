/*
 * AES-256-XTS: from OpenSSL, or in extended requests to a crypto engine that does only ECB. XTS is
 * ECB between two XORs with the tweaks, so the engine can take a whole flake in one request.
 */
#include <stdatomic.h>

#include "crypto/ciphers/af_alg.h"
#include "crypto/ciphers/evp.h"
#include "crypto/ops.h"

enum {
    AES_BLOCK = 16
};

static atomic_bool kernel_chosen;

struct xts {
    EVP_CIPHER_CTX *context; /* all of XTS or, beside the kernel, ECB under the tweak key */
    bool in_kernel;
    bool sealing;
    struct sb_ecb ecb;
};

static enum sb_status probe_kernel(struct sb_error *error)
{
    struct sb_ecb ecb;
    int result = sb_ecb_open(&ecb);
    if (result < 0)
        return sb_fail_errno(error, result,
                             "the kernel refuses ecb(aes) through AF_ALG (use the XTS engine "
                             "openssl; af-alg needs the module algif_skcipher and, from Linux 7.3, "
                             "CAP_SYS_ADMIN or the sysctl crypto.af_alg_restrict=0)");
    sb_ecb_close(&ecb);
    return SB_OK;
}

enum sb_status sb_engine_choose_xts(const char *name, struct sb_error *error)
{
    bool kernel = strcmp(name, "af-alg") == 0;
    if (!kernel && strcmp(name, "openssl") != 0)
        return sb_fail(error, SB_USAGE, "there is no XTS engine '%s'; use openssl or af-alg", name);
    if (kernel)
        SB_TRY(probe_kernel(error));
    kernel_chosen = kernel;
    return SB_OK;
}

static enum sb_status check(struct sb_error *error)
{
    SB_TRY(sb_evp_check(kernel_chosen ? "AES-256-ECB" : "AES-256-XTS", error));
    return kernel_chosen ? probe_kernel(error) : SB_OK;
}

static bool start(void *state)
{
    struct xts *xts = state;
    if (!kernel_chosen)
        return sb_evp_start(&xts->context, "AES-256-XTS");
    xts->in_kernel = sb_ecb_open(&xts->ecb) == 0;
    return xts->in_kernel && sb_evp_start(&xts->context, "AES-256-ECB");
}

static void stop(void *state)
{
    struct xts *xts = state;
    EVP_CIPHER_CTX_free(xts->context);
    if (xts->in_kernel)
        sb_ecb_close(&xts->ecb);
}

static void forget(void *state)
{
    static const uint8_t blank[SB_KEY_BYTES];
    struct xts *xts = state;
    sb_evp_forget(xts->context);
    if (xts->in_kernel)
        (void)sb_ecb_key(&xts->ecb, blank);
}

static int begin(void *state, const struct sb_cipher *cipher, const uint8_t *key, bool sealing)
{
    (void)cipher;
    struct xts *xts = state;
    if (!xts->in_kernel)
        return sb_evp_key(xts->context, key, sealing);
    xts->sealing = sealing;
    int result = sb_evp_key(xts->context, key + SB_KEY_BYTES, true);
    return result < 0 ? result : sb_ecb_key(&xts->ecb, key);
}

/* Each block's tweak is the last one times x, in GF(2^128) modulo x^128 + x^7 + x^2 + x + 1. */
static void xor_tweaks(uint8_t *out, const uint8_t *in, const uint8_t first[static AES_BLOCK])
{
    uint64_t low = sb_get_le64(first);
    uint64_t high = sb_get_le64(first + 8);
    for (size_t at = 0; at < SB_FLAKE_BYTES; at += AES_BLOCK) {
        sb_put_le64(out + at, sb_get_le64(in + at) ^ low);
        sb_put_le64(out + at + 8, sb_get_le64(in + at + 8) ^ high);
        uint64_t overflow = -(high >> 63) & 0x87;
        high = high << 1 | low >> 63;
        low = low << 1 ^ overflow;
    }
}

static int crypt_flake(void *state, const struct sb_flake *flake)
{
    struct xts *xts = state;
    if (!xts->in_kernel)
        return sb_evp_crypt(xts->context, flake->nonce, flake->out, flake->in);

    /* One block is not worth a request. */
    uint8_t tweak[2 * AES_BLOCK];
    int length = 0;
    if (!EVP_CipherUpdate(xts->context, tweak, &length, flake->nonce, AES_BLOCK) ||
        length != AES_BLOCK)
        return -EIO;
    xor_tweaks(flake->out, flake->in, tweak);
    int result = sb_ecb_crypt(&xts->ecb, flake->out, SB_FLAKE_BYTES, xts->sealing);
    xor_tweaks(flake->out, flake->out, tweak);
    sb_wipe(tweak, sizeof(tweak));
    return result;
}

const struct sb_cipher_ops sb_xts_ops = {
    .state_size = sizeof(struct xts),
    .check = check,
    .start = start,
    .stop = stop,
    .forget = forget,
    .begin = begin,
    .crypt = crypt_flake,
};
