/* What the daemons and the new primary say, and whether they agree. */
#include "base/text.h"
#include "cli/rejoin/rejoin.h"
#include "client/status.h"
#include "config/address.h"
#include "walreceiver/queries.h"

#define CHECKPOINT_TIMEOUT (3600 * NS_PER_S)

bool rejoin_ask_daemons(struct rejoin *rejoin, struct error *err)
{
    bool any = false;
    group_ask(&rejoin->daemons, EMPTY_REQUEST(STATUS, status), PMWAL__REPLY__KIND_STATUS, NULL,
              NULL);
    FOR_EACH_MEMBER (member, &rejoin->daemons) {
        any |= member->answered;
        client_close(&member->client);
    }
    if (!any) {
        *err = rejoin->daemons.members[0].error;
        return false;
    }
    FOR_EACH_MEMBER (member, &rejoin->daemons)
        if (!member->answered)
            say("Leaving out %s: %s", member->label.text, member->error.message);
    return true;
}

static bool knows_primary_better(const Pmwal__Status *one, const Pmwal__Status *other)
{
    if (one->timeline != other->timeline)
        return one->timeline > other->timeline;
    return status_streams_from_primary(one) && !status_streams_from_primary(other);
}

/* The connection of a daemon on the latest timeline. The caller frees it. */
static char *daemons_conninfo(struct rejoin *rejoin)
{
    const struct member *best = NULL;
    FOR_EACH_MEMBER (member, &rejoin->daemons)
        if (member->answered &&
            (!best || knows_primary_better(member->reply->status, best->reply->status)))
            best = member;
    if (!best)
        return NULL;
    const Pmwal__Status *status = best->reply->status;
    const char *own = best->client.conninfo ? "" : rejoin->settings->primary_conninfo;
    char host[NI_MAXHOST];
    const char *port = split_server(status->primary, host);
    AUTO_FREE char *moved =
        conninfo_moved(*own ? own : status->primary_conninfo, port ? host : NULL, port);
    /* Under pmwal's name, the standby would acknowledge commits in its place. */
    AUTO_FREE char *unnamed = moved ? text_format("%s application_name=''", moved) : NULL;
    return unnamed ? conninfo_moved(unnamed, NULL, NULL) : NULL;
}

static bool connect_to(const struct rejoin *rejoin, const char *conninfo, const char *database,
                       struct connection *conn, struct error *err)
{
    struct settings settings = *rejoin->settings;
    if (strlen(conninfo) >= SETTING_TEXT_MAX)
        return fail(err, "the connection string is longer than %d bytes", SETTING_TEXT_MAX - 1);
    snprintf(settings.primary_conninfo, SETTING_TEXT_MAX, "%s", conninfo);
    strcpy(settings.application_name, "pmwal rejoin");
    return connection_open(conn, &settings, NULL, database, err);
}

static bool connect_primary(struct rejoin *rejoin, struct error *err)
{
    struct connection *conn = &rejoin->primary;
    AUTO_FREE char *conninfo =
        rejoin->primary_option ? strdup(rejoin->primary_option) : daemons_conninfo(rejoin);
    if (!conninfo)
        return fail_memory(err);
    struct path database = conninfo_database(conninfo);
    if (!*conninfo)
        fail(err, "pmwal does not know the primary");
    if (!*conninfo || !connect_to(rejoin, conninfo, database.text, conn, err) ||
        !connection_run(conn, NULL, err, "SET search_path = pg_catalog"))
        return with_hint(err, "Give --primary a superuser's connection to the current primary.");
    rejoin->primary_conninfo = conninfo_moved(conninfo, conn->hosts > 1 ? PQhost(conn->pg) : NULL,
                                              conn->hosts > 1 ? PQport(conn->pg) : NULL);
    return rejoin->primary_conninfo || fail_memory(err);
}

static bool check_cluster(const struct rejoin *rejoin, const char *holder, const char *system_id,
                          struct error *err)
{
    uint64_t own = rejoin->data.cluster.system_id;
    /* SQL shows it as a signed number, which strtoull wraps round. */
    uint64_t theirs = strtoull(system_id, NULL, 10);
    if (theirs == own)
        return true;
    fail(err, "\"%s\" is of cluster %" PRIu64 ", but %s is of cluster %" PRIu64,
         rejoin->data.path.text, own, holder, theirs);
    return with_hint(err, "Name one cluster's data directory, primary and pmwal.");
}

static bool not_current(const struct rejoin *rejoin, struct error *err)
{
    error_add_context(err, "%s is not the current primary", rejoin->primary.server);
    return with_hint(err, "Name the current one with --primary. If a failover is unfinished, run "
                          "\"pmwal promote\" again first.");
}

static bool read_history(struct rejoin *rejoin, struct error *err)
{
    struct connection *conn = &rejoin->primary;
    AUTO_RESULT PGresult *state = NULL;
    AUTO_RESULT PGresult *file = NULL;
    if (!connection_run(conn, &state, err,
                        "SELECT system_identifier, CASE WHEN NOT pg_is_in_recovery()"
                        " THEN left(pg_walfile_name(pg_current_wal_insert_lsn()), 8) END"
                        " FROM pg_control_system()") ||
        !check_cluster(rejoin, conn->server, PQgetvalue(state, 0, 0), err))
        return false;
    if (PQgetisnull(state, 0, 1))
        return fail(err, "it is a standby") || not_current(rejoin, err);
    uint32_t timeline = (uint32_t)strtoul(PQgetvalue(state, 0, 1), NULL, 16);
    if (!connection_run(conn, &file, err,
                        "SELECT encode(pg_read_binary_file('pg_wal/%08X.history', 0, %" PRIu64
                        ", true), 'escape')",
                        timeline, WAL_TEXT_FILE_MAX))
        return with_hint(err, "pg_rewind reads the primary's files. Give --primary a superuser's "
                              "connection.");
    return wal_history_parse(timeline, PQgetvalue(file, 0, 0), (size_t)PQgetlength(file, 0, 0),
                             &rejoin->primary_history, err);
}

/* A number does not name one server: two promotions may have chosen it. */
static bool check_streams_from_it(struct rejoin *rejoin, const Pmwal__Status *status,
                                  struct error *err)
{
    AUTO_RESULT PGresult *slots = NULL;
    if (!status_streams_from_primary(status))
        return true;
    if (!connection_run(&rejoin->primary, &slots, err,
                        "SELECT slot_name FROM pg_replication_slots"))
        return false;
    for (int i = 0; i < PQntuples(slots); i++)
        if (strcmp(PQgetvalue(slots, i, 0), status->slot) == 0)
            return true;
    return fail(err, "pmwal streams timeline %u from %s", status->timeline, status->primary) ||
           not_current(rejoin, err);
}

static bool check_followed(struct rejoin *rejoin, uint32_t timeline, struct error *err)
{
    bool followed = false;
    FOR_EACH_MEMBER (member, &rejoin->daemons) {
        if (!member->answered)
            continue;
        const Pmwal__Status *status = member->reply->status;
        uint32_t met = status_newest_timeline(status);
        if (met > timeline)
            return fail(err, "it is on timeline %u, and pmwal has met timeline %u", timeline,
                        met) ||
                   not_current(rejoin, err);
        if (status->fenced_timeline >= timeline)
            return fail(err, "its timeline %u is fenced", timeline) || not_current(rejoin, err);
        if (status->timeline == timeline && !check_streams_from_it(rejoin, status, err))
            return false;
        followed |= status->timeline == timeline;
    }
    return followed || fail(err, "pmwal has not followed it to timeline %u", timeline) ||
           not_current(rejoin, err);
}

bool rejoin_restore(const struct rejoin *rejoin, const char *name, struct error *err)
{
    AUTO_FREE char *command = NULL;
    size_t size;
    FILE *out = open_memstream(&command, &size);
    if (!out)
        return fail_memory(err);
    /* In the data directory itself, archive-get would take this for a server's promotion. */
    fputs("cd pg_wal && ", out);
    for (const char *c = rejoin->restore_command; *c; c++) {
        bool escaped = *c == '%';
        c += escaped;
        if (escaped && *c != '%')
            fputs(*c == 'f' ? name : "../" RESTORED_FILE, out);
        else
            fputc(*c, out);
    }
    return (fclose(out) == 0 || fail_memory(err)) &&
           program_run(WORDS("sh", "-c", command), NULL, err);
}

/* This also shows that the server's user can restore, as pg_rewind and the standby will. */
static bool check_stored_history(const struct rejoin *rejoin, uint32_t timeline, struct error *err)
{
    AUTO_HISTORY struct wal_history stored = {0};
    AUTO_FREE char *text = NULL;
    size_t size;
    if (!rejoin_restore(rejoin, path_format("%08X.history", timeline).text, err)) {
        error_add_context(err, "the directory's owner could not fetch WAL from pmwal");
        return with_hint(err,
                         "See that this user can run \"pmwal archive-get\" with the same -c, -D or "
                         "--server: enough daemons must be up and on the new timeline, and a "
                         "password must be in its ~/.pgpass.");
    }
    if (!file_read_text(RESTORED_FILE, WAL_TEXT_FILE_MAX, &text, &size, err) ||
        !file_remove(RESTORED_FILE, err) || !wal_history_parse(timeline, text, size, &stored, err))
        return false;
    return wal_history_switchpoint(&stored, &rejoin->primary_history) == UINT64_MAX ||
           fail(err, "pmwal has another history of timeline %u", timeline) ||
           not_current(rejoin, err);
}

const char *rejoin_source(const struct rejoin *rejoin)
{
    return rejoin->source_option ? rejoin->source_option : rejoin->primary_conninfo;
}

static bool check_source(const struct rejoin *rejoin, struct error *err)
{
    AUTO_CONNECTION struct connection conn = CONNECTION_INIT;
    CLEANUP(server_facts_free) struct server_facts facts = {0};
    if (connect_to(rejoin, rejoin_source(rejoin), NULL, &conn, err) &&
        query_identity(&conn, &facts, err) && !facts.history_flaw)
        return check_cluster(rejoin, conn.server, format_number(facts.cluster.system_id).text, err);
    if (facts.history_flaw && facts.history.count > 0) {
        fail(err, "the standby would be unable to stream: the history file of %s %s", conn.server,
             facts.history_flaw);
        return with_hint(err, "Put the store's copy in its pg_wal, with \"pmwal archive-get\".");
    }
    error_add_context(err, "the standby would be unable to stream");
    return with_hint(err, "Allow replication from this host in pg_hba.conf, or give --source.");
}

bool rejoin_find_primary(struct rejoin *rejoin, struct error *err)
{
    FOR_EACH_MEMBER (member, &rejoin->daemons)
        if (member->answered && *member->reply->status->system_id &&
            !check_cluster(rejoin, "pmwal's store", member->reply->status->system_id, err))
            return false;
    if (!connect_primary(rejoin, err) || !read_history(rejoin, err))
        return false;
    uint32_t timeline = wal_history_last(&rejoin->primary_history)->timeline;
    return check_followed(rejoin, timeline, err) &&
           (timeline == 1 || check_stored_history(rejoin, timeline, err)) &&
           check_source(rejoin, err);
}

bool rejoin_checkpoint_primary(struct rejoin *rejoin, struct error *err)
{
    struct connection *conn = &rejoin->primary;
    AUTO_RESULT PGresult *row = NULL;
    if (!connection_run(conn, &row, err,
                        "SELECT timeline_id = %u, current_setting('full_page_writes')::bool"
                        " FROM pg_control_checkpoint()",
                        wal_history_last(&rejoin->primary_history)->timeline))
        return false;
    if (*PQgetvalue(row, 0, 1) != 't') {
        fail(err, "%s has full_page_writes = off, and pg_rewind needs it on", conn->server);
        return with_hint(err, "Turn it on there, and run this again.");
    }
    conn->timeout = CHECKPOINT_TIMEOUT;
    return *PQgetvalue(row, 0, 0) == 't' || connection_run(conn, NULL, err, "CHECKPOINT") ||
           with_hint(err, "Run CHECKPOINT on the primary, and then this again.");
}
