/* Turns a setting's text into its value. */
#include <ctype.h>
#include <math.h>
#include <stdio.h>

#include "base/text.h"
#include "config/table.h"

struct unit {
    const char *name;
    int64_t factor;
};

struct quantity {
    const struct unit *units; /* in rising order, ended by {0} */
    const char *hint;
};

static const struct quantity plain = {(const struct unit[]){{"", 1}, {0}}, "It takes no unit."};
static const struct quantity sizes = {
    (const struct unit[]){{"B", 1}, {"kB", KIB}, {"MB", MIB}, {"GB", GIB}, {"TB", KIB *GIB}, {0}},
    "Write a number and one of the units B, kB, MB, GB and TB, as in 256MB.",
};
static const struct quantity times = {
    (const struct unit[]){{"us", NS_PER_US},
                          {"ms", NS_PER_MS},
                          {"s", NS_PER_S},
                          {"min", 60 * NS_PER_S},
                          {"h", 3600 * NS_PER_S},
                          {"d", 86400 * NS_PER_S},
                          {0}},
    "Write a number and one of the units us, ms, s, min, h and d, as in 10s.",
};

/* As PostgreSQL, it takes any unambiguous start of a word. */
static bool parse_bool(const char *text, bool *value)
{
    static const char *const words[] = {"off", "on", "false", "true", "no", "yes", "0", "1"};
    size_t length = strlen(text);
    if (length == 0 || strcasecmp(text, "o") == 0)
        return false;
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strncasecmp(text, words[i], length) == 0) {
            *value = i % 2;
            return true;
        }
    return false;
}

/* In the largest unit that loses nothing. */
static struct short_text format_quantity(const struct quantity *quantity, int64_t value)
{
    const struct unit *unit = quantity->units;
    while (value != 0 && unit[1].name && value % unit[1].factor == 0)
        unit++;
    struct short_text result;
    snprintf(result.text, sizeof(result.text), "%jd%s", (intmax_t)(value / unit->factor),
             value ? unit->name : "");
    return result;
}

static bool parse_quantity(const struct setting *setting, const struct quantity *quantity,
                           const char *text, int64_t *value, struct error *err)
{
    char *end;
    errno = 0;
    double number = (double)strtoll(text, &end, 0);
    if (*end == '.' || *end == 'e' || *end == 'E' || errno == ERANGE)
        number = strtod(text, &end);
    const char *name = end + strspn(end, " \t");
    if (!name[0] && setting->unit)
        name = setting->unit;
    const struct unit *unit = quantity->units;
    while (unit->name && strcasecmp(unit->name, name) != 0)
        unit++;
    if (end == text || !unit->name) {
        fail(err, "\"%s\" %s", text,
             end != text && isalpha((unsigned char)*name) ? "has an unknown unit"
                                                          : "is not a number");
        return with_hint(err, "%s", quantity->hint);
    }
    number = rint(number * (double)unit->factor);
    if (number < (double)setting->min)
        return fail(err, "\"%s\" is less than %s", text,
                    format_quantity(quantity, setting->min).text);
    if (setting->max && number > (double)setting->max)
        return fail(err, "\"%s\" is more than %s", text,
                    format_quantity(quantity, setting->max).text);
    if (number >= (double)INT64_MAX)
        return fail(err, "\"%s\" is too large", text);
    *value = (int64_t)number;
    return true;
}

static bool parse_choice(const struct setting *setting, const char *text, int *value,
                         struct error *err)
{
    char list[256] = "";
    for (int i = 0; setting->choices[i]; i++) {
        if (strcasecmp(text, setting->choices[i]) == 0) {
            *value = i;
            return true;
        }
        size_t used = strlen(list);
        snprintf(list + used, sizeof(list) - used, "%s%s", i ? ", " : "", setting->choices[i]);
    }
    return fail(err, "\"%s\" is not one of %s", text, list);
}

static bool parse_busy_poll(const struct setting *setting, const char *text, int64_t *value,
                            struct error *err)
{
    bool on = true;
    if (strcasecmp(text, "auto") == 0 || (isalpha((unsigned char)*text) && parse_bool(text, &on))) {
        *value = on ? BUSY_POLL_AUTO : 0;
        return true;
    }
    return parse_quantity(setting, &times, text, value, err) ||
           with_hint(err, "Write auto, off, or a time such as 200us.");
}

/* The rest of the field is zeroed, so that equal values are equal bytes. */
static bool store_text(const struct setting *setting, const char *text, char *field,
                       struct error *err)
{
    if (strlen(text) >= setting->size)
        return fail(err, "it is longer than %zu bytes", setting->size - 1);
    if (setting->check && !setting->check(text, err))
        return false;
    memset(field, 0, setting->size);
    memcpy(field, text, strlen(text) + 1);
    return true;
}

static bool store_path(const struct setting *setting, const char *text, const char *base,
                       char *field, struct error *err)
{
    struct path path = {""};
    if (text[0] == '~' && (text[1] == '/' || !text[1]))
        return fail(err, "\"~\" is not expanded here; write the whole path");
    struct path joined =
        base && text[0] != '/' ? path_format("%s/%s", base, text) : path_format("%s", text);
    return (!text[0] || path_absolute(joined.text, &path, err)) &&
           store_text(setting, path.text, field, err);
}

/* Spaces round a word or a number mean nothing, even inside quotes. */
static bool parse_word(const struct setting *setting, const char *padded, void *field,
                       struct error *err)
{
    AUTO_FREE char *text = strdup(padded + strspn(padded, " \t"));
    if (!text)
        return fail_memory(err);
    for (size_t n = strlen(text); n > 0 && isblank((unsigned char)text[n - 1]); n--)
        text[n - 1] = '\0';
    int64_t number;
    struct compression compression;
    switch (setting->type) {
    case SETTING_BOOL:
        return parse_bool(text, field) || fail(err, "\"%s\" is neither on nor off", text);
    case SETTING_INTEGER:
        if (!parse_quantity(setting, &plain, text, &number, err))
            return false;
        if (number > INT_MAX)
            return fail(err, "\"%s\" is too large", text);
        *(int *)field = (int)number;
        return true;
    case SETTING_SIZE:
        return parse_quantity(setting, &sizes, text, field, err);
    case SETTING_TIME:
        return parse_quantity(setting, &times, text, field, err);
    case SETTING_CHOICE:
        return parse_choice(setting, text, field, err);
    case SETTING_BUSY_POLL:
        return parse_busy_poll(setting, text, field, err);
    case SETTING_COMPRESSION:
        if (!compression_parse(text, &compression, err))
            return false;
        *(struct compression *)field = compression;
        return true;
    default:
        abort();
    }
}

bool setting_assign(const struct setting *setting, const char *text, const char *base,
                    struct settings *settings, struct error *err)
{
    void *field = setting_field(setting, settings);
    bool valid = setting->type == SETTING_TEXT   ? store_text(setting, text, field, err)
                 : setting->type == SETTING_PATH ? store_path(setting, text, base, field, err)
                                                 : parse_word(setting, text, field, err);
    if (!valid && !err->hint[0])
        error_set_hint(err, "\"man pmwal.conf\" describes each setting.");
    return valid || with_context(err, "invalid value for \"%s\"", setting->name);
}

void setting_format(const struct setting *setting, const struct settings *settings,
                    char text[static SETTING_TEXT_MAX])
{
    const void *field = setting_field(setting, settings);
    const struct compression *compression = field;
    struct short_text number;
    const char *shown = number.text;
    switch (setting->type) {
    case SETTING_BOOL:
        shown = *(const bool *)field ? "on" : "off";
        break;
    case SETTING_INTEGER:
        number = format_quantity(&plain, *(const int *)field);
        break;
    case SETTING_SIZE:
        number = format_quantity(&sizes, *(const int64_t *)field);
        break;
    case SETTING_TIME:
        number = format_quantity(&times, *(const int64_t *)field);
        break;
    case SETTING_BUSY_POLL:
        if (*(const int64_t *)field > 0)
            number = format_quantity(&times, *(const int64_t *)field);
        else
            shown = *(const int64_t *)field == BUSY_POLL_AUTO ? "auto" : "off";
        break;
    case SETTING_CHOICE:
        shown = setting->choices[*(const int *)field];
        break;
    case SETTING_COMPRESSION:
        snprintf(number.text, sizeof(number.text), compression->level ? "%s:%d" : "%s",
                 codec_name(compression->codec), compression->level);
        break;
    case SETTING_TEXT:
    case SETTING_PATH:
        shown = field;
        break;
    }
    snprintf(text, SETTING_TEXT_MAX, "%s", shown);
}

static bool same_name(const char *written, const char *name)
{
    for (; *written && *name; written++, name++)
        if ((*written == '-' ? '_' : tolower((unsigned char)*written)) != *name)
            return false;
    return *written == *name;
}

bool setting_find(const char *name, const struct setting **setting, struct error *err)
{
    struct suggestion suggestion = {.wrong = name};
    for (const struct setting *row = setting_table; row->name; row++) {
        if (same_name(name, row->name)) {
            *setting = row;
            return true;
        }
        suggestion_offer(&suggestion, row->name);
    }
    error_set(err, ERROR_OTHER, "unknown setting \"%s\"", name);
    if (suggestion.best)
        return with_hint(err, "Did you mean \"%s\"?", suggestion.best);
    return with_hint(err, "\"man pmwal.conf\" lists the settings.");
}
