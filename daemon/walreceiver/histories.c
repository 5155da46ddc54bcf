/* Gives the store a history file for every timeline up to the server's, ancestor or not. A restore
 * counts up until one is missing, and takes the one before for the latest. */
#include "walreceiver/internal.h"

#define STRANGERS_MAX 1000

static bool lacks_history(struct store *store, uint32_t timeline)
{
    AUTO_STORE_FILE struct store_file *file = NULL;
    struct error err;
    return !store_get(store, wal_history_name(timeline), &file, &err);
}

/* PostgreSQL writes a history file as its parent's, an empty line, and a line for the parent. */
static size_t ancestors_share(const char *text, uint32_t ancestor)
{
    for (const char *end = text; (end = strchr(end, '\n')); end++) {
        if (end[1] != '\n' && strtoull(end + 1, NULL, 10) == ancestor)
            return (size_t)(end - text) + (end == text || end[-1] != '\n');
    }
    return 0;
}

/* A base backup has only its own timeline's file, and a promotion passes over the numbers that it
 * finds in any archive. The stand-in for those forks at 0, so no backup can recover onto it. */
static bool make_up_for(struct store *store, uint32_t timeline, const char *newest,
                        struct error *err)
{
    static const char unknown[] = "1\t0/0\tunknown to pmwal, which never followed this timeline\n";
    size_t size = ancestors_share(newest, timeline);
    return !lacks_history(store, timeline) ||
           store_fill_history(store, timeline, size ? newest : unknown,
                              size ? size : strlen(unknown), err);
}

bool join_histories(struct store *store, struct connection *conn, const struct server_facts *server,
                    struct setback *setback)
{
    uint32_t newest = wal_history_last(&server->history)->timeline;
    struct error *err = &setback->err;
    AUTO_RESULT PGresult *newest_result = NULL;
    const char *newest_text = "";
    size_t size;
    if (newest > 1 && !survey_history(conn, newest, &newest_result, &newest_text, &size, err))
        return false;
    for (uint32_t timeline = 2; timeline <= newest; timeline++) {
        AUTO_RESULT PGresult *result = NULL;
        const char *text;
        if (!wal_history_find(&server->history, timeline) &&
            (newest - timeline > STRANGERS_MAX || !lacks_history(store, timeline)))
            continue;
        bool sent = survey_history(conn, timeline, &result, &text, &size, err);
        if (!sent && (timeline == newest || !connection_failed_with(conn, SQLSTATE_WAL_REMOVED)))
            return false;
        if (!(sent ? store_put_history(store, timeline, text, size, err)
                   : make_up_for(store, timeline, newest_text, err)))
            return err->kind == ERROR_CONFLICT ? join_refuse(conn, setback)
                                               : set_back(setback, RECEIVER_STALLED);
    }
    return true;
}
