/*
 * After a handshake that the first byte chooses, the input is a list of requests, eight bytes each:
 * type, flags, and a 24-bit offset and length. Writes get their payloads. A type with its top bit
 * set stands for a whole header taken from the input, and then nothing is kept in step.
 */
#include <string.h>

#include "base/bytes.h"
#include "base/util.h"
#include "frontend/nbd/protocol.h"
#include "nbd/fuzz.h"

enum {
    RECORD_BYTES = 8,
    VERBATIM = 0x80,
};

static uint8_t stream[2 * FUZZ_DISK_BYTES];
static size_t used;

static void put(const void *bytes, size_t length)
{
    memcpy(stream + used, bytes, length);
    used += length;
}
#define PUT(literal) put(literal, sizeof(literal) - 1)

static void put_handshake(uint8_t choice)
{
    PUT("\0\0\0\3");
    if (choice & 1)
        PUT("IHAVEOPT\0\0\0\10\0\0\0\0");
    if (choice & 2)
        PUT("IHAVEOPT\0\0\0\12\0\0\0\33\0\0\0\0\0\0\0\1\0\0\0\17base:allocation");
    PUT("IHAVEOPT\0\0\0\1\0\0\0\1");
    put(choice & 4 ? "b" : "a", 1);
}

static void put_request(const uint8_t record[static RECORD_BYTES])
{
    uint32_t length = (sb_get_be32(record + 4) & 0xffffff) >> (record[0] >> 3);
    sb_put_be32(stream + used, NBD_REQUEST_MAGIC);
    sb_put_be16(stream + used + 4, record[1] & 31);
    sb_put_be16(stream + used + 6, record[0] & 7);
    sb_put_be64(stream + used + 8, used);
    sb_put_be64(stream + used + 16, sb_get_be32(record + 1) & 0x1fffff);
    sb_put_be32(stream + used + 24, length);
    used += NBD_REQUEST_BYTES;
    if ((record[0] & 7) == NBD_CMD_WRITE) {
        length = SB_MIN(length, sizeof(stream) - used);
        memset(stream + used, record[1], length);
        used += length;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 1)
        return 0;
    used = 0;
    put_handshake(data[0]);
    for (size_t at = 1; at + RECORD_BYTES <= size && used + NBD_REQUEST_BYTES <= sizeof(stream);) {
        if (data[at] & VERBATIM) {
            size_t length = SB_MIN(NBD_REQUEST_BYTES - 4, size - at - 1);
            PUT("\x25\x60\x95\x13");
            put(data + at + 1, length);
            at += 1 + length;
        } else {
            put_request(data + at);
            at += RECORD_BYTES;
        }
    }
    fuzz_converse(stream, used, 1 + used / (1 + (data[0] >> 3)));
    return 0;
}
