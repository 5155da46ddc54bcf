/* What the rest of the daemon sees of the receiver: the log, the status, and wake-ups. */
#include <stdio.h>

#include "base/locality.h"
#include "base/log.h"
#include "base/text.h"
#include "store/abandoned.h"
#include "store/losses.h"
#include "store/writer.h"
#include "wal/origin.h"
#include "walreceiver/internal.h"

static void observe(struct latencies *latencies, int64_t elapsed)
{
    uint64_t microseconds = (uint64_t)(elapsed + NS_PER_US - 1) / NS_PER_US;
    size_t bucket = microseconds <= 1 ? 0 : 64 - (size_t)__builtin_clzll(microseconds - 1);
    COUNT(latencies->buckets[min_u64(bucket, LATENCY_BUCKETS - 1)], 1);
    COUNT(latencies->total_ns, (uint64_t)elapsed);
}

static void publish_batch(struct receiver *receiver, lsn_t from, lsn_t to)
{
    const struct receiver_env *env = &receiver->env;
    const struct facts *facts = &receiver->facts;
    const struct cluster_identity *cluster = &facts->server.cluster;
    struct receiver_status *status = &receiver->status;
    int64_t began = receiver->fsm.copy.batch_began;
    lsn_t previous_end = receiver->barrier.previous_end;
    observe(&status->persist, receiver->barrier.took);
    if (facts->ring.last.end > previous_end) {
        observe(&status->ack, facts->now - began);
        COUNT(status->acks, 1);
        if (flushed_limit(facts->ring.flushed) > previous_end)
            env->wal_arrived(env->context);
    }
    if (segment_start(cluster, facts->ring.last.end) > previous_end ||
        segment_start(cluster, to) > from)
        env->wake_drainer(env->context);
    poller_answered(&receiver->poller, store_ring_is_mapped(env->store), began, facts->now);
}

/* Readers stop at the flush point, so they have work when only that has moved. */
static void publish_flushed(struct receiver *receiver)
{
    const struct receiver_env *env = &receiver->env;
    const struct facts *facts = &receiver->facts;
    lsn_t before = receiver->announced_flushed;
    lsn_t flushed = receiver->announced_flushed = flushed_limit(facts->ring.flushed);
    if (flushed <= before || before >= facts->ring.position)
        return;
    env->wal_arrived(env->context);
    if (receiver->fsm.state != STATE_STREAM ||
        segment_start(&facts->server.cluster, flushed) > before)
        env->wake_drainer(env->context);
}

static void publish_path(struct receiver *receiver, const struct commit_path *path)
{
    struct direct_commit *direct = &receiver->status.direct;
    log_message(direct->mode == path->mode ? LEVEL_DEBUG : LEVEL_INFO,
                "direct commit is in mode %s, and the %s sends%s%s", path->mode, path->sender,
                *path->reason ? ": " : "", path->reason);
    HOLD(&receiver->mutex);
    direct->mode = path->mode;
    direct->sender = path->sender;
    snprintf(direct->reason, sizeof(direct->reason), "%s", path->reason);
}

static void publish_message(struct receiver *receiver)
{
    const struct sent_message *message = &receiver->facts.message;
    lsn_t end = max_u64(message->server_end, message->start + message->size);
    if (end > receiver->status.primary_lsn)
        PUBLISH(receiver->status.primary_lsn, end);
    if (message->path.mode)
        publish_path(receiver, &message->path);
}

static void publish_state(struct receiver *receiver)
{
    const struct server_facts *server = &receiver->facts.server;
    struct receiver_status *status = &receiver->status;
    HOLD(&receiver->mutex);
    status->state = receiver->fsm.shown;
    if (!receiver->conn.pg)
        status->direct.mode = NULL;
    if (status->state != RECEIVER_STREAMING) {
        status->live_timeline = status->met_timeline = 0;
        status->server[0] = '\0';
    } else if (receiver->conn.pg) {
        status->from_standby = server->standby;
        status->live_timeline = server->standby ? 0 : wal_history_last(&server->history)->timeline;
        memcpy(status->server, receiver->conn.server, sizeof(status->server));
    }
    struct receiver_source source = {0};
    if (status->state == RECEIVER_STREAMING && receiver->conn.pg) {
        memcpy(source.server, status->server, sizeof(source.server));
        source.host = receiver->conn.first_host;
        source.timeline = status->live_timeline;
        const char *name = PQparameterStatus(receiver->conn.pg, "application_name");
        snprintf(source.name, sizeof(source.name), "%s",
                 name ? name : receiver->settings.application_name);
    }
    receiver->env.set_source(receiver->env.context, &source);
}

static void warn_of_lent_history(struct receiver *receiver)
{
    const struct server_facts *server = &receiver->facts.server;
    struct wal_name_text file =
        wal_name_format(wal_history_name(wal_history_last(&server->history)->timeline));
    struct error warning;
    if (!server->history_flaw)
        return;
    error_set(&warning, ERROR_OTHER, "\"%s\" on %s %s, so pmwal uses the store's copy", file.text,
              server->name, server->history_flaw);
    error_set_hint(&warning, "Standbys and base backups need it too. " PUT_BACK_HISTORY_HINT,
                   file.text, file.text);
    log_report(LEVEL_WARNING, &warning);
}

static void announce_streaming(struct receiver *receiver)
{
    const struct handshake *handshake = &receiver->fsm.handshake;
    struct error note;
    if (wal_version_is_untested(receiver->facts.server.version, &note))
        log_report(LEVEL_WARNING, &note);
    log_message(LEVEL_INFO, "streaming timeline %u from %s, and durable up to " LSN_FORMAT,
                handshake->plan.timeline, receiver->conn.server,
                LSN_ARGS(receiver->facts.ring.last.end));
    if (handshake->unchecked)
        log_message(LEVEL_WARNING, "the last stored WAL could not be compared with the server's; "
                                   "a weaker check applies, that the next record links to it");
    warn_of_lent_history(receiver);
    problem_clear(receiver->env.problems, TOPIC_STREAM);
    publish_state(receiver);
}

/* That the old primary is fenced must not hide why the new one is out of reach. */
static void announce_blocked(struct receiver *receiver)
{
    const struct error *passed_over = &receiver->conn.passed_over;
    struct error problem = receiver->fsm.err;
    if (*passed_over->message && fsm_turns_server_down(&receiver->fsm)) {
        error_set(&problem, problem.kind, "%s; %s", passed_over->message,
                  receiver->fsm.err.message);
        error_set_hint(&problem, "%s",
                       *passed_over->hint ? passed_over->hint : receiver->fsm.err.hint);
    }
    COUNT(receiver->status.errors, 1);
    problem_set(receiver->env.problems, TOPIC_STREAM, &problem);
    publish_state(receiver);
}

static void announce_copy(struct receiver *receiver, lsn_t start)
{
    struct receiver_status *status = &receiver->status;
    PUBLISH(status->received_lsn, start);
    PUBLISH(status->primary_lsn, receiver->facts.server.end);
    PUBLISH(status->acked_lsn, min_u64(status->acked_lsn, receiver->facts.ring.last.end));
    if (receiver->fsm.state == STATE_CATCH_UP)
        log_message(LEVEL_INFO, "catching up on %s, straight into the archive",
                    format_size(backlog_target(&receiver->fsm) - start).text);
}

static void warn_of_foreign_timelines(struct receiver *receiver, uint32_t timeline)
{
    struct error warning;
    error_set(&warning, ERROR_CONFLICT,
              "set aside %zu pushed files of timelines after the primary's timeline %u",
              receiver->facts.set_aside, timeline);
    error_set_hint(&warning,
                   "A promoted copy is archiving here. Its files are in pmwal/set-aside.");
    problem_set(receiver->env.problems, TOPIC_CLONE, &warning);
}

static void announce_abandoned(struct receiver *receiver, const struct action *action)
{
    struct loss loss = {.kind = LOSS_ABANDONED,
                        .timeline = action->timeline,
                        .from = action->lsn,
                        .to = action->end};
    struct error warning;
    if (!store_has_abandoned(receiver->env.store, loss.timeline)) {
        log_message(LEVEL_INFO,
                    "leaving timeline %u at " LSN_FORMAT ": no quorum acknowledged the rest of it",
                    loss.timeline, LSN_ARGS(loss.from));
        return;
    }
    loss_explain(&loss, &receiver->facts.server.cluster, &warning);
    log_report(LEVEL_WARNING, &warning);
}

static void announce_take_back(struct receiver *receiver, const struct action *action)
{
    const struct facts *facts = &receiver->facts;
    lsn_t end = facts->ring.last.end;
    if (end == facts->end.last.end)
        return;
    COUNT(receiver->status.tails_taken_back, 1);
    PUBLISH(receiver->status.received_lsn, end);
    log_message(action->end > end ? LEVEL_WARNING : LEVEL_INFO,
                "took back unflushed WAL from " LSN_FORMAT " to " LSN_FORMAT
                ", which %s %s; it is kept in pmwal/set-aside",
                LSN_ARGS(end), LSN_ARGS(facts->end.last.end), facts->server.name,
                action->end > end ? "can no longer show" : "lost in a crash");
    receiver->env.file_archived(receiver->env.context);
}

void announce_intent(struct receiver *receiver, const struct action *action)
{
    if (action->type == ACTION_COMMIT) {
        receiver->barrier.previous_end = receiver->facts.ring.last.end;
        receiver->barrier.began = monotonic_ns();
    } else if (action->type == ACTION_SET_ASIDE_FOREIGN) {
        /* First, so that a push is either found by that action or learns of the primary. */
        HOLD(&receiver->mutex);
        receiver->status.met_timeline = action->timeline;
    } else if (action->type == ACTION_CANCEL_COPY) {
        log_message(LEVEL_INFO, "the rest of the backlog goes through the ring: %s",
                    receiver->fsm.err.message);
    }
}

static void announce_success(struct receiver *receiver, const struct action *action)
{
    const struct receiver_env *env = &receiver->env;
    const struct facts *facts = &receiver->facts;
    struct receiver_status *status = &receiver->status;
    switch (action->type) {
    case ACTION_RECEIVE:
        publish_message(receiver);
        break;
    case ACTION_COMMIT:
        receiver->barrier.took = facts->now - receiver->barrier.began;
        PUBLISH(status->received_lsn, receiver->fsm.copy.received);
        break;
    case ACTION_REPLY:
        if (action->lsn != 0)
            PUBLISH(status->acked_lsn, action->lsn);
        break;
    case ACTION_PUBLISH:
        COUNT(status->received_bytes, action->end - action->lsn);
        PUBLISH(status->received_lsn, action->end);
        if (receiver->fsm.state == STATE_CATCH_UP)
            env->file_archived(env->context);
        else
            publish_batch(receiver, action->lsn, action->end);
        break;
    case ACTION_RECOVER_RING:
        env->wake_drainer(env->context);
        break;
    case ACTION_CONNECT:
        COUNT(status->connections, !action->latest);
        break;
    case ACTION_SET_ASIDE_FOREIGN:
        if (facts->set_aside > 0)
            warn_of_foreign_timelines(receiver, action->timeline);
        break;
    case ACTION_ATTACH:
        locality_bind_to_ring(env->store);
        break;
    case ACTION_PLACE_RING:
        if (action->timeline != facts->end.timeline)
            env->file_archived(env->context);
        break;
    case ACTION_RECORD_ABANDONED:
        announce_abandoned(receiver, action);
        break;
    case ACTION_TAKE_BACK:
        announce_take_back(receiver, action);
        break;
    case ACTION_START_COPY:
        announce_copy(receiver, action->lsn);
        break;
    case ACTION_HAND_OVER:
    case ACTION_END_BACKLOG:
        env->file_archived(env->context);
        env->wake_drainer(env->context);
        break;
    case ACTION_SKIP_ARCHIVED:
        log_message(LEVEL_INFO, "pushed segments fill in up to " LSN_FORMAT,
                    LSN_ARGS(facts->ring.position));
        break;
    case ACTION_ANNOUNCE:
        announce_streaming(receiver);
        break;
    case ACTION_REPORT:
        announce_blocked(receiver);
        break;
    default:
        break;
    }
}

void announce_outcome(struct receiver *receiver, const struct action *action, enum event event)
{
    const struct receiver_env *env = &receiver->env;
    enum action_type type = action->type;
    if (event == EVENT_DONE)
        announce_success(receiver, action);
    /* The receiver goes on regardless of these, so nothing else would report them. */
    else if (type == ACTION_DISCONNECT || type == ACTION_RECORD_DIVERGED)
        log_report(LEVEL_ERROR, &receiver->facts.err);
    /* These three come before a commit's reply. */
    if (type != ACTION_RECEIVE && type != ACTION_APPEND && type != ACTION_COMMIT)
        publish_flushed(receiver);
    if (type != ACTION_DISCONNECT)
        return;
    publish_state(receiver);
    /* The last batch or segment may not have been published. */
    env->file_archived(env->context);
}
