/* The table of ciphers. */
#include "crypto/cipher.h"

#include <strings.h>

#include "crypto/ops.h"

#define CIPHER(id, ...) [id] = {id, __VA_ARGS__}
#define FREESTYLE .randomized = true, .expanded = true, .ops = &sb_freestyle_ops

static const struct sb_cipher ciphers[SB_CIPHER_COUNT] = {
    CIPHER(SB_CHACHA20, "chacha20", 256, 1, .trusted = true, .ops = &sb_chacha20_ops),
    CIPHER(SB_CHACHA12, "chacha12", 256, 0.6, .trusted = true, .ops = &sb_reduced_chacha_ops),
    CIPHER(SB_CHACHA8, "chacha8", 256, 0.4, .ops = &sb_reduced_chacha_ops),
    CIPHER(SB_SALSA20, "salsa20", 256, 1, .trusted = true, .ops = &sb_salsa_ops),
    CIPHER(SB_SALSA12, "salsa12", 256, 0.6, .ops = &sb_salsa_ops),
    CIPHER(SB_SALSA8, "salsa8", 256, 0.4, .ops = &sb_salsa_ops),
    CIPHER(SB_HC128, "hc128", 128, 1, .ops = &sb_hc128_ops),
    CIPHER(SB_HC256, "hc256", 256, 1, .ops = &sb_hc256_ops),
    CIPHER(SB_RABBIT, "rabbit", 128, 1, .ops = &sb_rabbit_ops),
    CIPHER(SB_SOSEMANUK, "sosemanuk", 256, 1, .ops = &sb_sosemanuk_ops),
    CIPHER(SB_AES_256_CTR, "aes-256-ctr", 256, 1, .trusted = true, .ops = &sb_ctr_ops),
    CIPHER(SB_AES_256_XTS, "aes-256-xts", 512, 1, .trusted = true, .ops = &sb_xts_ops),
    CIPHER(SB_AES_256_GCM, "aes-256-gcm", 256, 1, .trusted = true, .ops = &sb_gcm_ops),
    CIPHER(SB_FREESTYLE_FAST, "freestyle-fast", 256, 0.7, FREESTYLE),
    CIPHER(SB_FREESTYLE_BALANCED, "freestyle-balanced", 256, 1, FREESTYLE),
    CIPHER(SB_FREESTYLE_SECURE, "freestyle-secure", 256, 1.4, FREESTYLE),
};

const struct sb_cipher *sb_cipher_by_id(unsigned id)
{
    return id < SB_CIPHER_COUNT ? &ciphers[id] : NULL;
}

const struct sb_cipher *sb_cipher_by_name(const char *name)
{
    for (unsigned id = 0; id < SB_CIPHER_COUNT; id++) {
        if (strcasecmp(ciphers[id].name, name) == 0)
            return &ciphers[id];
    }
    return NULL;
}
