/* Questions to a server, over a replication connection. None of them acknowledges any WAL. */
#pragma once

#include "receiver/plan.h"
#include "walreceiver/connection.h"

/* Replaces the facts, which start as zeros. */
bool query_identity(struct connection *conn, struct server_facts *facts, struct error *err);
/* The same with the run, for which the server flushes all its WAL. */
bool query_identity_and_run(struct connection *conn, struct server_facts *facts, struct error *err);
/* The caller frees the text, which is terminated. */
bool query_history(struct connection *conn, uint32_t timeline, char **text, size_t *size,
                   struct error *err);

struct copy_request {
    uint32_t timeline;
    lsn_t lsn;
    const char *slot;     /* or NULL */
    const char *store_id; /* asks for a direct stream, unless it is NULL */
};

bool query_start_copy(struct connection *conn, struct copy_request request, struct error *err);
/* Fetches a range of WAL. ERROR_ABSENT if the server has removed it. */
bool query_wal(struct connection *conn, uint32_t timeline, lsn_t lsn, char *wal, size_t size,
               struct error *err);
/* The start of the oldest segment that the server still has. */
bool query_oldest_segment(struct connection *conn, const struct server_facts *facts, lsn_t *oldest,
                          struct error *err);
/* The end of the first run of missing segments from a position on, or 0. query_oldest_segment may
 * step over such a hole, which only a removal by hand leaves. */
bool query_end_of_hole(struct connection *conn, const struct server_facts *facts, lsn_t from,
                       lsn_t *past, struct error *err);
/* Connects to the host with the cluster's latest timeline, since a deposed primary may still
 * answer. The timeline is 0 if that host is of another cluster. */
bool query_latest_host(struct connection *conn, struct cluster_identity cluster,
                       const struct settings *settings, const struct conninfo_overrides *overrides,
                       uint32_t *timeline, struct error *err);
