/*
 * The authenticated operations of an RPMB. SB_RPMB_OK means that the response had the right MAC,
 * type and result, and whichever of nonce, address and write counter the operation has. The other
 * outcomes may be forged, and serve only to word a message or to decide to try again.
 */
#pragma once

#include <stdint.h>

#include "counter/counter.h"

enum {
    SB_RPMB_BLOCK_BYTES = 256,
};

struct sb_rpmb_block {
    uint8_t bytes[SB_RPMB_BLOCK_BYTES];
};

struct sb_rpmb_link {
    int fd;
    const uint8_t *key; /* SB_COUNTER_KEY_BYTES */
    int code;           /* the errno of SB_RPMB_NO_ANSWER; the result field of SB_RPMB_FAILED */
};

enum sb_rpmb_outcome {
    SB_RPMB_OK,
    SB_RPMB_NO_ANSWER,
    SB_RPMB_STRAY, /* not the response to this request */
    SB_RPMB_NO_KEY,
    SB_RPMB_OTHER_KEY,
    SB_RPMB_OVERTAKEN, /* the write counter has moved */
    SB_RPMB_BAD_ADDRESS,
    SB_RPMB_EXPIRED,
    SB_RPMB_FAILED,
};

/* Reads are tried a few times, each with a new nonce. They work on an expired device. */
enum sb_rpmb_outcome sb_rpmb_read_counter(struct sb_rpmb_link *link, uint32_t *write_counter);
enum sb_rpmb_outcome sb_rpmb_read(struct sb_rpmb_link *link, uint16_t address,
                                  struct sb_rpmb_block *block);

/*
 * One attempt. Its response names neither a nonce nor the data: it proves only that some write to
 * this address used up `write_counter`.
 */
enum sb_rpmb_outcome sb_rpmb_write(struct sb_rpmb_link *link, uint16_t address,
                                   uint32_t write_counter, const struct sb_rpmb_block *block);
