/* The commits in a daemon's WAL. A prepared transaction commits with COMMIT PREPARED. */
#pragma once

#include "cli/find/waldump.h"

struct commit {
    lsn_t lsn; /* where its record starts */
    uint32_t xid;
    int64_t time;        /* by the primary's clock, in microseconds since 1970 */
    const char *details; /* the rest of pg_waldump's text; only during a visit */
};

/* The record's text must begin with "COMMIT " or "COMMIT_PREPARED ". */
bool commit_parse(const struct wal_record *record, struct commit *commit, struct error *err);

typedef enum visit commit_visit(void *context, const struct commit *commit, struct error *err);

/* Visits, in order, those whose records start in from..to. */
bool commits_each(const struct waldump *dump, lsn_t from, lsn_t to, commit_visit *visit,
                  void *context, struct error *err);
/* Moves `from` on, by bisection, past WAL whose commits are all before this time. */
bool commits_skip_to(const struct waldump *dump, int64_t time, lsn_t *from, struct error *err);

/* A commit takes its time before its place in the WAL, and clocks are set. So times are taken to be
 * in order only to within this many microseconds. */
#define COMMIT_DISORDER ((int64_t)60 * 1000000)
