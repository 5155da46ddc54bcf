#include "cli/check/findings.h"

#include <stdarg.h>
#include <stdio.h>

#include "util/base.h"

void found(struct findings *findings, const char *check, enum severity severity, const char *format,
           ...)
{
    struct finding *list = reallocarray(findings->list, findings->count + 1, sizeof(*list));
    findings->worst = max_u64(findings->worst, max_u64(severity, list ? 0 : SEVERITY_UNKNOWN));
    if (!list)
        return;
    findings->list = list;
    struct finding *finding = &list[findings->count++];
    *finding = (struct finding){.daemon = findings->daemon, .severity = severity};
    snprintf(finding->check, sizeof(finding->check), "%s", check);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(finding->text.message, sizeof(finding->text.message), format, arguments);
    va_end(arguments);
}

void fix_by(struct findings *findings, const char *format, ...)
{
    if (findings->count == 0)
        return;
    struct error *text = &findings->list[findings->count - 1].text;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text->hint, sizeof(text->hint), format, arguments);
    va_end(arguments);
}

void findings_free(struct findings *findings)
{
    free(TAKE(findings->list));
}
