/* The log, on standard error. Once it is started, a thread of its own does the writing, so no
 * caller waits for it. Control characters in a message are escaped. */
#pragma once

#include "util/error.h"

enum log_level {
    LEVEL_DEBUG,
    LEVEL_INFO,
    LEVEL_WARNING,
    LEVEL_ERROR
};

void log_message(enum log_level level, const char *format, ...) PRINTF_LIKE(2);
/* The message, and the hint if there is one. */
void log_report(enum log_level level, const struct error *err);

/* Messages below this level are dropped. It starts as LEVEL_INFO. */
void log_set_level(enum log_level level);
bool log_start(struct error *err);
/* Writes what is queued. From here on, callers write for themselves again. */
void log_stop(void);
