/* Carries out the receiver's actions on the server. */
#include "base/log.h"
#include "config/redirect.h"
#include "walreceiver/internal.h"
#include "walreceiver/queries.h"
#include "walreceiver/slot.h"

void server_disconnect(struct receiver *receiver)
{
    struct connection *conn = &receiver->conn;
    connection_free_data(&receiver->message);
    /* A primary that pmwal cannot follow must not keep it from the others. */
    if (conn->pg && conn->first_host + 1 == receiver->named_host)
        receiver->named_host_is_barred = fsm_turns_server_down(&receiver->fsm);
    /* In a list of hosts, the next one gets its turn. */
    conn->first_host += conn->pg != NULL;
    connection_close(conn);
}

static bool connect_to_server(struct receiver *receiver, bool latest, struct error *err)
{
    const struct conninfo_overrides *overrides = &receiver->options.overrides;
    uint32_t timeline;
    server_disconnect(receiver);
    receiver_take_news(receiver);
    receiver->conn.preferred_host =
        latest || receiver->named_host_is_barred ? 0 : receiver->named_host;
    return latest ? query_latest_host(&receiver->conn, store_cluster(receiver->env.store),
                                      &receiver->settings, overrides, &timeline, err)
                  : connection_open(&receiver->conn, &receiver->settings, overrides, NULL, err);
}

/* A server has passed the fence, so the failover has happened. Commits need not wait if this fails.
 */
static void remember_new_primary(struct receiver *receiver)
{
    struct error err;
    size_t place = SIZE_MAX;
    if (!redirect_confirm(receiver->env.settings, &place, &err))
        log_report(LEVEL_WARNING, &err);
    else if (place != SIZE_MAX)
        receiver->named_host = place + 1;
}

static bool fetch_history(struct connection *conn, uint32_t timeline, struct facts *facts)
{
    free(TAKE(facts->fetched.data));
    return query_history(conn, timeline, &facts->fetched.data, &facts->fetched.size, &facts->err);
}

struct remote_wal {
    struct connection *conn;
    uint32_t timeline;
    lsn_t next;
};

static bool read_remote(void *context, void *data, size_t size, struct error *err)
{
    struct remote_wal *remote = context;
    remote->next += size;
    return query_wal(remote->conn, remote->timeline, remote->next - size, data, size, err);
}

static enum event fetch_segment(struct receiver *receiver, const struct action *action)
{
    const struct cluster_identity *cluster = &receiver->facts.server.cluster;
    struct error *err = &receiver->facts.err;
    struct remote_wal remote = {&receiver->conn, action->timeline, action->lsn};
    if (store_push(receiver->env.store,
                   wal_name_at(cluster, action->timeline, action->lsn, WAL_SEGMENT),
                   &(struct byte_source){read_remote, &remote, cluster->segment_size}, 0, err))
        return EVENT_DONE;
    return err->kind == ERROR_ABSENT        ? EVENT_WAL_REMOVED
           : err->kind == ERROR_UNREACHABLE ? EVENT_SERVER_FAILED
                                            : EVENT_STORE_FAILED;
}

static bool moves_back(uint64_t from, uint64_t to)
{
    return to != 0 && to < from;
}

/* A slot's xmin moves back only by way of zero. */
static bool relay_feedback(struct receiver *receiver, struct feedback feedback, struct error *err)
{
    char message[FEEDBACK_MESSAGE_SIZE];
    if (moves_back(receiver->relayed.xmin, feedback.xmin) ||
        moves_back(receiver->relayed.catalog_xmin, feedback.catalog_xmin)) {
        message_feedback(message, (struct feedback){0});
        if (!connection_send(&receiver->conn, message, sizeof(message), err))
            return false;
    }
    receiver->relayed = feedback;
    message_feedback(message, feedback);
    return connection_send(&receiver->conn, message, sizeof(message), err);
}

static bool start_copy(struct receiver *receiver, const struct action *action, struct error *err)
{
    const struct facts *facts = &receiver->facts;
    struct copy_request request = {action->timeline, action->lsn, receiver->settings.slot,
                                   facts->server.run != 0 ? facts->store.id.text : NULL};
    receiver->read_failed = false;
    return slot_start_copy(&receiver->conn, request, err) &&
           relay_feedback(receiver, receiver_take_news(receiver), err);
}

static enum event receive(struct receiver *receiver, struct error *err)
{
    connection_free_data(&receiver->message);
    int size = PQgetCopyData(receiver->conn.pg, &receiver->message, 1);
    if (size > 0)
        return message_parse(receiver->message, (size_t)size, &receiver->facts.message, err)
                   ? EVENT_DONE
                   : EVENT_BAD_MESSAGE;
    if (size >= -1)
        return size == 0 ? EVENT_NOTHING : EVENT_COPY_ENDED;
    connection_lost(&receiver->conn, err);
    return EVENT_SERVER_FAILED;
}

static bool reply(struct receiver *receiver, const struct action *action, struct error *err)
{
    char message[DIRECT_STATUS_MESSAGE_SIZE];
    int size = receiver->facts.server.run != 0 ? DIRECT_STATUS_MESSAGE_SIZE : STATUS_MESSAGE_SIZE;
    message_direct_status(message, action->lsn, receiver->settings.report_apply ? action->lsn : 0,
                          action->ping, action->keep_from);
    return connection_send(&receiver->conn, message, size, err);
}

static bool report_written(struct receiver *receiver, lsn_t lsn, struct error *err)
{
    char message[STATUS_MESSAGE_SIZE];
    message_written(message, lsn);
    return connection_send(&receiver->conn, message, sizeof(message), err);
}

static bool needs_no_sleep(struct receiver *receiver)
{
    bool draining = receiver->env.drainer_is_busy(receiver->env.context);
    return poller_should_poll(&receiver->poller, draining, receiver->facts.now) ||
           connection_has_buffered(&receiver->conn);
}

static enum event wait_for_event(struct receiver *receiver, const struct action *action,
                                 struct error *err)
{
    struct connection *conn = &receiver->conn;
    if (receiver->read_failed) {
        connection_lost(conn, err);
        return EVENT_SERVER_FAILED;
    }
    if (!action->for_input || !needs_no_sleep(receiver)) {
        struct pollfd fds[] = {{action->for_input ? PQsocket(conn->pg) : -1, POLLIN, 0},
                               {receiver->interrupt_fd, POLLIN, 0},
                               {receiver->news_fd, POLLIN, 0}};
        connection_poll(conn, fds, COUNT_OF(fds), action->until - receiver->facts.now);
    }
    if (receiver->has_news) {
        struct feedback feedback = receiver_take_news(receiver);
        if (memcmp(&feedback, &receiver->relayed, sizeof(feedback)) != 0 &&
            !relay_feedback(receiver, feedback, err))
            return EVENT_SERVER_FAILED;
    }
    receiver->read_failed = action->for_input && !PQconsumeInput(conn->pg);
    observe_ring(receiver->env.store, &receiver->facts.ring);
    return receiver->interrupted ? EVENT_WAKE : EVENT_DONE;
}

/* A timeline's end leaves our half of the COPY open. A shutdown does not. */
static bool finish_copy(struct connection *conn, struct error *err)
{
    AUTO_RESULT PGresult *result = NULL;
    if (!connection_result(conn, &result, err))
        return false;
    if (result && PQresultStatus(result) == PGRES_COPY_IN)
        return connection_end_copy(conn, err);
    return fail_as(err, ERROR_UNREACHABLE, "%s has shut down", conn->server);
}

static bool perform(struct receiver *receiver, const struct action *action)
{
    struct connection *conn = &receiver->conn;
    struct facts *facts = &receiver->facts;
    struct error *err = &facts->err;
    switch (action->type) {
    case ACTION_REPLY:
        return reply(receiver, action, err);
    case ACTION_REPORT_WRITTEN:
        return report_written(receiver, action->lsn, err);
    case ACTION_CONNECT:
        return connect_to_server(receiver, action->latest, err);
    case ACTION_IDENTIFY:
        return query_identity_and_run(conn, &facts->server, err);
    case ACTION_FETCH_HISTORY:
        return fetch_history(conn, action->timeline, facts);
    case ACTION_FETCH_WAL:
    case ACTION_FETCH_NEXT_HEADER:
        return bytes_allocate(&facts->fetched, action->size, err) &&
               query_wal(conn, action->timeline, action->lsn, facts->fetched.data, action->size,
                         err);
    case ACTION_PREPARE_SLOT:
        remember_new_primary(receiver);
        return slot_prepare(conn, receiver->settings.slot, &facts->server, facts->end.timeline == 0,
                            &facts->lsn, err);
    case ACTION_FIND_OLDEST:
        return query_oldest_segment(conn, &facts->server, &facts->lsn, err);
    case ACTION_FIND_HOLE:
        return query_end_of_hole(conn, &facts->server, action->lsn, &facts->lsn, err);
    case ACTION_START_COPY:
        return start_copy(receiver, action, err);
    case ACTION_FINISH_COPY:
        return finish_copy(conn, err);
    case ACTION_CANCEL_COPY:
        return connection_end_copy(conn, err);
    default:
        abort();
    }
}

enum event perform_on_server(struct receiver *receiver, const struct action *action)
{
    switch (action->type) {
    case ACTION_RECEIVE:
        return receive(receiver, &receiver->facts.err);
    case ACTION_WAIT:
        return wait_for_event(receiver, action, &receiver->facts.err);
    case ACTION_FETCH_SEGMENT:
        return fetch_segment(receiver, action);
    default:
        if (perform(receiver, action))
            return EVENT_DONE;
        return connection_failed_with(&receiver->conn, SQLSTATE_WAL_REMOVED) ? EVENT_WAL_REMOVED
                                                                             : EVENT_SERVER_FAILED;
    }
}
