#include "walreceiver/identify.h"

#include "walreceiver/copy_reader.h"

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

bool survey_history(struct connection *conn, uint32_t timeline, PGresult **result,
                    const char **text, size_t *size, struct error *err)
{
    if (!connection_run(conn, result, err, "TIMELINE_HISTORY %u", timeline) ||
        !has_row(conn, *result, 2, "TIMELINE_HISTORY", err))
        return false;
    *text = PQgetvalue(*result, 0, 1);
    *size = (size_t)PQgetlength(*result, 0, 1);
    return *size <= WAL_TEXT_FILE_MAX ||
           fail(err, "the history of timeline %u is too large", timeline);
}

bool survey_server(struct connection *conn, struct server_facts *facts, struct error *err)
{
    AUTO_RESULT PGresult *identity = NULL;
    AUTO_RESULT PGresult *history = NULL;
    const char *text = "";
    size_t size = 0;
    if (PQserverVersion(conn->pg) < 130000) {
        fail(err, "%s runs PostgreSQL %d", conn->server, PQserverVersion(conn->pg) / 10000);
        return with_hint(err, "pmwal needs PostgreSQL 13 or later.");
    }
    if (!connection_run(conn, &identity, err, "IDENTIFY_SYSTEM") ||
        !has_row(conn, identity, 3, "IDENTIFY_SYSTEM", err) ||
        !show_size(conn, "wal_segment_size", &facts->cluster.segment_size, err) ||
        !show_size(conn, "wal_block_size", &facts->cluster.page_size, err))
        return false;
    facts->cluster.system_id = strtoull(PQgetvalue(identity, 0, 0), NULL, 10);
    uint64_t timeline = strtoull(PQgetvalue(identity, 0, 1), NULL, 10);
    if (!lsn_parse(PQgetvalue(identity, 0, 2), &facts->end, NULL) || timeline == 0 ||
        timeline >= UINT32_MAX || !cluster_identity_is_valid(&facts->cluster))
        return fail(err, "%s gave an invalid description of its WAL", conn->server);
    return (timeline == 1 ||
            survey_history(conn, (uint32_t)timeline, &history, &text, &size, err)) &&
           wal_history_parse((uint32_t)timeline, text, size, &facts->history, err);
}

void survey_free(struct server_facts *facts)
{
    wal_history_free(&facts->history);
}

bool survey_start(struct connection *conn, const char *slot, uint32_t timeline, lsn_t lsn,
                  struct error *err)
{
    AUTO_RESULT PGresult *result = NULL;
    struct path clause = *slot ? path_format("SLOT \"%s\" ", slot) : path_format("%s", "");
    return connection_run(conn, &result, err, "START_REPLICATION %s" LSN_FORMAT " TIMELINE %u",
                          clause.text, LSN_ARGS(lsn), timeline) &&
           (PQresultStatus(result) == PGRES_COPY_BOTH ||
            fail_as(err, ERROR_UNREACHABLE, "timeline %u ended on %s", timeline, conn->server));
}

bool survey_wal(struct connection *conn, uint32_t timeline, lsn_t lsn, char *wal, size_t size,
                struct error *err)
{
    AUTO_FEED struct feed feed = {.conn = conn, .next = lsn};
    if (!survey_start(conn, "", timeline, lsn, err) || !feed_read(&feed, wal, size, err)) {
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
    *has = survey_wal(conn, timeline, start, &byte, 1, err);
    return *has || err->kind == ERROR_ABSENT;
}

/* No command tells, so this asks for segments: ever further back, and then by halves. */
bool survey_oldest(struct connection *conn, const struct server_facts *facts, lsn_t *oldest,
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

bool survey_past_hole(struct connection *conn, const struct server_facts *facts, lsn_t from,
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
