#include "cmd/common/units.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/util.h"

static const char prefixes[] = "KMGTPE";
static const char digits[] = "0123456789";

static bool parse_digits(const char *text, size_t length, uint64_t *number)
{
    errno = 0;
    *number = strtoull(text, NULL, 10);
    return length > 0 && errno == 0;
}

static const char *after_spaces(const char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    return text;
}

bool is_word(const char *text, const char *word)
{
    text = after_spaces(text);
    return strncasecmp(text, word, strlen(word)) == 0 && !*after_spaces(text + strlen(word));
}

char *tidy_names(char *text)
{
    char *out = text;
    for (const char *in = text; *in; in++) {
        const char *next = after_spaces(in);
        bool at_edge = out == text || out[-1] == ',' || *next == ',' || *next == '\0';
        if (next == in || !at_edge)
            *out++ = (char)tolower((unsigned char)*in);
    }
    *out = '\0';
    return text;
}

bool parse_number(const char *text, uint64_t *number)
{
    text = after_spaces(text);
    size_t length = strspn(text, digits);
    return is_word(text + length, "") && parse_digits(text, length, number);
}

uint64_t size_unit(const char *text)
{
    if (is_word(text, "") || is_word(text, "B"))
        return 1;
    text = after_spaces(text);
    const char *prefix = strchr(prefixes, toupper((unsigned char)*text++));
    if (!prefix || !(is_word(text, "") || is_word(text, "iB") || is_word(text, "B")))
        return 0;
    return UINT64_C(1024) << (10 * (prefix - prefixes));
}

/* Where the unit starts. */
static const char *after_number(const char *text)
{
    text = after_spaces(text);
    text += strspn(text, digits);
    return *text == '.' ? text + 1 + strspn(text + 1, digits) : text;
}

/* The number that starts `text`, times `unit`, rounded up. A unit of 1 has no fractions. */
static bool parse_multiple(const char *text, uint64_t unit, uint64_t *product)
{
    text = after_spaces(text);
    size_t whole = strspn(text, digits);
    const char *fraction = text + whole + (text[whole] == '.');
    size_t places = strspn(fraction, digits);
    if (unit == 0 || whole + places == 0 || (text[whole] == '.' && (places == 0 || unit == 1)))
        return false;

    uint64_t part = 0;
    while (places > 0)
        part = (part + (uint64_t)(fraction[--places] - '0') * unit + 9) / 10;
    *product = 0;
    return (whole == 0 || parse_digits(text, whole, product)) &&
           !__builtin_mul_overflow(*product, unit, product) &&
           !__builtin_add_overflow(*product, part, product);
}

bool parse_size(const char *text, uint64_t *bytes)
{
    return parse_multiple(text, size_unit(after_number(text)), bytes);
}

/* In milliseconds; 0 if `text` is no unit. */
static uint64_t time_unit(const char *text, uint64_t implied)
{
    static const struct {
        uint64_t milliseconds;
        const char *names[6];
    } units[] = {
        {1, {"ms", "msec"}},
        {1000, {"s", "sec", "secs", "second", "seconds"}},
        {60000, {"m", "min", "mins", "minute", "minutes"}},
        {3600000, {"h", "hr", "hour", "hours"}},
        {86400000, {"d", "day", "days"}},
    };
    for (size_t i = 0; i < SB_COUNT_OF(units); i++)
        for (const char *const *name = units[i].names; *name; name++)
            if (is_word(text, *name))
                return units[i].milliseconds;
    return is_word(text, "") ? implied : 0;
}

bool parse_milliseconds(const char *text, uint64_t *milliseconds)
{
    return parse_multiple(text, time_unit(after_number(text), 1), milliseconds);
}

bool parse_seconds(const char *text, uint64_t *seconds)
{
    uint64_t milliseconds = 0;
    bool valid = parse_multiple(text, time_unit(after_number(text), 1000), &milliseconds);
    *seconds = milliseconds / 1000;
    return valid && milliseconds % 1000 == 0;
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
