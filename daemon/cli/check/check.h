/* The examinations of `pmwal check`. None of them changes anything. */
#pragma once

#include "cli/check/findings.h"
#include "cli/overview.h"
#include "client/status.h"
#include "walreceiver/connection.h"

struct checkup {
    struct findings findings;
    struct overview *overview;

    /* The daemon that is being examined. */
    struct client *client;
    const Pmwal__Status *status;
    bool local; /* the store's paths are this machine's */
    /* primary_conninfo, slot and application_name are those to check. */
    struct settings settings;

    struct connection primary;
    bool has_sql; /* that is an ordinary connection, and to this cluster's primary */
};

static inline bool checkup_is_of_several(const struct checkup *checkup)
{
    return checkup->overview->group.count > 1;
}

/* Turns to a daemon that has answered. */
void checkup_select(struct checkup *checkup, struct member *member);

/* The daemon's state, the medium, the devices and the archive. */
void check_store(struct checkup *checkup);
/* Part of check_store: the health of persistent memory. */
void check_devices(struct findings *findings, const Pmwal__Status *status);
/* A daemon that streams from a standby. */
void check_source(struct checkup *checkup);
/* The connection, the slot, and whether commits wait for pmwal. */
void check_primary(struct checkup *checkup);
/* Whether several daemons have the same WAL. */
void check_histories(struct checkup *checkup, const struct settings *configured);
/* Which path the primary's commits take to the daemon. Says nothing of a stock primary. */
void check_direct_commit(struct checkup *checkup);
/* A fence or a promise that no promotion has followed. */
void check_fence(struct checkup *checkup);

/* ---- After check_primary, once for all daemons ---- */

void check_quorum(struct checkup *checkup);
/* These need has_sql. */
void check_wal_completion(struct checkup *checkup);
void check_logical(struct checkup *checkup);
void check_hosts(struct checkup *checkup, const struct settings *configured);

/* ---- Parts of check_primary ---- */

void check_synchronous_names(struct checkup *checkup);
/* These need an SQL connection. */
void check_synchronous_state(struct checkup *checkup);
void check_synchronous_commit(struct checkup *checkup);
/* Says nothing unless Patroni manages the primary. */
void check_patroni(struct checkup *checkup);
/* Runs a query on the primary. A failure becomes a finding, and gives NULL. */
PGresult *check_query(struct checkup *checkup, const char *check, const char *format, ...)
    PRINTF_LIKE(3);

/* Whether two paths are known to be on one disk, be it in different partitions or volumes. */
bool same_disk(const char *a, const char *b);
