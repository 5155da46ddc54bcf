/* What `pmwal check` has found. */
#pragma once

#include "util/error.h"

#include <stddef.h>

/* In rising order of concern. A note is advice, and leaves the verdict at "ok". */
enum severity {
    SEVERITY_OK,
    SEVERITY_NOTE,
    SEVERITY_WARNING,
    SEVERITY_UNKNOWN,
    SEVERITY_CRITICAL,
};

struct finding {
    char check[32];
    const char *daemon;
    enum severity severity;
    struct error text; /* its hint is the fix */
};

struct findings {
    struct finding *list;
    size_t count;
    const char *daemon;  /* whom the next ones are about, among several; else NULL */
    enum severity worst; /* unknown, at least, if memory ran out */
};

void found(struct findings *findings, const char *check, enum severity severity, const char *format,
           ...) PRINTF_LIKE(4);
/* Says how to put the last finding right. */
void fix_by(struct findings *findings, const char *format, ...) PRINTF_LIKE(2);
void findings_free(struct findings *findings);
