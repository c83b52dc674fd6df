#include "counter/rpmb_frames.h"

#include <sodium.h>

#include "base/bytes.h"
#include "counter/mmc.h"

/* The frame, as the eMMC standard lays it out. The MAC covers all that follows it. */
enum {
    AT_MAC = 196,
    AT_DATA = 228,
    AT_NONCE = 484,
    AT_WRITE_COUNTER = 500,
    AT_ADDRESS = 504,
    AT_BLOCK_COUNT = 506,
    AT_RESULT = 508,
    AT_TYPE = 510,
    NONCE_BYTES = AT_WRITE_COUNTER - AT_NONCE,
    SIGNED_BYTES = sizeof(struct sb_mmc_frame) - AT_DATA,
};

/* A response's type is its request's, shifted left by 8. */
enum type {
    READ_COUNTER = 2,
    WRITE = 3,
    READ = 4,
    READ_RESULT = 5,
};

enum {
    RESULT_OK = 0,
    RESULT_AUTHENTICATION = 2,
    RESULT_COUNTER = 3,
    RESULT_ADDRESS = 4,
    RESULT_NO_KEY = 7,
    RESULT_EXPIRED = 0x80, /* a flag, beside any of the others */
};

enum {
    READ_ATTEMPTS = 3,
};

static struct sb_mmc_frame request_of(enum type type, uint16_t address)
{
    struct sb_mmc_frame frame = {0};
    sb_put_be16(frame.bytes + AT_TYPE, (uint16_t)type);
    sb_put_be16(frame.bytes + AT_ADDRESS, address);
    return frame;
}

static enum sb_rpmb_outcome refusal(struct sb_rpmb_link *link, enum type type, int result)
{
    if (type == WRITE && result & RESULT_EXPIRED)
        return SB_RPMB_EXPIRED;
    switch (result & ~RESULT_EXPIRED) {
    case RESULT_AUTHENTICATION:
        return SB_RPMB_OTHER_KEY;
    case RESULT_COUNTER:
        return SB_RPMB_OVERTAKEN;
    case RESULT_ADDRESS:
        return SB_RPMB_BAD_ADDRESS;
    case RESULT_NO_KEY:
        return SB_RPMB_NO_KEY;
    default:
        link->code = result;
        return SB_RPMB_FAILED;
    }
}

static bool answers(enum type type, const uint8_t *request, const uint8_t *response)
{
    bool same_address = sb_get_be16(response + AT_ADDRESS) == sb_get_be16(request + AT_ADDRESS);
    if (type == WRITE)
        return same_address && sb_get_be32(response + AT_WRITE_COUNTER) ==
                                   (uint64_t)sb_get_be32(request + AT_WRITE_COUNTER) + 1;
    return (same_address || type == READ_COUNTER) &&
           memcmp(response + AT_NONCE, request + AT_NONCE, NONCE_BYTES) == 0;
}

static enum sb_rpmb_outcome exchange(struct sb_rpmb_link *link, const struct sb_mmc_frame *request,
                                     struct sb_mmc_frame *response)
{
    enum type type = sb_get_be16(request->bytes + AT_TYPE);
    struct sb_mmc_frame result_request = request_of(READ_RESULT, 0);
    link->code =
        -sb_mmc_exchange(link->fd, request, type == WRITE ? &result_request : NULL, response);
    if (link->code != 0)
        return SB_RPMB_NO_ANSWER;

    const uint8_t *bytes = response->bytes;
    int result = sb_get_be16(bytes + AT_RESULT);
    if ((result & ~RESULT_EXPIRED) != RESULT_OK)
        return refusal(link, type, result);
    if (sb_get_be16(bytes + AT_TYPE) != type << 8 || !answers(type, request->bytes, bytes))
        return SB_RPMB_STRAY;
    if (crypto_auth_hmacsha256_verify(bytes + AT_MAC, bytes + AT_DATA, SIGNED_BYTES, link->key))
        return SB_RPMB_OTHER_KEY;
    return SB_RPMB_OK;
}

static enum sb_rpmb_outcome ask(struct sb_rpmb_link *link, enum type type, uint16_t address,
                                struct sb_mmc_frame *response)
{
    enum sb_rpmb_outcome outcome = SB_RPMB_NO_ANSWER;
    for (int attempt = 0; attempt < READ_ATTEMPTS && outcome != SB_RPMB_OK; attempt++) {
        struct sb_mmc_frame request = request_of(type, address);
        randombytes_buf(request.bytes + AT_NONCE, NONCE_BYTES);
        outcome = exchange(link, &request, response);
    }
    return outcome;
}

enum sb_rpmb_outcome sb_rpmb_read_counter(struct sb_rpmb_link *link, uint32_t *write_counter)
{
    struct sb_mmc_frame response;
    enum sb_rpmb_outcome outcome = ask(link, READ_COUNTER, 0, &response);
    if (outcome == SB_RPMB_OK)
        *write_counter = sb_get_be32(response.bytes + AT_WRITE_COUNTER);
    return outcome;
}

enum sb_rpmb_outcome sb_rpmb_read(struct sb_rpmb_link *link, uint16_t address,
                                  struct sb_rpmb_block *block)
{
    struct sb_mmc_frame response;
    enum sb_rpmb_outcome outcome = ask(link, READ, address, &response);
    if (outcome == SB_RPMB_OK)
        memcpy(block->bytes, response.bytes + AT_DATA, sizeof(block->bytes));
    return outcome;
}

enum sb_rpmb_outcome sb_rpmb_write(struct sb_rpmb_link *link, uint16_t address,
                                   uint32_t write_counter, const struct sb_rpmb_block *block)
{
    if (write_counter == UINT32_MAX)
        return SB_RPMB_EXPIRED;

    struct sb_mmc_frame request = request_of(WRITE, address);
    memcpy(request.bytes + AT_DATA, block->bytes, sizeof(block->bytes));
    sb_put_be32(request.bytes + AT_WRITE_COUNTER, write_counter);
    sb_put_be16(request.bytes + AT_BLOCK_COUNT, 1);
    crypto_auth_hmacsha256(request.bytes + AT_MAC, request.bytes + AT_DATA, SIGNED_BYTES,
                           link->key);

    struct sb_mmc_frame response;
    return exchange(link, &request, &response);
}
