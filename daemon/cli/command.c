/* What a running command uses to read its options and to report failure. */
#include "cli/command.h"

#include <ctype.h>
#include <stdarg.h>

#include "base/text.h"

const char *option_value(const struct invocation *call, const char *name)
{
    for (size_t i = call->option_count; i-- > 0;)
        if (strcmp(call->options[i].option->name, name) == 0)
            return call->options[i].value;
    return NULL;
}

bool option_given(const struct invocation *call, const char *name)
{
    return option_value(call, name) != NULL;
}

static void print_line(const char *label, const char *text)
{
    char escaped[4096];
    escape_controls(escaped, sizeof(escaped), text);
    fprintf(stderr, "pmwal: %s: %s\n", label, escaped);
}

static int report_failure(const struct invocation *call, const struct error *err, int code)
{
    fflush(stdout);
    print_line("error", err->message);
    if (err->hint[0])
        print_line("hint", err->hint);
    int own = call && call->command->failure_code ? call->command->failure_code(call) : EXIT_OK;
    return own != EXIT_OK ? own : code;
}

int command_fail(const struct invocation *call, const struct error *err)
{
    return report_failure(call, err, EXIT_FAILED);
}

int command_usage_error(const struct invocation *call, const char *format, ...)
{
    struct error err = {0};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(err.message, sizeof(err.message), format, arguments);
    va_end(arguments);
    error_set_hint(&err, "Try \"pmwal %s --help\".", call->command->name);
    return report_failure(call, &err, EXIT_USAGE);
}

void warn_of_finding(const Pmwal__Reply *reply)
{
    if (reply->kind_case == PMWAL__REPLY__KIND_FINDING)
        print_line("warning", reply->finding->message);
}

bool command_needs_store(const struct invocation *call, struct error *err)
{
    if (call->settings.archive_dir[0])
        return true;
    if (call->source.file)
        error_set(err, ERROR_OTHER, "\"%s\" does not set archive_dir", call->source.file);
    else
        fail(err, "no store is named");
    return with_hint(err, "Give -D DIR or -c FILE%s, or set archive_dir in \"%s\".",
                     call->command->takes & TAKES_SERVER ? " or --server CONNINFO" : "",
                     call->source.file ? call->source.file : default_settings_file());
}

bool option_number(const struct invocation *call, const char *name, int *number, struct error *err)
{
    const char *text = option_value(call, name);
    char *end;
    if (!text)
        return true;
    unsigned long value = strtoul(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || value > INT_MAX)
        return fail(err, "--%s takes a whole number, not \"%s\"", name, text);
    *number = (int)value;
    return true;
}
