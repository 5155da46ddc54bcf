#include "receive/survey.h"

#include "receive/feed.h"

static bool has_row(const struct link *link, const PGresult *result, int columns,
                    const char *command, struct error *err)
{
    return (PQntuples(result) == 1 && PQnfields(result) >= columns) ||
           fail(err, "%s gave an unexpected answer to %s", link->server, command);
}

static bool show_size(struct link *link, const char *setting, uint32_t *size, struct error *err)
{
    AUTO_RESULT PGresult *result = NULL;
    char *unit;
    if (!link_run(link, &result, err, "SHOW %s", setting) || !has_row(link, result, 1, "SHOW", err))
        return false;
    uint64_t value = strtoull(PQgetvalue(result, 0, 0), &unit, 10);
    value *= *unit == 'G' ? GIB : *unit == 'M' ? MIB : *unit == 'k' ? KIB : 1;
    *size = value <= GIB ? (uint32_t)value : 0;
    return true;
}

bool survey_history(struct link *link, uint32_t timeline, PGresult **result, const char **text,
                    size_t *size, struct error *err)
{
    if (!link_run(link, result, err, "TIMELINE_HISTORY %u", timeline) ||
        !has_row(link, *result, 2, "TIMELINE_HISTORY", err))
        return false;
    *text = PQgetvalue(*result, 0, 1);
    *size = (size_t)PQgetlength(*result, 0, 1);
    return *size <= WAL_TEXT_FILE_MAX ||
           fail(err, "the history of timeline %u is too large", timeline);
}

bool survey_server(struct link *link, struct server_facts *facts, struct error *err)
{
    AUTO_RESULT PGresult *identity = NULL;
    AUTO_RESULT PGresult *history = NULL;
    const char *text = "";
    size_t size = 0;
    if (PQserverVersion(link->connection) < 130000) {
        fail(err, "%s runs PostgreSQL %d", link->server, PQserverVersion(link->connection) / 10000);
        return with_hint(err, "pmwal needs PostgreSQL 13 or later.");
    }
    if (!link_run(link, &identity, err, "IDENTIFY_SYSTEM") ||
        !has_row(link, identity, 3, "IDENTIFY_SYSTEM", err) ||
        !show_size(link, "wal_segment_size", &facts->geometry.segment_size, err) ||
        !show_size(link, "wal_block_size", &facts->geometry.page_size, err))
        return false;
    facts->geometry.system_id = strtoull(PQgetvalue(identity, 0, 0), NULL, 10);
    uint64_t timeline = strtoull(PQgetvalue(identity, 0, 1), NULL, 10);
    if (!lsn_parse(PQgetvalue(identity, 0, 2), &facts->end, NULL) || timeline == 0 ||
        timeline >= UINT32_MAX || !wal_geometry_is_valid(&facts->geometry))
        return fail(err, "%s gave an invalid description of its WAL", link->server);
    return (timeline == 1 ||
            survey_history(link, (uint32_t)timeline, &history, &text, &size, err)) &&
           wal_history_parse((uint32_t)timeline, text, size, &facts->history, err);
}

void survey_free(struct server_facts *facts)
{
    wal_history_free(&facts->history);
}

bool survey_start(struct link *link, const char *slot, uint32_t timeline, lsn_t lsn,
                  struct error *err)
{
    AUTO_RESULT PGresult *result = NULL;
    struct path clause = *slot ? path_format("SLOT \"%s\" ", slot) : path_format("%s", "");
    return link_run(link, &result, err, "START_REPLICATION %s" LSN_FORMAT " TIMELINE %u",
                    clause.text, LSN_ARGS(lsn), timeline) &&
           (PQresultStatus(result) == PGRES_COPY_BOTH ||
            fail_as(err, ERROR_UNREACHABLE, "timeline %u ended on %s", timeline, link->server));
}

bool survey_wal(struct link *link, uint32_t timeline, lsn_t lsn, char *wal, size_t size,
                struct error *err)
{
    AUTO_FEED struct feed feed = {.link = link, .next = lsn};
    if (!survey_start(link, "", timeline, lsn, err) || !feed_read(&feed, wal, size, err)) {
        if (link_failed_with(link, SQLSTATE_WAL_REMOVED))
            err->kind = ERROR_ABSENT;
        return false;
    }
    /* The server reads ahead, and may run into a removed segment after the range. */
    return link_end_copy(link, err) || link_failed_with(link, SQLSTATE_WAL_REMOVED);
}

static bool has_segment(struct link *link, const struct server_facts *facts, lsn_t start, bool *has,
                        struct error *err)
{
    uint32_t timeline = wal_history_file_timeline(&facts->history, &facts->geometry, start);
    char byte;
    *has = survey_wal(link, timeline, start, &byte, 1, err);
    return *has || err->kind == ERROR_ABSENT;
}

/* No command tells, so this asks for segments: ever further back, and then by halves. */
bool survey_oldest(struct link *link, const struct server_facts *facts, lsn_t *oldest,
                   struct error *err)
{
    const struct wal_geometry *geometry = &facts->geometry;
    uint64_t present = facts->end / geometry->segment_size;
    uint64_t absent = 0;
    for (uint64_t step = 1; present - absent > 1 && present > 0; step *= 2) {
        uint64_t number = present - min_u64(step, (present - absent) / 2);
        bool has;
        if (!has_segment(link, facts, number * geometry->segment_size, &has, err))
            return false;
        if (has)
            present = number;
        else
            absent = number;
        step = min_u64(step, present);
    }
    *oldest = present * geometry->segment_size;
    return true;
}

bool survey_past_hole(struct link *link, const struct server_facts *facts, lsn_t from, lsn_t *past,
                      struct error *err)
{
    const struct wal_geometry *geometry = &facts->geometry;
    *past = 0;
    for (lsn_t start = segment_start(geometry, from); start < segment_start(geometry, facts->end);
         start += geometry->segment_size) {
        bool has;
        if (!has_segment(link, facts, start, &has, err))
            return false;
        if (!has)
            *past = start + geometry->segment_size;
        else if (*past != 0)
            break;
    }
    return true;
}
