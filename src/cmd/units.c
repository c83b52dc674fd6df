#include "cmd/units.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

static const char prefixes[] = "KMGTPE";
static const char digits[] = "0123456789";

static bool parse_digits(const char *text, size_t length, uint64_t *number)
{
    *number = 0;
    for (size_t i = 0; i < length; i++)
        if (__builtin_mul_overflow(*number, 10, number) ||
            __builtin_add_overflow(*number, text[i] - '0', number))
            return false;
    return length > 0;
}

bool parse_number(const char *text, uint64_t *number)
{
    size_t length = strspn(text, digits);
    return text[length] == '\0' && parse_digits(text, length, number);
}

/* 0 if `text` is no unit. */
static uint64_t parse_unit(const char *text)
{
    if (*text == '\0' || strcasecmp(text, "B") == 0)
        return 1;
    text += *text == ' ';
    const char *prefix = *text ? strchr(prefixes, toupper((unsigned char)*text)) : NULL;
    if (!prefix || (text[1] && strcasecmp(text + 1, "iB") && strcasecmp(text + 1, "B")))
        return 0;
    return UINT64_C(1024) << (10 * (prefix - prefixes));
}

bool parse_size(const char *text, uint64_t *bytes)
{
    size_t whole = strspn(text, digits);
    const char *fraction = text + whole + (text[whole] == '.');
    size_t places = strspn(fraction, digits);
    uint64_t unit = parse_unit(fraction + places);
    if (unit == 0 || (text[whole] == '.' && (places == 0 || unit == 1)))
        return false;

    uint64_t part = 0;
    while (places > 0)
        part = (part + (uint64_t)(fraction[--places] - '0') * unit + 9) / 10;
    return parse_digits(text, whole, bytes) && !__builtin_mul_overflow(*bytes, unit, bytes) &&
           !__builtin_add_overflow(*bytes, part, bytes);
}

char *size_text(char text[static SIZE_TEXT_BYTES], uint64_t bytes)
{
    if (bytes < 1024) {
        snprintf(text, SIZE_TEXT_BYTES, "%u byte%s", (unsigned)bytes, bytes == 1 ? "" : "s");
        return text;
    }
    const char *prefix = prefixes;
    double value = (double)bytes / 1024;
    for (; value >= 1024; prefix++)
        value /= 1024;
    snprintf(text, SIZE_TEXT_BYTES, "%.4g %ciB", value, *prefix);
    return text;
}
