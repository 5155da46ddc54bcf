/* The examinations of `pmwal check`. None of them changes anything. */
#pragma once

#include "cli/check/answers.h"
#include "cli/check/findings.h"
#include "cli/overview.h"
#include "client/status.h"

struct checkup {
    struct findings findings;
    struct overview *overview;

    /* The daemon that is being examined. */
    struct client *client;
    const Pmwal__Status *status;
    bool local; /* the store's paths are this machine's */
    /* primary_conninfo, slot and application_name are those to check. */
    struct settings settings;

    struct answers answers;
    const struct member
        *examiner; /* the daemon that has tried the primary for this check, if any */
    bool has_sql;  /* the answers are from an ordinary connection, to this cluster's primary */
};

static inline bool checkup_is_of_several(const struct checkup *checkup)
{
    return checkup->overview->group.count > 1;
}

/* Turns to a daemon that has answered. */
void checkup_select(struct checkup *checkup, struct member *member);

/* The daemon's state, the medium, the devices and the archive. */
void check_store(struct checkup *checkup);
/* Part of check_store: the problems of its status. A stopped stream has the given severity. */
void check_problems(struct findings *findings, const Pmwal__Status *status, enum severity outage);
/* Part of check_store: the health of persistent memory. */
void check_devices(struct findings *findings, const Pmwal__Status *status);
/* Part of check_store. */
void check_backups(struct findings *findings, const Pmwal__Backups *backups);
void check_offsite(struct findings *findings, const Pmwal__Offsite *offsite);
/* A daemon that streams from a standby. */
void check_source(struct checkup *checkup);
/* The connection, the slot, and whether commits wait for pmwal. The examiner, unless it is NULL,
 * asks the primary; else this process does. */
void check_primary(struct checkup *checkup, struct member *examiner);
/* Whether several daemons have the same WAL. */
void check_histories(struct checkup *checkup, const struct settings *configured);
/* Which path the primary's commits take to the daemon. Says nothing of a stock primary. */
void check_direct_commit(struct checkup *checkup);
/* A fence or a promise that no promotion has followed. */
void check_fence(struct checkup *checkup);

/* ---- After check_primary, once for all daemons ---- */

void check_quorum(struct checkup *checkup);
/* The warnings of each daemon's status. */
void check_warnings(struct checkup *checkup);
/* These need has_sql. */
void check_wal_completion(struct checkup *checkup);
void check_logical(struct checkup *checkup);
void check_hosts(struct checkup *checkup, const struct settings *configured);

/* ---- Parts of check_primary ---- */

void check_synchronous_names(struct checkup *checkup, enum question rule);
/* These need an SQL connection. */
void check_synchronous_state(struct checkup *checkup);
void check_synchronous_commit(struct checkup *checkup);
/* Says nothing unless Patroni manages the primary. */
void check_patroni(struct checkup *checkup);
/* The primary's answer, which the checkup owns. A failure becomes a finding, and gives NULL. */
const PGresult *check_query(struct checkup *checkup, const char *check, enum question question);
/* The same for a question that always has a row. */
const PGresult *check_row(struct checkup *checkup, const char *check, enum question question);

/* Whether two paths are known to be on one disk, be it in different partitions or volumes. */
bool same_disk(const char *a, const char *b);
