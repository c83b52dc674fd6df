/*
 * The input is a list of options: a number, a length and the data, one byte each for the first two.
 * Each goes to the parser in memory of its exact size, where a sanitizer sees any overrun, and then
 * all go through a socket. A number with its top bit set stands for bytes without framing.
 */
#include <string.h>

#include "base/bytes.h"
#include "base/util.h"
#include "frontend/nbd/handshake.h"
#include "frontend/nbd/protocol.h"
#include "nbd/fuzz.h"

enum {
    UNFRAMED = 0x80,
    PADDED = 0x40, /* to a length either side of the most that the server keeps */
    PADDED_BYTES = (16 << 10) - 128,
};

static void parse_alone(struct sb_handshake *handshake, uint32_t option, const uint8_t *data,
                        size_t length)
{
    static struct sb_catalog catalog;
    static char names[SB_MAX_EXPORTS][SB_MAX_EXPORT_NAME + 1];
    for (; catalog.count < SB_MAX_EXPORTS; catalog.count++) {
        memset(names[catalog.count], 'a' + (int)catalog.count, SB_MAX_EXPORT_NAME);
        catalog.exports[catalog.count].name = names[catalog.count];
    }
    SB_AUTO_FREE uint8_t *copy = malloc(length + 1);
    memcpy(copy + 1, data, length);
    sb_handshake_option(handshake, &catalog, option, copy + 1, length);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static uint8_t stream[256 << 10];
    if (size < 2)
        return 0;
    struct sb_handshake handshake;
    sb_handshake_greet(&handshake);
    sb_put_be32(stream, data[0] & 7);
    size_t used = NBD_CLIENT_FLAGS_BYTES;

    for (size_t at = 2; at + 2 <= size && used + 2 * PADDED_BYTES < sizeof(stream);) {
        uint8_t code = data[at];
        size_t length = SB_MIN(data[at + 1], size - at - 2);
        size_t padding = code & PADDED ? PADDED_BYTES : 0;
        if (!(code & UNFRAMED)) {
            parse_alone(&handshake, code & 15, data + at + 2, length);
            sb_put_be64(stream + used, NBD_OPTION_MAGIC);
            sb_put_be32(stream + used + 8, code & 15);
            sb_put_be32(stream + used + 12, (uint32_t)(length + padding));
            used += NBD_OPTION_BYTES;
        }
        memcpy(stream + used, data + at + 2, length);
        memset(stream + used + length, 0, padding);
        used += length + padding;
        at += 2 + length;
    }
    fuzz_converse(stream, used, 1 + used / (1 + data[1] % 16));
    return 0;
}
