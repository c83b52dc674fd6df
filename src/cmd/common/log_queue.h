/*
 * Keeps a log's reader from holding up those who log. It may have stopped reading, or be waiting
 * for a write to the very volume that is being served. One thread takes lines to it from a queue;
 * lines that find the queue full are dropped, and counted.
 */
#pragma once

#include <stdint.h>

#include "base/log.h"

/* Starts the thread, which calls `output` until the process ends. Returns 0 or a negative errno. */
int log_queue_start(sb_log_sink *output);

/* An sb_log_sink, once the thread has started. */
void log_queue_add(enum sb_level level, const char *line);

/* Waits until every line is out, but for two seconds at most. */
void log_queue_flush(void);

uint64_t log_queue_dropped(void);
