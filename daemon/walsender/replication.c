/* The replication commands, but for the streaming itself. */
#include <poll.h>

#include "base/log.h"
#include "base/text.h"
#include "server/results.h"
#include "walsender/internal.h"

#define DROP_POLL_MS 50

bool session_wal_end(struct session *session, struct store *store, struct store_wal_end *end,
                     struct error *err)
{
    return store_flushed_end(store, end, err) &&
           (end->timeline || refuse(session, SQLSTATE_NOT_READY, err, "pmwal has no WAL yet"));
}

bool session_slot_failed(struct session *session, const char *conflict, const struct error *err)
{
    if (err->kind == ERROR_ABSENT)
        session->sqlstate = SQLSTATE_NO_OBJECT;
    if (err->kind == ERROR_CONFLICT)
        session->sqlstate = conflict;
    return false;
}

static bool identify_system(struct walsender *walsender, struct session *session, struct error *err)
{
    struct store_wal_end end;
    if (!session_wal_end(session, walsender->store, &end, err))
        return false;
    struct short_text system_id = format_number(store_cluster(walsender->store).system_id);
    struct short_text timeline = format_number(end.timeline);
    struct short_text position = format_lsn(end.end);
    const struct column row[] = {
        {"systemid", COLUMN_TEXT, system_id.text},
        {"timeline", COLUMN_INT8, timeline.text},
        {"xlogpos", COLUMN_TEXT, position.text},
        {"dbname", COLUMN_TEXT, NULL},
    };
    result_row(&session->wire, row, COUNT_OF(row));
    result_complete(&session->wire, "IDENTIFY_SYSTEM");
    return true;
}

static bool timeline_history(struct walsender *walsender, struct session *session,
                             uint32_t timeline, struct error *err)
{
    struct wal_name_text name = wal_name_format(wal_history_name(timeline));
    AUTO_STORE_FILE struct store_file *file = NULL;
    if (!store_get(walsender->store, wal_history_name(timeline), &file, err))
        return err->kind == ERROR_ABSENT &&
               refuse(session, SQLSTATE_NO_FILE, err, "pmwal has no file \"%s\"", name.text);
    size_t size = store_file_info(file).size;
    AUTO_FREE char *content = calloc(size + 1, 1);
    if (!content)
        return fail_memory(err);
    if (!store_file_read(file, content, size, err))
        return false;
    const struct column row[] = {
        {"filename", COLUMN_TEXT, name.text},
        {"content", COLUMN_TEXT, content},
    };
    result_row(&session->wire, row, COUNT_OF(row));
    result_complete(&session->wire, "TIMELINE_HISTORY");
    return true;
}

static bool create_slot(struct walsender *walsender, struct session *session,
                        const struct replication_command *command, struct error *err)
{
    struct store_wal_end end;
    lsn_t restart_lsn = 0;
    if (!slot_name_check(command->name, err)) {
        session->sqlstate = SQLSTATE_INVALID_NAME;
        return false;
    }
    if (command->reserve_wal) {
        if (!session_wal_end(session, walsender->store, &end, err))
            return false;
        struct cluster_identity cluster = store_cluster(walsender->store);
        restart_lsn = segment_start(&cluster, end.end);
    }
    if (!slots_create(walsender->slots, command->name, command->temporary ? session : NULL,
                      restart_lsn, err))
        return session_slot_failed(session, SQLSTATE_DUPLICATE, err);
    const struct column row[] = {
        {"slot_name", COLUMN_TEXT, command->name},
        {"consistent_point", COLUMN_TEXT, "0/0"},
        {"snapshot_name", COLUMN_TEXT, NULL},
        {"output_plugin", COLUMN_TEXT, NULL},
    };
    result_row(&session->wire, row, COUNT_OF(row));
    result_complete(&session->wire, "CREATE_REPLICATION_SLOT");
    return true;
}

static bool read_slot(struct walsender *walsender, struct session *session, const char *name,
                      struct error *err)
{
    AUTO_HISTORY struct wal_history history = {0};
    struct store_wal_end end;
    struct slot slot = {0};
    bool found = slots_find(walsender->slots, name, &slot);
    lsn_t lsn = slot.record.restart_lsn;
    if (lsn && !(session_wal_end(session, walsender->store, &end, err) &&
                 store_history(walsender->store, end.timeline, &history, err)))
        return false;
    struct short_text position = format_lsn(lsn);
    struct short_text timeline = format_number(lsn ? wal_history_at(&history, lsn)->timeline : 0);
    const struct column row[] = {
        {"slot_type", COLUMN_TEXT, found ? "physical" : NULL},
        {"restart_lsn", COLUMN_TEXT, lsn ? position.text : NULL},
        {"restart_tli", COLUMN_INT8, lsn ? timeline.text : NULL},
    };
    result_row(&session->wire, row, COUNT_OF(row));
    result_complete(&session->wire, "READ_REPLICATION_SLOT");
    return true;
}

static bool drop_slot(struct walsender *walsender, struct session *session,
                      const struct replication_command *command, struct error *err)
{
    while (!slots_drop(walsender->slots, command->name, session, err)) {
        struct pollfd client = {.fd = session->wire.fd, .events = POLLRDHUP};
        if (!command->wait || err->kind != ERROR_CONFLICT || poll(&client, 1, DROP_POLL_MS) > 0)
            return session_slot_failed(session, SQLSTATE_IN_USE, err);
    }
    walsender_relay_feedback(walsender);
    result_complete(&session->wire, "DROP_REPLICATION_SLOT");
    return true;
}

bool walsender_run_command(struct walsender *walsender, struct session *session, const char *text,
                           struct error *err)
{
    struct replication_command command;
    log_message(LEVEL_DEBUG, "client \"%s\" (%s) sent: %.200s", session->identity.application_name,
                session->identity.address, text);
    if (!replication_parse(text, &command, err)) {
        session->sqlstate = SQLSTATE_SYNTAX;
        return false;
    }
    /* libpq itself may send SHOW, whatever the account is for. */
    if (command.verb != VERB_SHOW && !session_may(session, ROLE_READ, "replication", err))
        return false;
    switch (command.verb) {
    case VERB_EMPTY:
        wire_queue(&session->wire, 'I', NULL, 0);
        return true;
    case VERB_IDENTIFY_SYSTEM:
        return identify_system(walsender, session, err);
    case VERB_SHOW:
        return session_show(session, command.name, err);
    case VERB_TIMELINE_HISTORY:
        return timeline_history(walsender, session, command.timeline, err);
    case VERB_START_REPLICATION:
        return start_replication(walsender, session, &command, err);
    case VERB_CREATE_SLOT:
        return create_slot(walsender, session, &command, err);
    case VERB_READ_SLOT:
        return read_slot(walsender, session, command.name, err);
    case VERB_DROP_SLOT:
        return drop_slot(walsender, session, &command, err);
    case VERB_UNSUPPORTED:
        break;
    }
    refuse(session, SQLSTATE_UNSUPPORTED, err, "pmwal does not support %s", command.name);
    return with_hint(err, "It has only WAL, which it serves by physical replication. For SQL, base "
                          "backups and logical replication, connect to PostgreSQL.");
}
