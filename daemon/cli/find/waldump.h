/* Decodes a daemon's WAL with PostgreSQL's pg_waldump. Segments pass through a scratch directory
 * one at a time; it holds more only while a record spans them. */
#pragma once

#include "base/text.h"
#include "cli/programs.h"
#include "quorum/sample.h"

struct waldump {
    const struct remote_wal *wal;
    const struct programs *programs; /* of the cluster's major version */
    lsn_t end;                       /* of the stored WAL; nothing beyond it is read */
    /* Is told of each segment that is missing or damaged. Decoding goes on after it. */
    void (*on_hole)(void *context, lsn_t start, const struct error *why);
    void *context;
};

struct wal_record {
    lsn_t lsn; /* where it starts */
    lsn_t prev;
    uint32_t xid;
    const char *text; /* pg_waldump's description, with times in UTC; it lasts for the visit */
};

static inline bool record_is(const struct wal_record *record, const char *prefix)
{
    return starts_with(record->text, prefix);
}

/* What a visit returns. */
enum visit {
    VISIT_FAILED,
    VISIT_NEXT,
    VISIT_DONE,
};

typedef enum visit record_visit(void *context, const struct wal_record *record, struct error *err);
typedef bool record_test(const struct wal_record *record);

/* False unless the line is a record's. The record's text points into it. */
bool waldump_parse_line(const char *line, struct wal_record *record);

/* Finds the programs that can decode the WAL that begins here. The directory may be NULL. */
bool waldump_find_programs(const struct waldump *dump, lsn_t oldest, const char *bindir,
                           struct programs *programs, struct error *err);
/* The same WAL, for a search that need not report holes. */
struct waldump waldump_passing_holes(const struct waldump *dump);

/* Visits, in order, the whole records that start in from..to and pass a filter. That is one option
 * of pg_waldump, such as "--rmgr=Transaction". */
bool waldump_each(const struct waldump *dump, const char *filter, lsn_t from, lsn_t to,
                  record_visit *visit, void *context, struct error *err);
/* The last of them that passes the test, found from the end. The record starts as zeros, and stays
 * so if there is none. It owns its text. */
bool waldump_last(const struct waldump *dump, const char *filter, lsn_t from, lsn_t to,
                  record_test *test, struct wal_record *last, struct error *err);

#define AUTO_RECORD CLEANUP(record_free)
void record_free(struct wal_record *record);
