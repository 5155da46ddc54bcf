/* The ack loop: read all that has arrived, check and write it, one barrier, one reply.
 *
 *     acked <= durable <= received
 *
 * Per commit it allocates nothing, takes no lock and logs nothing. */
#include <assert.h>
#include <ev.h>

#include "base/log.h"
#include "pgproto/replication.h"
#include "walreceiver/internal.h"
#include "walreceiver/poller.h"

/* While the server says that more is on its way, a batch waits for it, up to these. */
#define BATCH_MAX (2 * MIB)
#define BATCH_WAIT (5 * NS_PER_MS)
/* A reply that arrives while the server counts us as catching up releases no commit, so the last
 * one is repeated after this long, and then at doubling intervals. */
#define FIRST_REPEAT (2 * NS_PER_MS)
/* The most that the recorded end trails on a block device, and the longest sleep. */
#define RECORD_INTERVAL NS_PER_S
#define ROOM_CHECK_INTERVAL NS_PER_MS

struct stream {
    struct receiver *receiver;
    const struct stream_start *start;
    struct setback *setback;
    struct connection *conn;
    struct store *store;
    struct poller poller;
    struct ev_loop *loop;
    ev_io socket, interrupt, wake;
    ev_timer timer;

    char *held; /* a message that the ring has not had room for */
    struct sent_message message;
    lsn_t received;
    lsn_t committed; /* received, at the last barrier */
    lsn_t first_end; /* the ring's end when the stream began */
    lsn_t server_end;
    bool more_coming;
    bool reply_wanted;
    bool announced;
    bool ended;

    int64_t batch_began;
    int64_t heard_at;
    int64_t grew_at;
    int64_t replied_at;
    int64_t recorded_at;
    int64_t repeat_after;
    bool pinged;
};

static void observe(struct latencies *latencies, int64_t elapsed)
{
    uint64_t microseconds = (uint64_t)(elapsed + NS_PER_US - 1) / NS_PER_US;
    size_t bucket = microseconds <= 1 ? 0 : 64 - (size_t)__builtin_clzll(microseconds - 1);
    COUNT(latencies->buckets[min_u64(bucket, LATENCY_BUCKETS - 1)], 1);
    COUNT(latencies->total_ns, (uint64_t)elapsed);
}

/* 0 until the store's end is known to be in this server's history, and nothing is owed. A server
 * may send an old timeline beyond the point where its own WAL leaves it. */
static lsn_t acknowledgeable(const struct stream *s)
{
    struct last_record last = store_last_record(s->store);
    bool linked = s->start->matched || last.end > s->first_end;
    assert(last.end <= s->committed && s->committed <= s->received);
    return linked && last.record_start != 0 && last.end >= s->start->lost_end
               ? min_u64(last.end, s->start->timeline_end)
               : 0;
}

static bool reply(struct stream *s, bool ping, int64_t now)
{
    char message[STATUS_MESSAGE_SIZE];
    lsn_t flush = acknowledgeable(s);
    message_status(message, flush, s->receiver->settings.report_apply ? flush : 0, ping);
    s->replied_at = now;
    s->reply_wanted = false;
    if (!connection_send(s->conn, message, sizeof(message), &s->setback->err))
        return false;
    if (flush != 0)
        PUBLISH(s->receiver->status.acked_lsn, flush);
    return true;
}

static bool moves_back(uint64_t from, uint64_t to)
{
    return to != 0 && to < from;
}

/* A slot's xmin moves back only by way of zero. */
static bool relay_feedback(struct stream *s, struct feedback feedback)
{
    char message[FEEDBACK_MESSAGE_SIZE];
    struct feedback *relayed = &s->receiver->relayed;
    if (moves_back(relayed->xmin, feedback.xmin) ||
        moves_back(relayed->catalog_xmin, feedback.catalog_xmin)) {
        message_feedback(message, (struct feedback){0});
        if (!connection_send(s->conn, message, sizeof(message), &s->setback->err))
            return false;
    }
    *relayed = feedback;
    message_feedback(message, feedback);
    return connection_send(s->conn, message, sizeof(message), &s->setback->err);
}

static bool commit(struct stream *s)
{
    struct receiver_status *status = &s->receiver->status;
    const struct cluster_identity *cluster = &s->start->server.cluster;
    lsn_t previous_end = store_last_record(s->store).end;
    lsn_t previous = s->committed;
    int64_t began = monotonic_ns();
    if (!store_commit(s->store, &s->setback->err))
        return set_back(s->setback, RECEIVER_STALLED);
    int64_t persisted = monotonic_ns();
    lsn_t end = store_last_record(s->store).end;
    s->committed = s->received;
    PUBLISH(status->received_lsn, s->received);
    /* A reply after the COPY has ended would fail, and hide the server's reason. */
    if (end > previous_end && !s->ended && !reply(s, false, persisted))
        return false;

    /* The primary has its answer; the rest is off its clock. */
    int64_t now = monotonic_ns();
    observe(&status->persist, persisted - began);
    COUNT(status->received_bytes, s->received - previous);
    if (end > previous_end) {
        observe(&status->ack, now - s->batch_began);
        COUNT(status->acks, 1);
        s->receiver->env.wal_arrived(s->receiver->env.context);
    }
    if (segment_start(cluster, end) > previous_end ||
        segment_start(cluster, s->received) > previous)
        s->receiver->env.wake_drainer(s->receiver->env.context);
    poller_answered(&s->poller, s->batch_began, now);
    return true;
}

static bool reject(struct stream *s)
{
    struct error *err = &s->setback->err;
    if (!ring_takes_wal(store_ring_phase(s->store)))
        return set_back(s->setback, RECEIVER_STALLED);
    error_add_context(err, "refusing what %s sent", s->conn->server);
    if (s->start->matched || store_last_record(s->store).end > s->first_end) {
        error_set_hint(err, "pmwal asks for it again. If that does not help, check the server's "
                            "pg_wal with pg_waldump.");
        return set_back(s->setback, RECEIVER_STALLED);
    }
    error_set_hint(err, UNLINKED_HINT);
    return set_back(s->setback, RECEIVER_REFUSED);
}

/* Appends as much of the held message as fits. */
static bool take_held(struct stream *s, int64_t now)
{
    size_t size = min_u64(s->message.size, store_ring_room(s->store));
    if (size > 0) {
        if (s->received == s->committed)
            s->batch_began = now;
        if (!store_append(s->store, s->message.wal, size, &s->setback->err))
            return reject(s);
        s->message.wal += size;
        s->message.size -= size;
        s->received += size;
        s->grew_at = s->heard_at = now;
    }
    if (s->message.size == 0)
        PQfreemem(TAKE(s->held));
    return true;
}

static bool open_message(struct stream *s, size_t size, int64_t now)
{
    struct sent_message *message = &s->message;
    if (!message_parse(s->held, size, message, &s->setback->err))
        return reject(s);
    if (message->size > 0 && message->start != s->received) {
        fail(&s->setback->err, "WAL from " LSN_FORMAT " came in place of " LSN_FORMAT,
             LSN_ARGS(message->start), LSN_ARGS(s->received));
        return reject(s);
    }
    s->heard_at = now;
    s->pinged = false;
    s->reply_wanted |= message->wants_reply;
    if (message->size > 0) {
        s->grew_at = now;
        s->more_coming = message->server_end > message->start + message->size;
        if (s->more_coming)
            s->repeat_after = FIRST_REPEAT;
    }
    if (message->server_end > s->server_end) {
        s->server_end = message->server_end;
        PUBLISH(s->receiver->status.primary_lsn, s->server_end);
    }
    return true;
}

/* Says whether libpq may still have whole messages. */
static bool take_messages(struct stream *s, int64_t now, bool *more)
{
    *more = false;
    while (s->received - s->committed < BATCH_MAX) {
        if (!s->held) {
            int size = PQgetCopyData(s->conn->pg, &s->held, 1);
            s->ended = size == -1;
            if (size <= 0)
                return size >= -1 || connection_lost(s->conn, &s->setback->err);
            if (!open_message(s, (size_t)size, now))
                return false;
        }
        if (!take_held(s, now))
            return false;
        if (s->held)
            return true;
    }
    *more = true;
    return true;
}

static bool batch_is_ready(const struct stream *s, int64_t now)
{
    return s->received > s->committed &&
           (!s->more_coming || s->held || s->ended || s->received - s->committed >= BATCH_MAX ||
            now - s->batch_began >= BATCH_WAIT);
}

static int64_t next_reply(const struct stream *s)
{
    int64_t interval = s->receiver->settings.status_interval;
    if (s->repeat_after < NS_PER_S && (interval == 0 || s->repeat_after < interval))
        interval = s->repeat_after;
    /* A held message hides the server's requests for a reply. */
    if (s->held && (interval == 0 || interval > 100 * NS_PER_MS))
        interval = 100 * NS_PER_MS;
    return interval == 0 ? INT64_MAX : s->replied_at + interval;
}

static bool check_progress(struct stream *s, int64_t now)
{
    const struct settings *settings = &s->receiver->settings;
    struct error *err = &s->setback->err;
    bool stuck = now - s->grew_at > settings->stall_timeout;
    if (s->held)
        return !stuck || receiver_ring_is_full(s->setback);
    /* A server pauses only at the end of a record or a page, so a length must have been corrupt. */
    if (stuck && s->committed > store_last_record(s->store).end &&
        s->committed % s->start->server.cluster.page_size != 0) {
        fail(err, "the record at " LSN_FORMAT " never ended",
             LSN_ARGS(store_last_record(s->store).end));
        return reject(s);
    }
    if (s->pinged && now - s->heard_at > settings->primary_timeout)
        return fail_as(err, ERROR_UNREACHABLE, "%s has been silent for primary_timeout",
                       s->conn->server);
    if (s->pinged || now - s->heard_at < settings->primary_timeout / 2)
        return true;
    /* A ping that our own stall has made late still gets half the timeout for its answer. */
    s->heard_at = monotonic_ns() - settings->primary_timeout / 2;
    s->pinged = true;
    return reply(s, true, now);
}

static bool keep_house(struct stream *s, int64_t now)
{
    PUBLISH(s->receiver->status.heartbeat, now);
    if (s->reply_wanted || now >= next_reply(s)) {
        if (!s->reply_wanted && s->repeat_after < NS_PER_S)
            s->repeat_after *= 2;
        if (!reply(s, false, now))
            return false;
    }
    /* An error may still follow the start of a COPY, so it counts only once WAL has come. */
    if (!s->announced && store_last_record(s->store).end >= s->start->lost_end &&
        (store_last_record(s->store).end > s->first_end || s->committed >= s->start->server.end)) {
        s->announced = true;
        receiver_enter_streaming(s->receiver, s->start);
    }
    if (now - s->recorded_at >= RECORD_INTERVAL) {
        s->recorded_at = now;
        if (!store_record_end(s->store, &s->setback->err))
            return set_back(s->setback, RECEIVER_STALLED);
    }
    return check_progress(s, now);
}

static void ignore_io(struct ev_loop *loop, ev_io *watcher, int events)
{
    (void)loop, (void)watcher, (void)events;
}

static void ignore_timer(struct ev_loop *loop, ev_timer *watcher, int events)
{
    (void)loop, (void)watcher, (void)events;
}

static void sleep_until_event(struct stream *s, int64_t now)
{
    const struct settings *settings = &s->receiver->settings;
    uint64_t until = min_u64(next_reply(s), s->recorded_at + RECORD_INTERVAL);
    until = min_u64(until, s->heard_at + settings->primary_timeout / (s->pinged ? 1 : 2));
    if (s->received > s->committed)
        until = min_u64(until, s->batch_began + BATCH_WAIT);
    if (s->held) {
        until = now + ROOM_CHECK_INTERVAL;
        ev_io_stop(s->loop, &s->socket);
    } else {
        ev_io_start(s->loop, &s->socket);
    }
    ev_now_update(s->loop);
    s->timer.repeat = (double)max_u64(until - min_u64(until, now), NS_PER_US) / NS_PER_S;
    ev_timer_again(s->loop, &s->timer);
    ev_run(s->loop, EVRUN_ONCE);
}

static bool attend(struct stream *s)
{
    struct feedback feedback;
    if (!receiver_attend(s->receiver, &feedback))
        return fail(&s->setback->err, "interrupted");
    if (ring_needs_recovery(store_ring_phase(s->receiver->env.store))) {
        fail(&s->setback->err, "the ring may be damaged, and is being checked");
        return set_back(s->setback, RECEIVER_STALLED);
    }
    s->poller.setting = s->receiver->settings.busy_poll;
    return memcmp(&feedback, &s->receiver->relayed, sizeof(feedback)) == 0 ||
           relay_feedback(s, feedback);
}

static bool finish(struct stream *s)
{
    AUTO_RESULT PGresult *result = NULL;
    if (!connection_result(s->conn, &result, &s->setback->err))
        return false;
    if (result && PQresultStatus(result) == PGRES_COPY_IN)
        return connection_end_copy(s->conn, &s->setback->err);
    return fail_as(&s->setback->err, ERROR_UNREACHABLE, "%s has shut down", s->conn->server);
}

static bool run(struct stream *s)
{
    struct receiver *receiver = s->receiver;
    lsn_t goal = receiver_goal(receiver);
    struct feedback feedback;
    if (!receiver_attend(receiver, &feedback))
        return fail(&s->setback->err, "interrupted");
    if (!relay_feedback(s, feedback) || !reply(s, false, monotonic_ns()))
        return false;

    for (bool more = true; store_last_record(s->store).end < goal;) {
        /* What came before a failed read is still taken: it may end with the reason. */
        bool alive = more || s->held || PQconsumeInput(s->conn->pg);
        int64_t now = monotonic_ns();
        if (!take_messages(s, now, &more) || (batch_is_ready(s, now) && !commit(s)))
            return false;
        if (s->ended)
            return finish(s);
        if (!alive)
            return connection_lost(s->conn, &s->setback->err);
        if (!keep_house(s, now) ||
            ((receiver->attention || ring_needs_recovery(store_ring_phase(receiver->env.store))) &&
             !attend(s)))
            return false;
        bool polling = poller_should_poll(
            &s->poller, receiver->env.drainer_is_busy(receiver->env.context), now);
        if (store_last_record(s->store).end < goal && !more &&
            (s->held || !(polling || connection_has_buffered(s->conn))))
            sleep_until_event(s, monotonic_ns());
    }
    return true;
}

bool stream_run(struct receiver *receiver, struct stream_start *start, struct setback *setback)
{
    lsn_t position = store_insert_position(receiver->env.store);
    if (!start->feed.conn && !join_start_copy(receiver, start->timeline, position, &setback->err))
        return false;
    int64_t now = monotonic_ns();
    struct stream s = {
        .receiver = receiver,
        .start = start,
        .setback = setback,
        .conn = &receiver->conn,
        .store = receiver->env.store,
        .loop = ev_loop_new(EVFLAG_NOENV | EVFLAG_NOSIGMASK | EVBACKEND_POLL),
        .received = position,
        .committed = position,
        .first_end = store_last_record(receiver->env.store).end,
        .server_end = start->server.end,
        .announced = start->announced,
        .heard_at = now,
        .grew_at = now,
        .recorded_at = now,
        .repeat_after = FIRST_REPEAT,
    };
    if (!s.loop)
        return fail(&setback->err, "could not create an event loop");
    s.held = TAKE(start->feed.held);
    s.message = start->feed.message;
    PUBLISH(receiver->status.received_lsn, position);
    PUBLISH(receiver->status.primary_lsn, s.server_end);
    PUBLISH(receiver->status.acked_lsn, min_u64(receiver->status.acked_lsn, s.first_end));
    poller_open(&s.poller, receiver->settings.busy_poll);
    ev_io_init(&s.socket, ignore_io, PQsocket(s.conn->pg), EV_READ);
    ev_io_init(&s.interrupt, ignore_io, receiver->interrupt_fd, EV_READ);
    ev_io_init(&s.wake, ignore_io, receiver->wake_fd, EV_READ);
    ev_init(&s.timer, ignore_timer);
    ev_io_start(s.loop, &s.interrupt);
    ev_io_start(s.loop, &s.wake);

    bool ended_well = run(&s);
    PQfreemem(s.held);
    poller_close(&s.poller);
    ev_loop_destroy(s.loop);
    return ended_well;
}
