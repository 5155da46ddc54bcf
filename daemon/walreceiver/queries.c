#include "walreceiver/queries.h"

#include "pgproto/replication.h"

static bool has_row(const struct connection *conn, const PGresult *result, int columns,
                    const char *command, struct error *err)
{
    return (PQntuples(result) == 1 && PQnfields(result) >= columns) ||
           fail(err, "%s gave an unexpected answer to %s", conn->server, command);
}

static bool show_size(struct connection *conn, const char *setting, uint32_t *size,
                      struct error *err)
{
    AUTO_RESULT PGresult *result = NULL;
    char *unit;
    if (!connection_run(conn, &result, err, "SHOW %s", setting) ||
        !has_row(conn, result, 1, "SHOW", err))
        return false;
    uint64_t value = strtoull(PQgetvalue(result, 0, 0), &unit, 10);
    value *= *unit == 'G' ? GIB : *unit == 'M' ? MIB : *unit == 'k' ? KIB : 1;
    *size = value <= GIB ? (uint32_t)value : 0;
    return true;
}

bool query_history(struct connection *conn, uint32_t timeline, char **text, size_t *size,
                   struct error *err)
{
    AUTO_RESULT PGresult *result = NULL;
    if (!connection_run(conn, &result, err, "TIMELINE_HISTORY %u", timeline) ||
        !has_row(conn, result, 2, "TIMELINE_HISTORY", err))
        return false;
    *size = (size_t)PQgetlength(result, 0, 1);
    if (*size > WAL_TEXT_FILE_MAX)
        return fail(err, "the history of timeline %u is too large", timeline);
    if (!(*text = malloc(*size + 1)))
        return fail_memory(err);
    memcpy(*text, PQgetvalue(result, 0, 1), *size + 1);
    return true;
}

/* A server runs, and streams its own timeline, whatever has become of this file. */
static bool read_own_history(struct connection *conn, uint32_t timeline, struct server_facts *facts,
                             struct error *err)
{
    size_t size;
    if (!query_history(conn, timeline, &facts->history_text, &size, err)) {
        facts->history_flaw = "is missing";
        return connection_failed_with(conn, SQLSTATE_WAL_REMOVED);
    }
    if (!wal_history_parse(timeline, facts->history_text, size, &facts->history, err)) {
        facts->history_flaw = "is malformed";
        return err->kind == ERROR_DAMAGE;
    }
    if (facts->history.count < 2)
        facts->history_flaw = "names no parent timeline";
    else if (!facts->standby && wal_history_last(&facts->history)->begin > facts->end)
        facts->history_flaw = "has a switchpoint after the end of WAL";
    return true;
}

static bool identify(struct connection *conn, struct server_facts *facts, struct error *err)
{
    AUTO_RESULT PGresult *identity = NULL;
    server_facts_free(facts);
    facts->name = conn->server;
    facts->version = (uint32_t)PQserverVersion(conn->pg);
    if (facts->version < 130000) {
        fail(err, "%s runs PostgreSQL %u", conn->server, facts->version / 10000);
        return with_hint(err, "pmwal needs PostgreSQL 13 or later.");
    }
    /* A promotion may have changed the role since the connection was opened. */
    if (!connection_find_role(conn, err) ||
        !connection_run(conn, &identity, err, "IDENTIFY_SYSTEM") ||
        !has_row(conn, identity, 3, "IDENTIFY_SYSTEM", err) ||
        !show_size(conn, "wal_segment_size", &facts->cluster.segment_size, err) ||
        !show_size(conn, "wal_block_size", &facts->cluster.page_size, err))
        return false;
    facts->standby = conn->standby;
    facts->cluster.system_id = strtoull(PQgetvalue(identity, 0, 0), NULL, 10);
    uint64_t timeline = strtoull(PQgetvalue(identity, 0, 1), NULL, 10);
    if (!lsn_parse(PQgetvalue(identity, 0, 2), &facts->end, NULL) || timeline == 0 ||
        timeline >= UINT32_MAX || !cluster_identity_is_valid(&facts->cluster))
        return fail(err, "%s gave an invalid description of its WAL", conn->server);
    if (timeline > 1 && !read_own_history(conn, (uint32_t)timeline, facts, err))
        return false;
    if (timeline > 1 && !facts->history_flaw)
        return true;
    wal_history_free(&facts->history);
    free(TAKE(facts->history_text));
    return wal_history_parse((uint32_t)timeline, "", 0, &facts->history, err);
}

/* A standby that is promoted meanwhile may already name its new timeline. That one does not end, so
 * nothing would ask for its role again. */
bool query_identity(struct connection *conn, struct server_facts *facts, struct error *err)
{
    if (!identify(conn, facts, err) || (facts->standby && !connection_find_role(conn, err)))
        return false;
    return facts->standby == conn->standby || identify(conn, facts, err);
}

static bool query_run(struct connection *conn, lsn_t *run, struct error *err)
{
    AUTO_RESULT PGresult *result = NULL;
    const char *protocol = PQparameterStatus(conn->pg, "direct_commit_protocol");
    *run = 0;
    if (!protocol || strcmp(protocol, "1") != 0)
        return true;
    return connection_run(conn, &result, err, "IDENTIFY_RUN") &&
           has_row(conn, result, 1, "IDENTIFY_RUN", err) &&
           (PQgetisnull(result, 0, 0) || lsn_parse(PQgetvalue(result, 0, 0), run, NULL) ||
            fail(err, "%s gave an unexpected answer to IDENTIFY_RUN", conn->server));
}

/* The run comes first, so that the server's end covers all that this run has sent. */
bool query_identity_and_run(struct connection *conn, struct server_facts *facts, struct error *err)
{
    if (!query_run(conn, &facts->run, err) || !query_identity(conn, facts, err))
        return false;
    if (facts->run != 0 || facts->standby)
        return true;
    /* It may have been promoted between the two. */
    return query_run(conn, &facts->run, err) &&
           (facts->run == 0 || query_identity(conn, facts, err));
}

bool query_start_copy(struct connection *conn, struct copy_request request, struct error *err)
{
    AUTO_RESULT PGresult *result = NULL;
    struct path slot = {0};
    struct path direct = {0};
    if (request.slot && *request.slot)
        slot = path_format("SLOT \"%s\" ", request.slot);
    if (request.store_id)
        direct = path_format(" DIRECT '%s'", request.store_id);
    return connection_run(conn, &result, err, "START_REPLICATION %s" LSN_FORMAT " TIMELINE %u%s",
                          slot.text, LSN_ARGS(request.lsn), request.timeline, direct.text) &&
           (PQresultStatus(result) == PGRES_COPY_BOTH ||
            fail_as(err, ERROR_UNREACHABLE, "timeline %u ended on %s", request.timeline,
                    conn->server));
}

static bool read_copy(struct connection *conn, lsn_t lsn, char *wal, size_t size, struct error *err)
{
    for (size_t done = 0; done < size;) {
        CLEANUP(connection_free_data) char *data = NULL;
        char reply[STATUS_MESSAGE_SIZE];
        struct sent_message message;
        size_t length;
        if (!connection_copy_data(conn, &data, &length, err))
            return false;
        if (length == 0)
            return connection_end_copy(conn, err) &&
                   fail_as(err, ERROR_UNREACHABLE, "%s ended the stream early", conn->server);
        if (!message_parse(data, length, &message, err))
            return false;
        if (message.size > 0 && message.start != lsn + done)
            return fail(err, "%s sent WAL out of order", conn->server);
        if (message.size > 0)
            memcpy(wal + done, message.wal, min_u64(message.size, size - done));
        done += message.size;
        message_status(reply, 0, 0, false);
        if (message.wants_reply && !connection_send(conn, reply, sizeof(reply), err))
            return false;
    }
    return true;
}

bool query_wal(struct connection *conn, uint32_t timeline, lsn_t lsn, char *wal, size_t size,
               struct error *err)
{
    if (!query_start_copy(conn, (struct copy_request){timeline, lsn}, err) ||
        !read_copy(conn, lsn, wal, size, err)) {
        if (connection_failed_with(conn, SQLSTATE_WAL_REMOVED))
            err->kind = ERROR_ABSENT;
        return false;
    }
    /* The server reads ahead, and may run into a removed segment after the range. */
    return connection_end_copy(conn, err) || connection_failed_with(conn, SQLSTATE_WAL_REMOVED);
}

static bool has_segment(struct connection *conn, const struct server_facts *facts, lsn_t start,
                        bool *has, struct error *err)
{
    uint32_t timeline = wal_history_file_timeline(&facts->history, &facts->cluster, start);
    char byte;
    *has = query_wal(conn, timeline, start, &byte, 1, err);
    return *has || err->kind == ERROR_ABSENT;
}

/* No command tells, so this asks for segments: ever further back, and then by halves. */
bool query_oldest_segment(struct connection *conn, const struct server_facts *facts, lsn_t *oldest,
                          struct error *err)
{
    const struct cluster_identity *cluster = &facts->cluster;
    uint64_t present = facts->end / cluster->segment_size;
    uint64_t absent = 0;
    for (uint64_t step = 1; present - absent > 1 && present > 0; step *= 2) {
        uint64_t number = present - min_u64(step, (present - absent) / 2);
        bool has;
        if (!has_segment(conn, facts, number * cluster->segment_size, &has, err))
            return false;
        if (has)
            present = number;
        else
            absent = number;
        step = min_u64(step, present);
    }
    *oldest = present * cluster->segment_size;
    return true;
}

bool query_end_of_hole(struct connection *conn, const struct server_facts *facts, lsn_t from,
                       lsn_t *past, struct error *err)
{
    const struct cluster_identity *cluster = &facts->cluster;
    *past = 0;
    for (lsn_t start = segment_start(cluster, from); start < segment_start(cluster, facts->end);
         start += cluster->segment_size) {
        bool has;
        if (!has_segment(conn, facts, start, &has, err))
            return false;
        if (!has)
            *past = start + cluster->segment_size;
        else if (*past != 0)
            break;
    }
    return true;
}

/* The timeline is 0 for a server of another cluster. */
static bool query_timeline(struct connection *conn, struct cluster_identity cluster,
                           uint32_t *timeline, struct error *err)
{
    CLEANUP(server_facts_free) struct server_facts facts = {0};
    if (!query_identity(conn, &facts, err))
        return false;
    bool foreign = cluster.segment_size != 0 && !wal_same_cluster(&cluster, &facts.cluster, err);
    *timeline = foreign ? 0 : wal_history_last(&facts.history)->timeline;
    return true;
}

bool query_latest_host(struct connection *conn, struct cluster_identity cluster,
                       const struct settings *settings, const struct conninfo_overrides *overrides,
                       uint32_t *timeline, struct error *err)
{
    conn->first_host = 0;
    if (!connection_open(conn, settings, overrides, NULL, err) ||
        !query_timeline(conn, cluster, timeline, err))
        return false;
    for (size_t next = conn->first_host + 1; next < conn->hosts;) {
        AUTO_CONNECTION struct connection other = {
            .interrupt_fd = conn->interrupt_fd, .heartbeat = conn->heartbeat, .first_host = next};
        struct error ignored;
        uint32_t theirs;
        if (!connection_open(&other, settings, overrides, NULL, &ignored) ||
            other.first_host < next)
            break;
        next = other.first_host + 1;
        if (query_timeline(&other, cluster, &theirs, &ignored) && theirs > *timeline) {
            connection_close(conn);
            *conn = other;
            *timeline = theirs;
            other.pg = NULL;
        }
    }
    return true;
}
