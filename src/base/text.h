/* Text for people. */
#pragma once

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

enum {
    SB_UUID_BYTES = 16,
    SB_UUID_TEXT = 37,
};

/*
 * Like vsnprintf, but control characters come out as \xNN, so a hostile name can neither add a
 * line nor steer a terminal. An argument may overlap `line`.
 */
void sb_format_line(char *line, size_t size, const char *format, va_list arguments)
    __attribute__((format(printf, 3, 0)));

/* Writes the 8-4-4-4-12 form, and returns `text`. */
char *sb_uuid_text(char text[static SB_UUID_TEXT], const uint8_t uuid[static SB_UUID_BYTES]);
