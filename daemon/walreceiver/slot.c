#include "walreceiver/slot.h"

#include "base/log.h"
#include "walreceiver/hosts.h"

static bool create_slot(struct connection *conn, const char *slot, bool replace, struct error *err)
{
    if ((replace && !connection_drop_slot(conn, slot, true, err)) ||
        !connection_create_slot(conn, slot, false, err))
        return false;
    log_message(LEVEL_INFO,
                replace ? "created slot \"%s\" anew, since it was keeping no WAL"
                        : "created slot \"%s\"",
                slot);
    return true;
}

static bool refuse_logical(const char *slot, struct error *err)
{
    error_add_context(err, "could not use slot \"%s\"", slot);
    return with_hint(err, "pmwal needs a physical slot. Set slot to another name, and reload.");
}

/* PostgreSQL 15 and later. */
static bool read_slot(struct connection *conn, const char *slot, lsn_t *kept, struct error *err)
{
    for (bool created = false;; created = true) {
        AUTO_RESULT PGresult *result = NULL;
        if (!connection_run(conn, &result, err, "READ_REPLICATION_SLOT \"%s\"", slot))
            return connection_failed_with(conn, SQLSTATE_UNSUPPORTED) && refuse_logical(slot, err);
        if (PQntuples(result) != 1 || PQnfields(result) < 2)
            return fail(err, "%s gave an unexpected answer about the slot", conn->server);
        if (lsn_parse(PQgetvalue(result, 0, 1), kept, NULL) || created)
            return true;
        if (!create_slot(conn, slot, !PQgetisnull(result, 0, 0), err))
            return false;
    }
}

bool slot_prepare(struct connection *conn, const char *slot, const struct server_facts *server,
                  bool empty_store, lsn_t *kept, struct error *err)
{
    /* Its last byte, so that there is something to acknowledge even at a segment boundary. */
    *kept = server->end - 1;
    if (server->version >= 150000)
        return read_slot(conn, slot, kept, err);
    return !empty_store || create_slot(conn, slot, false, err) ||
           (connection_failed_with(conn, SQLSTATE_DUPLICATE) &&
            query_oldest_segment(conn, server, kept, err));
}

bool slot_start_copy(struct connection *conn, struct copy_request request, struct error *err)
{
    if (query_start_copy(conn, request, err))
        return true;
    /* The same code refuses a logical slot. Only from 15 on has read_slot ruled that out. */
    bool invalidated =
        connection_failed_with(conn, SQLSTATE_INVALIDATED) && PQserverVersion(conn->pg) >= 150000;
    if (!invalidated && connection_failed_with(conn, SQLSTATE_INVALIDATED))
        return refuse_logical(request.slot, err);
    return (invalidated || connection_failed_with(conn, SQLSTATE_NO_OBJECT)) &&
           create_slot(conn, request.slot, invalidated, err) &&
           query_start_copy(conn, request, err);
}

/* The server frees the slot a moment after the receiver has hung up. */
static bool drop_once_free(struct connection *conn, const char *slot, struct error *err)
{
    const int tries = 50;
    for (int i = 1; !connection_drop_slot(conn, slot, true, err); i++) {
        if (i == tries || !connection_failed_with(conn, SQLSTATE_IN_USE))
            return false;
        usleep(100 * 1000);
    }
    return true;
}

bool slot_drop_on_primary(struct cluster_identity cluster, const struct settings *settings,
                          const struct conninfo_overrides *overrides, struct error *err)
{
    AUTO_CONNECTION struct connection conn = CONNECTION_INIT;
    uint32_t timeline;
    if (!query_latest_host(&conn, cluster, settings, overrides, &timeline, err))
        return false;
    if (timeline == 0)
        return fail(err, "%s is another cluster, so its slots are left alone", conn.server);
    return drop_once_free(&conn, settings->slot, err);
}

bool slot_drop_on_standby(struct cluster_identity cluster, const struct settings *settings,
                          const struct conninfo_overrides *overrides, int interrupt_fd,
                          struct error *err)
{
    AUTO_CONNECTION struct connection conn = {
        .interrupt_fd = interrupt_fd, .only_first_host = true, .application_name = WATCH_NAME};
    CLEANUP(server_facts_free) struct server_facts facts = {0};
    return connection_open(&conn, settings, overrides, NULL, err) &&
           query_identity(&conn, &facts, err) && wal_same_cluster(&cluster, &facts.cluster, err) &&
           (!facts.standby || drop_once_free(&conn, settings->slot, err));
}
