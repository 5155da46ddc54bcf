#include "cli/postgres_text.h"

#include "base/text.h"
#include "util/file.h"

const char *control_field(const char *output, const char *label)
{
    const char *value = strstr(output, path_format("\n%s:", label).text);
    if (!value)
        return "";
    value += strlen(label) + strlen("\n:");
    return value + strspn(value, " ");
}

uint64_t control_number(const char *output, const char *label)
{
    return strtoull(control_field(output, label), NULL, 10);
}

bool control_is(const char *output, const char *label, const char *value)
{
    const char *text = control_field(output, label);
    return strcspn(text, "\n") == strlen(value) && starts_with(text, value);
}

void print_setting(FILE *out, const char *name, const char *value)
{
    fprintf(out, "%s = '", name);
    for (; *value; value++) {
        if (*value == '\'' || *value == '\\')
            fputc(*value, out);
        if (*value == '\n')
            fputs("\\n", out);
        else
            fputc(*value, out);
    }
    fputs("'\n", out);
}
