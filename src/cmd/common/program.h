/* What the three programs do first and last, and how they speak. */
#pragma once

#include <stdbool.h>

#include "base/error.h"
#include "base/log.h"
#include "cmd/common/options.h"

typedef enum sb_status program_body(int argc, char **argv, struct sb_error *error);

/*
 * Makes the process safe for secrets, runs `body`, prints its error, and returns the exit code.
 * Library events at `level` or worse go to standard error.
 */
int program_run(const char *name, enum sb_level level, program_body *body, int argc, char **argv);

/* Answers --help or --version, and says whether either was given. */
bool program_explain(const struct arguments *arguments, const char *usage,
                     const struct option_use *options);

/* From now on, events and the final error go to syslog as well. */
void program_use_syslog(void);

/* From now on, they go by way of log_queue.h. This starts a thread. */
enum sb_status program_queue_log(struct sb_error *error);

/* One line on standard output, with control characters escaped. */
void say(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The same, after a label. */
void say_field(const char *label, const char *format, ...) __attribute__((format(printf, 2, 3)));
