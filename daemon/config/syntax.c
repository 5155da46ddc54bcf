#include "config/syntax.h"

#include <ctype.h>

#include "base/text.h"
#include "util/base.h"

#define NO_BREAK_SPACE "\xC2\xA0"
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"
/* The start of U+2018 to U+201F, the typographic quotes, among others. */
#define PUNCTUATION_PREFIX "\xE2\x80"

/* Editors and web pages leave invisible characters that people take for spaces, or for nothing. */
static size_t space_length(const char *text)
{
    if (isspace((unsigned char)*text))
        return 1;
    if (starts_with(text, NO_BREAK_SPACE))
        return strlen(NO_BREAK_SPACE);
    return starts_with(text, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
}

static char *skip_spaces(char *text)
{
    for (size_t n; (n = space_length(text)) > 0;)
        text += n;
    return text;
}

static bool at_end(const char *text)
{
    return *text == '\0' || *text == '#';
}

static char *skip_word(char *text, const char *stops)
{
    while (!at_end(text) && !space_length(text) && !strchr(stops, *text))
        text++;
    return text;
}

/* Reads what follows a backslash. */
static char unescape(char **from)
{
    static const char letters[] = "bfnrt";
    int code = 0;
    int digits = 0;
    for (; digits < 3 && **from >= '0' && **from <= '7'; digits++)
        code = code * 8 + *(*from)++ - '0';
    if (digits > 0)
        return (char)code;
    const char *letter = strchr(letters, **from);
    char itself = *(*from)++;
    return letter ? "\b\f\n\r\t"[letter - letters] : itself;
}

/* Each of these two leaves the value at the start of the text, and gives what follows it. */
static bool read_quoted(char *text, char **value_end, char **rest, struct error *err)
{
    char *to = text;
    char *from = text + 1;
    while (*from != '\'' || from[1] == '\'') {
        char c = *from++;
        if (c == '\0' || (c == '\\' && *from == '\0')) {
            fail(err, "the value has no closing quote");
            return with_hint(err, "A value stays on one line. Inside it, write ' as '' and \\ as "
                                  "\\\\.");
        }
        if (c == '\'')
            from++;
        else if (c == '\\' && (c = unescape(&from)) == '\0')
            return fail(err, "the value holds a zero byte");
        *to++ = c;
    }
    *value_end = to;
    *rest = from + 1;
    return true;
}

static bool read_bare(char *text, char **value_end, char **rest, struct error *err)
{
    if (*text == '"' || starts_with(text, PUNCTUATION_PREFIX))
        return fail(err, "a value is quoted with plain single quotes, as in 'value'");
    char *end = skip_word(text, "'");
    char *unit = skip_spaces(end);
    *value_end = *rest = end;
    if (end[-1] == ';')
        return fail(err, "a line does not end with a semicolon");
    /* Such a value needs quotes in postgresql.conf, so nothing says that a comment was meant. */
    if (*end == '#' && (*text == '/' || memchr(text, '=', (size_t)(end - text)))) {
        fail(err, "\"#\" could be part of the value, or start a comment");
        return with_hint(err, "Put the value in single quotes.");
    }
    if (strspn(text, "0123456789+-.") == (size_t)(end - text) && isalpha((unsigned char)*unit)) {
        *rest = skip_word(unit, "'");
        memmove(end, unit, (size_t)(*rest - unit));
        *value_end = end + (*rest - unit);
    }
    return true;
}

bool syntax_parse_line(char *line, struct assignment *assignment, struct error *err)
{
    *assignment = (struct assignment){0};
    char *name = skip_spaces(line);
    if (at_end(name))
        return true;
    char *name_end = skip_word(name, "=':");
    char *value = skip_spaces(name_end);
    if (name_end == name || *value == ':') {
        fail(err, "syntax error");
        return with_hint(err, "Write a setting as name = value, and start a comment with #.");
    }
    if (*value == '=')
        value = skip_spaces(value + 1);
    int name_length = (int)min_u64((size_t)(name_end - name), 100);
    if (at_end(value)) {
        fail(err, "\"%.*s\" has no value", name_length, name);
        return with_hint(err, "Write a setting as name = value, and an empty value as ''.");
    }
    if (*value == '=')
        return fail(err, "\"%.*s\" is followed by more than one \"=\"", name_length, name);

    char *value_end;
    char *rest;
    if (!(*value == '\'' ? read_quoted : read_bare)(value, &value_end, &rest, err))
        return false;
    if (!at_end(skip_spaces(rest))) {
        fail(err, "unexpected text after the value of \"%.*s\"", name_length, name);
        return with_hint(err, "Put a value with spaces in single quotes, and start a comment "
                              "with #.");
    }
    *value_end = '\0';
    /* In name'value' the value starts where the name's terminator belongs. Its quotes made room. */
    if (value == name_end)
        value = memmove(value + 1, value, strlen(value) + 1);
    *name_end = '\0';
    *assignment = (struct assignment){name, value};
    return true;
}

void syntax_write_line(FILE *out, const char *name, const char *value)
{
    fprintf(out, "%s = '", name);
    for (const unsigned char *c = (const unsigned char *)value; c && *c; c++)
        if (*c == '\'' || *c == '\\')
            fprintf(out, "%c%c", *c, *c);
        else
            fprintf(out, *c < ' ' ? "\\%03o" : "%c", *c);
    fputs("'\n", out);
}

bool is_conf_name(const char *name)
{
    const char *suffix = strrchr(name, '.');
    return name[0] != '.' && suffix && strcmp(suffix, ".conf") == 0;
}
