#include "base/text.h"

#include <ctype.h>
#include <stdarg.h>

#include "wal/position.h"

struct short_text format_size(uint64_t bytes)
{
    static const char *const units[] = {"kB", "MB", "GB", "TB", "PB", "EB"};
    struct short_text result;
    double value = (double)bytes / KIB;
    size_t unit = 0;
    for (; value >= KIB - 0.05; unit++) /* or it would round to 1024.0 */
        value /= KIB;
    if (bytes < KIB)
        snprintf(result.text, sizeof(result.text), "%" PRIu64 " bytes", bytes);
    else
        snprintf(result.text, sizeof(result.text), "%.1f %s", value, units[unit]);
    return result;
}

struct short_text format_duration(int64_t ns)
{
    static const struct {
        int64_t ns;
        const char *name;
    } units[] = {{86400 * NS_PER_S, "d"}, {3600 * NS_PER_S, "h"}, {60 * NS_PER_S, "min"},
                 {NS_PER_S, "s"},         {NS_PER_MS, "ms"},      {NS_PER_US, "us"}};
    struct short_text result;
    size_t unit = 0;
    while (unit + 1 < COUNT_OF(units) && ns < units[unit].ns)
        unit++;
    double value = (double)ns / (double)units[unit].ns;
    snprintf(result.text, sizeof(result.text), "%.*f %s", value < 10, value, units[unit].name);
    return result;
}

struct short_text format_time(int64_t seconds)
{
    struct short_text out = {""};
    struct tm parts;
    if (localtime_r(&(time_t){seconds}, &parts))
        strftime(out.text, sizeof(out.text), "%Y-%m-%d %H:%M:%S %Z", &parts);
    return out;
}

struct short_text format_age(int64_t seconds)
{
    time_t now = time(NULL);
    if (seconds <= 0 || seconds >= now)
        return (struct short_text){"0 s"};
    return format_duration((now - seconds) * NS_PER_S);
}

struct short_text format_lsn(uint64_t lsn)
{
    struct short_text result;
    snprintf(result.text, sizeof(result.text), LSN_FORMAT, LSN_ARGS(lsn));
    return result;
}

struct short_text format_number(uint64_t number)
{
    struct short_text result;
    snprintf(result.text, sizeof(result.text), "%" PRIu64, number);
    return result;
}

char *text_format(const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return length < 0 ? NULL : text;
}

/* Writes one byte's escaped form, of at most four characters, and returns its length. */
static size_t escape_byte(char to[static 5], unsigned char byte)
{
    if (byte >= ' ' && byte != 0x7f)
        return (size_t)snprintf(to, 5, "%c", byte);
    if (byte == '\n' || byte == '\t')
        return (size_t)snprintf(to, 5, "\\%c", byte == '\n' ? 'n' : 't');
    return (size_t)snprintf(to, 5, "\\x%02x", byte);
}

size_t escape_controls(char *to, size_t size, const char *text)
{
    size_t used = 0;
    for (; *text && used + 5 <= size; text++)
        used += escape_byte(to + used, (unsigned char)*text);
    to[used] = '\0';
    return used;
}

void print_escaped(FILE *file, const char *text)
{
    for (char piece[5]; *text; text++)
        fwrite(piece, 1, escape_byte(piece, (unsigned char)*text), file);
}

void print_backslashed(FILE *file, const char *text, const char *special)
{
    for (; *text; text++)
        fprintf(file, "%s%c", *text == '\\' || strchr(special, *text) ? "\\" : "", *text);
}

void say_to(FILE *file, const char *format, ...)
{
    char line[4 * KIB];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);
    print_escaped(file, line);
    fputc('\n', file);
    fflush(file);
}

bool wants_colour(FILE *file)
{
    const char *refusal = getenv("NO_COLOR");
    const char *terminal = getenv("TERM");
    return isatty(fileno(file)) && !(refusal && refusal[0]) && terminal &&
           strcmp(terminal, "dumb") != 0;
}

#define COMPARED_MAX 64

/* Levenshtein's distance, ignoring case. */
static size_t edit_distance(const char *a, const char *b)
{
    size_t row[COMPARED_MAX + 1];
    size_t length = strnlen(b, COMPARED_MAX);
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (; *a; a++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            bool differs = tolower((unsigned char)*a) != tolower((unsigned char)b[j - 1]);
            size_t best = min_u64(diagonal + differs, min_u64(row[j], row[j - 1]) + 1);
            diagonal = row[j];
            row[j] = best;
        }
    }
    return row[length];
}

void suggestion_offer(struct suggestion *suggestion, const char *name)
{
    const char *wrong = suggestion->wrong;
    size_t distance = edit_distance(wrong, name);
    bool near = distance <= max_u64(2, strlen(name) * 2 / 5) && distance < strlen(wrong);
    bool related = strlen(wrong) >= 3 && (strcasestr(name, wrong) || strcasestr(wrong, name));
    if ((near || related) && (!suggestion->best || distance < suggestion->distance)) {
        suggestion->best = name;
        suggestion->distance = distance;
    }
}
