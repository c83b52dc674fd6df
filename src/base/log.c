#include "base/log.h"

#include <stdarg.h>

#include "base/text.h"

static sb_log_sink *_Atomic current_sink;

void sb_log_to(sb_log_sink *sink)
{
    current_sink = sink;
}

void sb_log(enum sb_level level, const char *format, ...)
{
    sb_log_sink *sink = current_sink;
    if (!sink)
        return;

    char line[SB_LOG_LINE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    sb_format_line(line, sizeof(line), format, arguments);
    va_end(arguments);
    sink(level, line);
}
