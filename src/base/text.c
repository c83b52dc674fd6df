#include "base/text.h"

#include <stdbool.h>
#include <stdio.h>

/* C0, DEL, or the UTF-8 lead byte of a C1 control. */
static bool is_control(const uint8_t *p)
{
    return p[0] < 0x20 || p[0] == 0x7f || (p[0] == 0xc2 && p[1] >= 0x80 && p[1] < 0xa0);
}

void sb_format_line(char *line, size_t size, const char *format, va_list arguments)
{
    char raw[2048];
    if (vsnprintf(raw, sizeof(raw), format, arguments) < 0)
        raw[0] = '\0';

    char *out = line;
    const char *end = line + size - 1;
    bool second_half = false;
    for (const uint8_t *p = (const uint8_t *)raw; *p; p++) {
        bool escape = second_half || is_control(p);
        if (end - out < (escape ? 4 : 1))
            break;
        second_half = escape && *p == 0xc2;
        if (escape)
            out += snprintf(out, 5, "\\x%02x", *p);
        else
            *out++ = (char)*p;
    }
    *out = '\0';
}

char *sb_uuid_text(char text[static SB_UUID_TEXT], const uint8_t uuid[static SB_UUID_BYTES])
{
    char *out = text;
    for (int i = 0; i < SB_UUID_BYTES; i++) {
        bool dash = i == 4 || i == 6 || i == 8 || i == 10;
        out += snprintf(out, 4, "%s%02x", dash ? "-" : "", uuid[i]);
    }
    return text;
}
