/* Text for people. */
#pragma once

#include <stdio.h>

#include "util/base.h"
#include "util/error.h"

#define COLOUR_RED "\033[1;31m"
#define COLOUR_GREEN "\033[1;32m"
#define COLOUR_YELLOW "\033[1;33m"
#define COLOUR_OFF "\033[0m"

struct short_text {
    char text[48];
};

/* "512 bytes", "1.5 MB": powers of 1024, under PostgreSQL's names. */
struct short_text format_size(uint64_t bytes);
/* "18 us", "2.5 s", "3.0 h". */
struct short_text format_duration(int64_t ns);
/* These take seconds since 1970. The first gives local time, and the second how long ago it was. */
struct short_text format_time(int64_t seconds);
struct short_text format_age(int64_t seconds);
struct short_text format_lsn(uint64_t lsn);
struct short_text format_number(uint64_t number);

/* The caller frees it. NULL if memory is short. */
char *text_format(const char *format, ...) PRINTF_LIKE(1);

static inline bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* The ending of a noun that follows this number. */
static inline const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

/* Copies the text with its control characters escaped, so that it stays on one line and cannot
 * steer a terminal. It is cut to fit. Returns the length. */
size_t escape_controls(char *to, size_t size, const char *text);
void print_escaped(FILE *file, const char *text);
/* Puts a backslash before each backslash, and before each of the special characters. */
void print_backslashed(FILE *file, const char *text, const char *special);
/* One escaped line, shown at once. */
void say_to(FILE *file, const char *format, ...) PRINTF_LIKE(2);
#define say(...) say_to(stdout, __VA_ARGS__)
/* Whether the stream is a terminal, and neither NO_COLOR nor TERM speaks against colour. */
bool wants_colour(FILE *file);

/* Finds the nearest of the names offered to it, to suggest in place of a misspelt one. */
struct suggestion {
    const char *wrong;
    const char *best; /* NULL while none is near */
    size_t distance;
};

void suggestion_offer(struct suggestion *suggestion, const char *name);
