/* Events that no caller is waiting to hear of. The library never prints: it calls the sink. */
#pragma once

enum sb_level {
    SB_LOG_ERROR,
    SB_LOG_WARNING,
    SB_LOG_INFO,
};

enum {
    SB_LOG_LINE_BYTES = 1280 /* with the NUL */
};

/*
 * Called from any thread, perhaps one that a client's request is waiting for. So it must not call
 * back into the library, or wait without limit for a reader or for a write to the volume.
 */
typedef void sb_log_sink(enum sb_level level, const char *line);

/* Sets the process's sink. With NULL, as at first, events are dropped. */
void sb_log_to(sb_log_sink *sink);

void sb_log(enum sb_level level, const char *format, ...) __attribute__((format(printf, 2, 3)));
