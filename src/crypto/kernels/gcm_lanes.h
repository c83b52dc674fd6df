/*
 * AES-256-GCM of one flake, with one block in each 128-bit lane. The including file defines:
 *
 *   vec, LANES     a vector of blocks
 *   splat()        a block in every lane
 *   first_lane()   a block in the first lane, and zeros in the others
 *   sum_lanes()    the XOR of the lanes
 *   round_of()     a round of AES, but not the last
 *   KERNEL         the name of the result
 *
 * GHASH is done as RFC 8452's appendix A shows: on reversed blocks, in POLYVAL's field, where each
 * product is also divided by x^128. No branch or address depends on a key or on the data.
 */
#pragma once

#include "crypto/kernels/kernels.h"
#include "crypto/words.h"

enum {
    ROUNDS = SB_AES_ROUNDS,
    VECTORS = 8, /* in flight at once */
    STRIDE = VECTORS * LANES,
    STRIDE_BYTES = STRIDE * sizeof(__m128i),
    TAG_COUNTER = 1,
    FIRST_COUNTER = 2,
};
_Static_assert((int)LANES <= (int)SB_GCM_LANES && (int)STRIDE <= (int)SB_GCM_POWERS,
               "the key must have room");

#define REVERSAL 0x08090A0B0C0D0E0F, 0x0001020304050607
#define MODULUS INT64_C(-0x3E00000000000000) /* its terms from x^64 to x^127 */

/* These two serve vectors and single blocks alike. `halves` picks a half of each factor. */
#define CLMUL(a, b, halves)                                                                        \
    ({                                                                                             \
        __typeof__(a) product_;                                                                    \
        __asm__ volatile("vpclmulqdq %3, %2, %1, %0"                                               \
                         : "=x"(product_)                                                          \
                         : "x"(a), "m"(*(const __typeof__(a) *)(b)), "i"(halves));                 \
        product_;                                                                                  \
    })
#define OVER_X64(a)                                                                                \
    ({                                                                                             \
        __typeof__(a) swapped_;                                                                    \
        __asm__("vpshufd $0x4E, %1, %0" : "=x"(swapped_) : "x"(a));                                \
        swapped_ ^ CLMUL(a, &modulus, 0x00);                                                       \
    })

/* Left free to reorder the sums, compilers make all the products first, and spill them. */
#define IN_REGISTER(value) __asm__ volatile("" : "+x"(value))

static const __m256i modulus = {MODULUS, 0, MODULUS, 0};
static const __m256i reversal = {REVERSAL, REVERSAL};

SB_INLINE __m128i reversed_block(__m128i block)
{
    return _mm_shuffle_epi8(block, (__m128i){REVERSAL});
}

SB_INLINE vec reversed(vec blocks)
{
    __asm__("vpshufb %2, %1, %0" : "=x"(blocks) : "x"(blocks), "m"(*(const vec *)&reversal));
    return blocks;
}

SB_INLINE vec load(const void *bytes)
{
    vec value;
    memcpy(&value, bytes, sizeof(value));
    return value;
}

SB_INLINE __m128i round_key(const struct sb_gcm_key *key, size_t round)
{
    return _mm_load_si128((const void *)key->rounds[round]);
}

SB_INLINE __m128i encrypt_block(const struct sb_gcm_key *key, __m128i block)
{
    block ^= round_key(key, 0);
    SB_UNROLLED_FOR (i, ROUNDS - 1)
        block = _mm_aesenc_si128(block, round_key(key, i + 1));
    return _mm_aesenclast_si128(block, round_key(key, ROUNDS));
}

/*
 * The key holds each power of H, and that power over x^64. A block's high half is multiplied by the
 * one and its low half by the other, which leaves only 64 bits to reduce.
 */
SB_INLINE __m128i times_power(const struct sb_gcm_key *key, __m128i a, size_t exponent)
{
    const uint8_t *power = key->powers[STRIDE - exponent];
    const uint8_t *lowered = key->lowered[STRIDE - exponent];
    __m128i low = CLMUL(a, lowered, 0x00) ^ CLMUL(a, power, 0x01);
    return OVER_X64(low) ^ CLMUL(a, lowered, 0x10) ^ CLMUL(a, power, 0x11);
}

SB_INLINE void expand_rounds(struct sb_gcm_key *key, const uint8_t *bytes)
{
    __m128i last[2] = {_mm_loadu_si128((const void *)bytes),
                       _mm_loadu_si128((const void *)(bytes + sizeof(__m128i)))};
    SB_UNROLLED_FOR (round, ROUNDS + 1) {
        __m128i next = last[round % 2];
        if (round >= 2) {
            /* With one word in every column, a last round only substitutes and adds. */
            __m128i word = _mm_shuffle_epi8(last[1 - round % 2],
                                            _mm_set1_epi32(round % 2 ? 0x0F0E0D0C : 0x0C0F0E0D));
            word = _mm_aesenclast_si128(word, _mm_set1_epi32(round % 2 ? 0 : 1 << (round / 2 - 1)));
            next ^= _mm_slli_si128(next, 4);
            next ^= _mm_slli_si128(next, 8) ^ word;
        }
        last[round % 2] = next;
        *(vec *)key->rounds[round] = splat(next);
    }
}

static void expand(struct sb_gcm_key *key, const uint8_t *bytes)
{
    expand_rounds(key, bytes);

    /* H times x. Each half's top bit carries: the low one up, the high one into the modulus. */
    __m128i power = reversed_block(encrypt_block(key, _mm_setzero_si128()));
    __m128i tops = _mm_srai_epi32(_mm_shuffle_epi32(power, _MM_SHUFFLE(3, 1, 3, 3)), 31);
    power = _mm_slli_epi64(power, 1) ^ (tops & (__m128i){1, MODULUS | 1});
    SB_UNROLLED_FOR (i, STRIDE) {
        if (i > 0)
            power = times_power(key, _mm_load_si128((const void *)key->powers[STRIDE - 1 - i / 2]),
                                i - i / 2);
        _mm_store_si128((void *)key->powers[STRIDE - 1 - i], power);
        _mm_store_si128((void *)key->lowered[STRIDE - 1 - i], OVER_X64(power));
    }
    _mm256_zeroall(); /* a signal would save the registers where nothing wipes them */
}

/* A flake in progress. */
struct pass {
    const struct sb_gcm_key *key;
    vec counter;  /* a multiple of STRIDE, reversed so that it can be added to */
    vec whitened; /* its block, with the first round key */
    __m128i hash;
    vec low, high; /* of the stride that is being hashed */
};

/* Adds vector `i` of a stride. The last to come must be the first, which takes in the hash. */
SB_INLINE void hash_vector(struct pass *pass, const uint8_t *stride, size_t i)
{
    __asm__ volatile("" : "+r"(pass->key)); /* or GCC keeps each operand's address on the stack */
    const uint8_t *power = pass->key->powers[i * LANES];
    const uint8_t *lowered = pass->key->lowered[i * LANES];
    vec blocks = reversed(load(stride + i * sizeof(vec)));
    if (i == 0)
        blocks ^= first_lane(pass->hash);
    if (i == VECTORS - 1)
        pass->low = pass->high = (vec){0};

    pass->low ^= CLMUL(blocks, lowered, 0x00);
    IN_REGISTER(pass->low);
    pass->high ^= CLMUL(blocks, lowered, 0x10);
    IN_REGISTER(pass->high);
    pass->low ^= CLMUL(blocks, power, 0x01);
    IN_REGISTER(pass->low);
    pass->high ^= CLMUL(blocks, power, 0x11);
    IN_REGISTER(pass->high);
    if (i == 0)
        pass->hash = sum_lanes(OVER_X64(pass->low) ^ pass->high);
}

SB_INLINE void hash_stride(struct pass *pass, const uint8_t *stride)
{
    SB_UNROLLED_FOR (i, VECTORS)
        hash_vector(pass, stride, VECTORS - 1 - i);
}

/* Within a stride, counters differ from the first only in bits that it has clear. */
SB_INLINE void next_counters(struct pass *pass, vec x[VECTORS])
{
    SB_UNROLLED_FOR (i, VECTORS) {
        size_t first = (FIRST_COUNTER + i * LANES) % STRIDE;
        if (first == 0) {
            pass->counter += splat((__m128i){STRIDE});
            pass->whitened = reversed(pass->counter) ^ load(pass->key->rounds[0]);
        }
        vec offsets = {0};
        SB_UNROLLED_FOR (lane, LANES)
            offsets[2 * lane + 1] = (long long)(first + lane) << 56;
        x[i] = pass->whitened ^ offsets;
    }
}

/* Hashes the stride at `hashed` between the rounds, if `hashing`: the two use different units. */
SB_INLINE void crypt_stride(struct pass *pass, uint8_t *out, const uint8_t *in, bool hashing,
                            const uint8_t *hashed)
{
    vec x[VECTORS];
    next_counters(pass, x);
    SB_UNROLLED_FOR (round, ROUNDS - 1) {
        SB_UNROLLED_FOR (i, VECTORS)
            x[i] = round_of(x[i], (const vec *)pass->key->rounds[round + 1]);
        if (hashing && round < VECTORS)
            hash_vector(pass, hashed, VECTORS - 1 - round);
    }
    SB_UNROLLED_FOR (i, VECTORS) {
        __asm__ volatile("vaesenclast %2, %1, %0"
                         : "=x"(x[i])
                         : "x"(x[i]), "m"(*(const vec *)pass->key->rounds[ROUNDS]));
        x[i] ^= load(in + i * sizeof(vec));
        memcpy(out + i * sizeof(vec), &x[i], sizeof(vec));
    }
}

SB_INLINE __m128i counter_block(const uint8_t *nonce, uint8_t counter)
{
    return (__m128i){(long long)sb_get_le64(nonce),
                     sb_get_le32(nonce + 8) | (long long)counter << 56};
}

SB_INLINE struct pass start(const struct sb_gcm_key *key, const uint8_t *nonce)
{
    vec block = splat(counter_block(nonce, 0));
    return (struct pass){key, reversed(block), .whitened = block ^ load(key->rounds[0])};
}

SB_INLINE void finish(const struct pass *pass, uint8_t *tag, const uint8_t *nonce)
{
    const __m128i lengths = {INT64_C(8) * SB_FLAKE_BYTES, 0};
    _mm_storeu_si128((void *)tag, reversed_block(times_power(pass->key, pass->hash ^ lengths, 1)) ^
                                      encrypt_block(pass->key, counter_block(nonce, TAG_COUNTER)));
    _mm256_zeroall();
}

static void seal(const struct sb_gcm_key *key, const uint8_t *nonce, uint8_t *out,
                 const uint8_t *in, uint8_t *tag)
{
    struct pass pass = start(key, nonce);
    crypt_stride(&pass, out, in, false, NULL);
    for (size_t at = STRIDE_BYTES; at < SB_FLAKE_BYTES; at += STRIDE_BYTES)
        crypt_stride(&pass, out + at, in + at, true, out + at - STRIDE_BYTES);
    hash_stride(&pass, out + SB_FLAKE_BYTES - STRIDE_BYTES);
    finish(&pass, tag, nonce);
}

static void open_flake(const struct sb_gcm_key *key, const uint8_t *nonce, uint8_t *out,
                       const uint8_t *in, uint8_t *tag)
{
    struct pass pass = start(key, nonce);
    if (out) {
        for (size_t at = 0; at < SB_FLAKE_BYTES; at += STRIDE_BYTES)
            crypt_stride(&pass, out + at, in + at, true, in + at);
    } else {
        for (size_t at = 0; at < SB_FLAKE_BYTES; at += STRIDE_BYTES)
            hash_stride(&pass, in + at);
    }
    finish(&pass, tag, nonce);
}

const struct sb_gcm_kernel KERNEL = {expand, seal, open_flake};
