/* Plays a stream of bytes to a server that lasts for the whole run. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    FUZZ_DISK_BYTES = 1 << 20,
};

/*
 * Sends it all on a new connection, `step` bytes at a time, while reading whatever comes back.
 * Returns once the server has closed the connection, which it cannot do while it leaks a request
 * or a buffer.
 */
void fuzz_converse(const uint8_t *bytes, size_t length, size_t step);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
