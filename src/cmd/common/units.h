/* Names, numbers, sizes and times as people write them: in either case, and with stray spaces. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

bool is_word(const char *text, const char *word);

/* Puts a name, or a list with commas, in lower case with no space around a name. Returns `text`. */
char *tidy_names(char *text);

/* Decimal digits, and nothing else. */
bool parse_number(const char *text, uint64_t *number);

/* 4096, 64M, .5G or 2TiB, in powers of 1024. A part of a byte is rounded up. */
bool parse_size(const char *text, uint64_t *bytes);

/* The bytes in "G", "MiB" or the like; 0 if `text` is no unit. */
uint64_t size_unit(const char *text);

/* 30, 500ms, 30s, 1.5min or 2h. A bare number has the result's unit. Seconds must be whole. */
bool parse_milliseconds(const char *text, uint64_t *milliseconds);
bool parse_seconds(const char *text, uint64_t *seconds);

enum {
    SIZE_TEXT_BYTES = 24
};

/* Writes "1.5 GiB" or the like, and returns `text`. */
char *size_text(char text[static SIZE_TEXT_BYTES], uint64_t bytes);

/* The same, valid to the end of the enclosing block. */
#define SIZE_TEXT(bytes) size_text((char[SIZE_TEXT_BYTES]){0}, bytes)
