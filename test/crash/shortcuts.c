/*
 * Stand-ins for Argon2 and for guarded memory. Neither bears on what reaches the store, and their
 * system calls would take two thirds of the time of every cut.
 */
#include <stdlib.h>
#include <string.h>

#include "crash/allocations.h"
#include "crypto/keys.h"

enum {
    SECRET_ALIGNMENT = 64
};

__typeof__(sb_secret_new) __wrap_sb_secret_new;
__typeof__(sb_secret_free) __wrap_sb_secret_free;
__typeof__(sb_stretch) __wrap_sb_stretch;

void *__wrap_sb_secret_new(size_t size)
{
    void *secret;
    if (allocation_fails() || posix_memalign(&secret, SECRET_ALIGNMENT, size) != 0)
        return NULL;
    return memset(secret, 0, size);
}

void __wrap_sb_secret_free(void *secret)
{
    free(secret);
}

enum sb_status __wrap_sb_stretch(uint8_t key[static SB_KEY_BYTES], const void *passphrase,
                                 size_t length, const uint8_t salt[static SB_SALT_BYTES],
                                 const struct sb_cost *cost, struct sb_error *error)
{
    (void)cost;
    if (allocation_fails())
        return sb_fail(error, SB_NO_MEMORY, "no memory for Argon2");
    uint8_t salted[SB_HASH_BYTES];
    sb_hash(salted, salt, SB_SALT_BYTES);
    sb_derive(key, salted, "stretch", passphrase, length);
    return SB_OK;
}
