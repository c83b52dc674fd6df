/* A fuzzer's input as edits to valid bytes, so that it needs no corpus to get past the magic. */
#pragma once

#include <string.h>

#include "base/bytes.h"
#include "base/util.h"

/* Each edit is a 16-bit offset, a length of 1 to 8, and that many bytes. */
static inline void apply_edits(uint8_t *bytes, size_t length, const uint8_t *data, size_t size)
{
    while (size > 3) {
        size_t offset = sb_get_le16(data) % length;
        size_t count = SB_MIN(1U + data[2] % 8, size - 3);
        memcpy(bytes + offset, data + 3, SB_MIN(count, length - offset));
        data += 3 + count;
        size -= 3 + count;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
