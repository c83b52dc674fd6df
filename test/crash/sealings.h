/* Records every sealing in the process, by wrapping sb_cipher_seal(). */
#pragma once

#include <stdint.h>

struct sealings {
    uint64_t count;
    uint64_t repeats; /* of a key and nonce */
};

/* Gives the tally since the last call, and forgets those sealings. */
struct sealings sealings_take(void);
