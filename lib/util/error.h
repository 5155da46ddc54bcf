/* The one error type. A function that can fail returns false and fills it in for the operator:
 * the action, the quoted object, the cause, and a hint. Library code never prints or exits. */
#pragma once

#include <stdbool.h>

/* Kinds exist only where a caller acts on the difference. */
enum error_kind {
    ERROR_OTHER,
    ERROR_ABSENT,   /* the object is known not to exist */
    ERROR_GAP,      /* WAL that should exist does not */
    ERROR_DAMAGE,   /* bytes failed their check */
    ERROR_CONFLICT, /* valid WAL, but of another history */
    ERROR_MOVED,    /* the bytes moved during a read; look them up again */
    ERROR_UNREACHABLE,
    ERROR_BUSY,   /* another process has the store's lock */
    ERROR_FULL,   /* a file system, or a quota */
    ERROR_OPTION, /* the command's line names something that will not do */
};

struct error {
    enum error_kind kind;
    char message[1024];
    char hint[512];
};

#define PRINTF_LIKE(n) __attribute__((format(printf, n, (n) + 1)))

void error_set(struct error *err, enum error_kind kind, const char *format, ...) PRINTF_LIKE(3);
/* Appends the text of errno, and adds a hint for the common ones. Keeps errno. */
void error_set_errno(struct error *err, const char *format, ...) PRINTF_LIKE(2);
void error_set_hint(struct error *err, const char *format, ...) PRINTF_LIKE(2);
/* Puts "CONTEXT: " before the message. */
void error_add_context(struct error *err, const char *format, ...) PRINTF_LIKE(2);

/* These are false, so that a function can `return fail(...)`. */
static inline bool failed(void)
{
    return false;
}
#define fail(err, ...) (error_set(err, ERROR_OTHER, __VA_ARGS__), failed())
#define fail_as(err, kind, ...) (error_set(err, kind, __VA_ARGS__), failed())
#define fail_errno(err, ...) (error_set_errno(err, __VA_ARGS__), failed())
#define fail_memory(err) fail(err, "out of memory")
#define with_hint(err, ...) (error_set_hint(err, __VA_ARGS__), failed())
#define with_context(err, ...) (error_add_context(err, __VA_ARGS__), failed())
