#include "util/error.h"

#include <errno.h>
#include <pwd.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/fsuid.h>
#include <unistd.h>

#define FORMAT_INTO(buffer, format)                                                                \
    do {                                                                                           \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        vsnprintf(buffer, sizeof(buffer), format, arguments);                                      \
        va_end(arguments);                                                                         \
    } while (0)

static void append_cause(struct error *err, const char *cause)
{
    size_t used = strlen(err->message);
    snprintf(err->message + used, sizeof(err->message) - used, ": %s", cause);
}

static void hint_at_permissions(struct error *err)
{
    struct passwd entry;
    struct passwd *user = NULL;
    char strings[1024];
    /* Root may be using the files as another user. */
    uid_t id = geteuid() == 0 ? (uid_t)setfsuid((uid_t)-1) : geteuid();
    getpwuid_r(id, &entry, strings, sizeof(strings), &user);
    error_set_hint(err, "User \"%s\" needs access to it and to the directories above it.",
                   user ? user->pw_name : "?");
}

void error_set(struct error *err, enum error_kind kind, const char *format, ...)
{
    FORMAT_INTO(err->message, format);
    err->kind = kind;
    err->hint[0] = '\0';
}

void error_set_errno(struct error *err, const char *format, ...)
{
    int code = errno;
    char text[128];
    FORMAT_INTO(err->message, format);
    err->kind = code == ENOSPC || code == EDQUOT ? ERROR_FULL : ERROR_OTHER;
    err->hint[0] = '\0';
    append_cause(err, strerror_r(code, text, sizeof(text)));
    if (code == EACCES || code == EPERM)
        hint_at_permissions(err);
    else if (err->kind == ERROR_FULL)
        error_set_hint(err, "Free some space on that file system.");
    else if (code == EROFS)
        error_set_hint(err, "Mount the file system for writing, or choose another path.");
    else if (code == EIO)
        error_set_hint(err, "Look for device errors in the kernel's log.");
    else if (code == ENOENT || code == ENOTDIR)
        error_set_hint(err, "Check the path, and that its file system is mounted.");
    errno = code;
}

void error_set_hint(struct error *err, const char *format, ...)
{
    FORMAT_INTO(err->hint, format);
}

void error_add_context(struct error *err, const char *format, ...)
{
    char cause[sizeof(err->message)];
    memcpy(cause, err->message, sizeof(cause));
    FORMAT_INTO(err->message, format);
    append_cause(err, cause);
}
