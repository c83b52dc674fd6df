/* Rabbit (RFC 4503). */
#include "crypto/ops.h"

struct rabbit {
    uint32_t x[8];
    uint32_t counters[8];
    uint32_t carry;
};

SB_INLINE void iterate(struct rabbit *rabbit)
{
    static const uint32_t increments[3] = {0x4D34D34D, 0xD34D34D3, 0x34D34D34};
    uint32_t g[8];
    SB_UNROLLED_FOR (j, 8) {
        uint64_t sum = (uint64_t)rabbit->counters[j] + increments[j % 3] + rabbit->carry;
        rabbit->counters[j] = (uint32_t)sum;
        rabbit->carry = (uint32_t)(sum >> 32);

        uint32_t base = rabbit->x[j] + rabbit->counters[j];
        uint64_t square = (uint64_t)base * base;
        g[j] = (uint32_t)(square ^ square >> 32);
    }
    SB_UNROLLED_FOR (pair, 4) {
        size_t j = 2 * pair;
        rabbit->x[j] = g[j] + SB_ROTL(g[(j + 7) % 8], 16) + SB_ROTL(g[(j + 6) % 8], 16);
        rabbit->x[j + 1] = g[j + 1] + SB_ROTL(g[j], 8) + g[(j + 7) % 8];
    }
}

static void warm_up(struct rabbit *rabbit)
{
    for (unsigned i = 0; i < 4; i++)
        iterate(rabbit);
}

/* Joins two 16-bit pieces of a key or an IV. */
static uint32_t join(const uint8_t *bytes, size_t high, size_t low)
{
    return (uint32_t)sb_get_le16(bytes + 2 * (high % 8)) << 16 | sb_get_le16(bytes + 2 * (low % 8));
}

static int begin(void *state, const struct sb_cipher *cipher, const uint8_t *key, bool sealing)
{
    (void)cipher, (void)sealing;
    struct rabbit *master = state;
    for (size_t j = 0; j < 8; j++) {
        master->x[j] = j % 2 ? join(key, j + 5, j + 4) : join(key, j + 1, j);
        master->counters[j] = j % 2 ? join(key, j, j + 1) : join(key, j + 4, j + 5);
    }
    master->carry = 0;
    warm_up(master);
    for (size_t j = 0; j < 8; j++)
        master->counters[j] ^= master->x[(j + 4) % 8];
    return 0;
}

static int crypt_flake(void *state, const struct sb_flake *flake)
{
    const uint8_t *iv = flake->nonce;
    const uint32_t spread[4] = {join(iv, 1, 0), join(iv, 3, 1), join(iv, 3, 2), join(iv, 2, 0)};
    struct rabbit rabbit = *(struct rabbit *)state;
    for (size_t j = 0; j < 8; j++)
        rabbit.counters[j] ^= spread[j % 4];
    warm_up(&rabbit);

    const uint32_t *x = rabbit.x;
    for (size_t word = 0; word < SB_FLAKE_BYTES / 4; word += 4) {
        iterate(&rabbit);
        SB_UNROLLED_FOR (i, 4)
            sb_xor_word(flake->out, flake->in, word + i,
                        x[2 * i] ^ x[(2 * i + 5) % 8] >> 16 ^ x[(2 * i + 3) % 8] << 16);
    }
    sb_wipe(&rabbit, sizeof(rabbit));
    return 0;
}

const struct sb_cipher_ops sb_rabbit_ops = {
    .state_size = sizeof(struct rabbit),
    .begin = begin,
    .crypt = crypt_flake,
};
