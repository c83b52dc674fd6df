/* The kernel's ecb(aes), which is how a program reaches a board's crypto engine. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct sb_ecb {
    int algorithm; /* holds the key */
    int operation; /* carries the requests; -1 until there is a key */
};

/* These return 0 or a negative errno. A failed open leaves nothing to close. */
int sb_ecb_open(struct sb_ecb *ecb);
int sb_ecb_key(struct sb_ecb *ecb, const uint8_t key[static 32]);
/* One request, in place, of at most a page. After a failure, set the key again. */
int sb_ecb_crypt(const struct sb_ecb *ecb, void *blocks, size_t length, bool encrypt);

void sb_ecb_close(struct sb_ecb *ecb);
