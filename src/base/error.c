#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

static enum sb_status status_of(int code)
{
    switch (code) {
    case EACCES:
    case EPERM:
        return SB_DENIED;
    case ENOMEM:
        return SB_NO_MEMORY;
    case EBUSY:
    case EEXIST:
    case EADDRINUSE:
        return SB_BUSY;
    case EBADMSG:
        return SB_INTEGRITY;
    default:
        return SB_IO;
    }
}

enum sb_status(sb_fail)(struct sb_error *error, enum sb_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    sb_format_line(error->message, sizeof(error->message), format, arguments);
    va_end(arguments);
    return error->status = status;
}

enum sb_status(sb_fail_errno)(struct sb_error *error, int code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    sb_format_line(error->message, sizeof(error->message), format, arguments);
    va_end(arguments);

    code = abs(code);
    return sb_fail(error, status_of(code), "%s: %s", error->message,
                   code == EBADMSG ? "it does not authenticate" : strerror(code));
}
