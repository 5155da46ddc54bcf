#include "backup/source.h"

#include "base/text.h"
#include "config/address.h"
#include "store/store.h"
#include "walreceiver/queries.h"

#define FIRST_INCREMENTAL 17
/* A server that vanishes sends nothing more, and pg_basebackup would wait for hours. The user's
 * own values come later, and so win. */
#define KEEPALIVES "keepalives_idle=30 keepalives_interval=10 keepalives_count=6"

void backup_source_free(struct backup_source *source)
{
    server_facts_free(&source->facts);
    free(TAKE(source->conninfo));
    free(TAKE(source->password));
}

struct path server_setting(struct connection *conn, const char *name)
{
    AUTO_RESULT PGresult *row = NULL;
    struct error ignored;
    bool shown = connection_run(conn, &row, &ignored, "SHOW %s", name) && PQntuples(row) == 1 &&
                 PQnfields(row) == 1;
    return path_format("%.*s", DIRECTORY_MAX - 1, shown ? PQgetvalue(row, 0, 0) : "");
}

bool backup_source_connect(const struct backup_source *source, const char *database,
                           struct connection *conn, struct error *err)
{
    conn->interrupt_fd = source->cancel_fd;
    conn->application_name = BACKUP_NAME;
    return connection_open(conn, &source->settings, &source->overrides, database, err);
}

/* The port and the address may be empty. */
static bool aim_at(struct backup_source *source, const char *host, const char *port,
                   const char *address, struct error *err)
{
    char *text = source->settings.primary_conninfo;
    AUTO_FREE char *moved = conninfo_moved(text, host, port[0] ? port : NULL);
    if (!moved)
        return fail_memory(err);
    source->overrides.host = NULL;
    source->overrides.port = port[0] ? NULL : source->overrides.port;
    return snprintf(text, SETTING_TEXT_MAX, "%s target_session_attrs=any hostaddr='%s'", moved,
                    address) < SETTING_TEXT_MAX ||
           fail(err, "the connection string for the backup is too long");
}

static bool aim_at_choice(struct backup_source *source, const Pmwal__BackupOrder *order,
                          struct error *err)
{
    struct address address;
    if (order->host[0])
        return aim_at(source, order->host, order->port, "", err);
    return !source->settings.backup_source[0] ||
           (server_address_parse(source->settings.backup_source, &address, err) &&
            aim_at(source, address.host, address.port, "", err));
}

/* So that pg_basebackup reaches the server that has been checked, and no other. */
static bool remember_server(struct backup_source *source, PGconn *pg, struct error *err)
{
    const char *address = PQhostaddr(pg);
    source->local = !address[0] || host_is_loopback(address);
    if (!aim_at(source, PQhost(pg), PQport(pg), address, err))
        return false;
    AUTO_FREE char *plain =
        conninfo_without_secrets(source->settings.primary_conninfo, &source->overrides);
    source->password = strdup(PQpass(pg) ? PQpass(pg) : "");
    if (plain && source->password)
        source->conninfo =
            text_format("connect_timeout=%d " KEEPALIVES " %s application_name='" BACKUP_NAME "'",
                        (int)max_u64(source->settings.primary_timeout / NS_PER_S, 2), plain);
    return source->conninfo || fail_memory(err);
}

static bool check_cluster(const struct backup_env *env, const struct backup_source *source,
                          struct error *err)
{
    const struct server_facts *facts = &source->facts;
    uint32_t timeline = wal_history_last(&facts->history)->timeline;
    struct cluster_identity cluster = store_cluster(env->store);
    struct store_wal_end end;
    if (!store_wal_end(env->store, &end, err))
        return false;
    if (cluster.segment_size != 0 && cluster.system_id != facts->cluster.system_id)
        fail_as(err, ERROR_CONFLICT,
                "%s is of cluster %" PRIu64 ", and the store of cluster %" PRIu64, facts->name,
                facts->cluster.system_id, cluster.system_id);
    else if (!facts->standby && timeline < end.timeline)
        fail_as(err, ERROR_CONFLICT, "%s is on timeline %u, which the store has left for %u",
                facts->name, timeline, end.timeline);
    else
        return true;
    return with_hint(err, "Name this store's primary, or a standby of it, with --from or "
                          "backup_source.");
}

/* The backup would otherwise be copied in full, and then wait for its WAL in vain. */
static bool check_wal_will_come(const struct backup_env *env, struct connection *conn,
                                struct error *err)
{
    struct store_status status;
    if (!store_status(env->store, &status, err))
        return false;
    bool streams = env->settings->stream && !status.control.retired;
    if (streams || conn->standby || strcmp(server_setting(conn, "archive_mode").text, "off") != 0)
        return true;
    fail(err,
         "the backup's WAL would not reach the store: pmwal does not stream, and %s has "
         "archive_mode = off",
         conn->server);
    return with_hint(err, "Let pmwal stream, or archive with \"pmwal archive-push\".");
}

static bool check_incremental(const struct backup_source *source, struct connection *conn,
                              struct error *err)
{
    if (backup_source_version(source) < FIRST_INCREMENTAL) {
        fail(err, "an incremental backup needs PostgreSQL %d or later, and %s runs %d",
             FIRST_INCREMENTAL, conn->server, backup_source_version(source));
        return with_hint(err, "Take a full backup.");
    }
    if (strcmp(server_setting(conn, "summarize_wal").text, "off") != 0)
        return true;
    fail(err, "an incremental backup needs summarize_wal = on, and %s has it off", conn->server);
    return with_hint(err, "Turn it on there, reload, and take a full backup to build on.");
}

bool backup_source_find(const struct backup_env *env, const struct conninfo_overrides *overrides,
                        const Pmwal__BackupOrder *order, int cancel_fd,
                        struct backup_source *source, struct error *err)
{
    AUTO_CONNECTION struct connection conn = CONNECTION_INIT;
    source->settings = *env->settings;
    source->overrides = *overrides;
    source->cancel_fd = cancel_fd;
    if (!aim_at_choice(source, order, err))
        return false;
    if (!backup_source_connect(source, NULL, &conn, err)) {
        if (order->host[0] || env->settings->backup_source[0])
            error_set_hint(err, "Check the server that --from or backup_source names. pmwal logs "
                                "in there as it does to the primary.");
        err->kind = ERROR_OTHER; /* it is not the daemon that is out of reach */
        return false;
    }
    if (!query_identity(&conn, &source->facts, err))
        return false;
    source->name = path_format("%s", conn.server);
    source->facts.name = source->name.text;
    return check_cluster(env, source, err) && check_wal_will_come(env, &conn, err) &&
           (!order->incremental || check_incremental(source, &conn, err)) &&
           remember_server(source, conn.pg, err);
}
