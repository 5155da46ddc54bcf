/* A point in time, as people type it and as PostgreSQL reads it back. */
#pragma once

#include "cli/programs.h"

#define US_PER_S ((int64_t)1000000)

struct moment {
    int64_t time;          /* in microseconds since 1970 */
    char assumed_zone[64]; /* the local zone's name, if the text needed one; else empty */
};

struct moment_text {
    char text[128];
};

/* Takes all that timestamptz does, a time of today, and an interval with "ago". What moment_format
 * gives is read at once. For the rest it asks PostgreSQL, in a throwaway cluster, which takes about
 * a second. Root may call it. */
bool moment_parse(const char *text, const struct programs *programs, struct moment *moment,
                  struct error *err);
/* "2026-03-01 14:05:00.000000+01", in the local zone. Any server reads that as the same instant. */
struct moment_text moment_format(int64_t time);
/* The same, followed by the zone that was assumed, if any. */
struct moment_text moment_describe(const struct moment *moment);
/* Reads "2026-03-01 14:05:00", with any fraction, from the start of the text, as UTC. Returns what
 * follows, or NULL. */
const char *moment_read_utc(const char *text, int64_t *time);
