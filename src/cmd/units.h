/* Numbers and sizes as people write them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Decimal digits, and nothing else. */
bool parse_number(const char *text, uint64_t *number);

/* 4096, 64M, 1.5G or 2TiB, in either case, in powers of 1024. A part of a byte is rounded up. */
bool parse_size(const char *text, uint64_t *bytes);

enum {
    SIZE_TEXT_BYTES = 24
};

/* Writes "1.5 GiB" or the like, and returns `text`. */
char *size_text(char text[static SIZE_TEXT_BYTES], uint64_t bytes);

/* The same, valid to the end of the enclosing block. */
#define SIZE_TEXT(bytes) size_text((char[SIZE_TEXT_BYTES]){0}, bytes)
