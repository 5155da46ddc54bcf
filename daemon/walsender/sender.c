/* START_REPLICATION. A sender holds one message at most, and reads the next only when the socket
 * has taken that, so a stalled consumer costs nothing more. */
#include <endian.h>
#include <poll.h>
#include <sys/eventfd.h>

#include "base/log.h"
#include "base/text.h"
#include "pgproto/clock.h"
#include "server/results.h"
#include "walsender/internal.h"

#define WAL_MESSAGE_MAX (128 * KIB)
/* Once caught up, a sender looks again after this long without asking to be woken. So under load
 * the ack thread wakes nobody, and the consumer gets few large messages. */
#define BATCH_MS 10
#define SLEEP_MS 1000
#define SLOT_SAVE_INTERVAL (10 * NS_PER_S)

struct sender {
    struct walsender *walsender;
    struct session *session;
    struct wire *wire;
    struct wal_reader *reader;
    struct consumer consumer; /* published as it changes */
    struct consumer_entry entry;
    int64_t heard;
    int64_t saved;
    bool pinged;
    bool keepalive_requested;
    bool batching; /* it has just sent the last WAL there was */
    bool armed;    /* it has asked to be woken, and has not slept since */
    bool sent_done;
    bool got_done;
};

static void publish(struct sender *sender)
{
    consumer_publish(sender->walsender, &sender->entry, &sender->consumer);
}

static void save_slots(struct sender *sender)
{
    struct error err;
    sender->saved = monotonic_ns();
    if (*sender->consumer.slot && !slots_save(sender->walsender->slots, &err))
        log_report(LEVEL_WARNING, &err);
}

static void take_report(struct sender *sender, const struct standby_message *report)
{
    struct walsender *walsender = sender->walsender;
    struct consumer *consumer = &sender->consumer;
    if (!report->is_feedback) {
        consumer->write = report->write;
        consumer->flush = report->flush;
        consumer->replay = report->replay;
        sender->keepalive_requested |= report->wants_reply;
        if (*consumer->slot && report->flush)
            slots_advance(walsender->slots, consumer->slot, report->flush);
    } else if (*consumer->slot) {
        slots_set_feedback(walsender->slots, consumer->slot, report->feedback);
    } else {
        consumer->feedback = report->feedback;
    }
    publish(sender);
    if (report->is_feedback)
        walsender_relay_feedback(walsender);
}

static bool take_message(struct sender *sender, struct message message, struct error *err)
{
    struct standby_message report;
    sender->heard = monotonic_ns();
    sender->pinged = false;
    switch (message.type) {
    case 'd':
        if (!message_parse_standby(message, &report, err))
            return false;
        take_report(sender, &report);
        return true;
    case 'c':
        sender->got_done = true;
        return true;
    case 'X':
        return wire_hang_up(sender->wire, err);
    default:
        return fail(err, "invalid standby message type %d", (unsigned char)message.type);
    }
}

static bool take_messages(struct sender *sender, struct error *err)
{
    struct message message;
    for (bool got = true; got && !sender->got_done;) {
        if (!wire_try_read(sender->wire, &message, &got, err) ||
            (got && !take_message(sender, message, err))) {
            err->kind = ERROR_UNREACHABLE; /* what follows cannot be trusted */
            return false;
        }
    }
    return true;
}

static void queue_keepalive(struct sender *sender, bool wants_reply)
{
    wire_begin(sender->wire, 'd');
    wire_put_bytes(sender->wire, "k", 1);
    wire_put_number(sender->wire,
                    min_u64(sender->consumer.sent, wal_reader_state(sender->reader).available),
                    sizeof(lsn_t));
    wire_put_number(sender->wire, postgres_clock(), sizeof(int64_t));
    wire_put_number(sender->wire, wants_reply, 1);
    wire_end(sender->wire);
    sender->keepalive_requested = false;
    sender->pinged |= wants_reply;
}

static bool queue_wal(struct sender *sender, size_t *size, struct error *err)
{
    struct wire *wire = sender->wire;
    uint64_t header[3];
    wire_begin(wire, 'd');
    wire_put_bytes(wire, "w", 1);
    char *space = wire_put_space(wire, sizeof(header) + WAL_MESSAGE_MAX);
    if (!space)
        return fail_memory(err);
    bool read = wal_reader_read(sender->reader, space + sizeof(header), WAL_MESSAGE_MAX, size, err);
    if (!read || *size == 0) {
        wire_cancel(wire);
        return read;
    }
    header[0] = htobe64(sender->consumer.sent);
    header[1] = htobe64(wal_reader_state(sender->reader).available);
    header[2] = htobe64(postgres_clock());
    memcpy(space, header, sizeof(header));
    wire_take_back(wire, WAL_MESSAGE_MAX - *size);
    wire_end(wire);
    return true;
}

/* Queues the next message, and says whether there was one. */
static bool produce(struct sender *sender, bool *produced, struct error *err)
{
    int64_t timeout = sender->wire->timeout;
    bool ping = timeout && !sender->pinged && monotonic_ns() - sender->heard > timeout / 2;
    size_t size = 0;
    *produced = true;
    if (!sender->got_done && (ping || sender->keepalive_requested)) {
        /* A ping that our own stall has made late still gets half the timeout for its answer. */
        if (ping)
            sender->heard = monotonic_ns() - timeout / 2;
        queue_keepalive(sender, ping);
        return true;
    }
    if (!sender->got_done && !queue_wal(sender, &size, err))
        return false;

    struct wal_reader_state state = wal_reader_state(sender->reader);
    if (size > 0) {
        sender->consumer.sent = state.position;
        sender->batching = state.position >= state.available;
        sender->consumer.caught_up |= sender->batching;
        publish(sender);
    } else if (sender->got_done || state.position >= state.switch_point) {
        wire_queue(sender->wire, 'c', NULL, 0);
        sender->sent_done = true;
    } else {
        *produced = false;
    }
    return true;
}

static bool wait_for(struct sender *sender, short events, struct error *err)
{
    struct pollfd fds[] = {{sender->wire->fd, events, 0}, {sender->entry.wake_fd, POLLIN, 0}};
    int64_t timeout = sender->wire->timeout;
    uint64_t limit = timeout ? min_u64(SLEEP_MS, timeout / 4 / NS_PER_MS + 1) : SLEEP_MS;
    if (poll(fds, COUNT_OF(fds), (int)limit) > 0 && fds[1].revents)
        eventfd_read(sender->entry.wake_fd, &(eventfd_t){0});
    sender->armed = false;
    bool ping_comes_first = !sender->pinged && !sender->sent_done && !(events & POLLOUT);
    if (timeout && !fds[0].revents && !ping_comes_first && monotonic_ns() - sender->heard > timeout)
        return fail_as(err, ERROR_UNREACHABLE, "the client exceeded client_timeout");
    return true;
}

/* It asks to be woken and then looks once more, so that WAL cannot arrive unnoticed in between. */
static bool idle(struct sender *sender, struct error *err)
{
    if (sender->armed || sender->sent_done)
        return wait_for(sender, POLLIN, err);
    sender->consumer.caught_up = true;
    publish(sender);
    consumer_await_wal(sender->walsender, &sender->entry);
    sender->armed = true;
    return true;
}

static bool step(struct sender *sender, struct error *err)
{
    bool flushed;
    bool produced = false;
    if (!wire_try_flush(sender->wire, &flushed, err))
        return false;
    if (flushed && sender->batching) {
        poll(NULL, 0, BATCH_MS);
        sender->batching = false;
    }
    if (!take_messages(sender, err))
        return false;
    if (monotonic_ns() - sender->saved > SLOT_SAVE_INTERVAL)
        save_slots(sender);
    if (sender->sent_done && sender->got_done)
        return true;
    if (!flushed)
        return wait_for(sender, sender->got_done ? POLLOUT : POLLIN | POLLOUT, err);
    if (!sender->sent_done && !produce(sender, &produced, err))
        return false;
    sender->armed &= !produced;
    return produced || idle(sender, err);
}

static bool stream(struct sender *sender, struct error *err)
{
    struct session *session = sender->session;
    log_message(LEVEL_INFO, "client \"%s\" (%s) streams from " LSN_FORMAT " on timeline %u",
                session->identity.application_name, session->identity.address,
                LSN_ARGS(sender->consumer.sent), sender->consumer.timeline);
    result_copy_both(sender->wire);
    sender->heard = sender->saved = monotonic_ns();
    sender->entry.state = sender->consumer;
    consumer_add(sender->walsender, &sender->entry);
    bool ok = true;
    while (ok && !(sender->sent_done && sender->got_done))
        ok = step(sender, err);
    consumer_remove(sender->walsender, &sender->entry);
    walsender_relay_feedback(sender->walsender);
    log_message(LEVEL_INFO, "client \"%s\" (%s) stopped streaming at " LSN_FORMAT,
                session->identity.application_name, session->identity.address,
                LSN_ARGS(sender->consumer.sent));
    if (!ok && err->kind == ERROR_GAP)
        session->sqlstate = SQLSTATE_NO_FILE;
    return ok;
}

/* A standby may be a little ahead, with WAL from the primary or from another archive. It waits. */
static bool check_start(struct walsender *walsender, uint32_t timeline,
                        struct wal_reader_state state, struct error *err)
{
    struct cluster_identity cluster = store_cluster(walsender->store);
    struct receiver_status receiver = {0};
    if (walsender->receiver)
        receiver_status(walsender->receiver, &receiver);
    if (state.position > state.switch_point) {
        fail(err,
             "requested starting point " LSN_FORMAT
             " on timeline %u is not in this server's history",
             LSN_ARGS(state.position), timeline);
        return with_hint(err, "This server's history forked from timeline %u at " LSN_FORMAT ".",
                         timeline, LSN_ARGS(state.switch_point));
    }
    if (state.position > segment_end(&cluster, max_u64(state.available, receiver.primary_lsn)))
        return fail(err,
                    "requested starting point " LSN_FORMAT
                    " is ahead of the WAL flush position of this server " LSN_FORMAT,
                    LSN_ARGS(state.position), LSN_ARGS(state.available));
    return true;
}

static void queue_ending(struct wire *wire, struct wal_reader_state state)
{
    struct short_text timeline = format_number(state.next_timeline);
    struct short_text position = format_lsn(state.switch_point);
    const struct column row[] = {
        {"next_tli", COLUMN_INT8, timeline.text},
        {"next_tli_startpos", COLUMN_TEXT, position.text},
    };
    if (state.next_timeline)
        result_row(wire, row, COUNT_OF(row));
    result_complete(wire, "START_STREAMING");
    result_complete(wire, "START_REPLICATION");
}

bool start_replication(struct walsender *walsender, struct session *session,
                       const struct replication_command *command, struct error *err)
{
    AUTO_WAL_READER struct wal_reader *reader = NULL;
    struct store_wal_end end;
    if (!session_wal_end(session, walsender->store, &end, err))
        return false;
    uint32_t timeline = command->timeline ? command->timeline : end.timeline;
    if (!wal_reader_open(walsender->store, timeline, command->start, &reader, err) ||
        !check_start(walsender, timeline, wal_reader_state(reader), err))
        return false;
    AUTO_CLOSE int wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (wake_fd < 0)
        return fail_errno(err, "could not create an event descriptor");
    if (*command->name &&
        !slots_acquire(walsender->slots, command->name, session, command->start, err))
        return session_slot_failed(session, SQLSTATE_IN_USE, err);

    struct sender sender = {
        .walsender = walsender,
        .session = session,
        .wire = &session->wire,
        .reader = reader,
        .consumer = {.identity = session->identity, .timeline = timeline, .sent = command->start},
        .entry.wake_fd = wake_fd,
    };
    memcpy(sender.consumer.slot, command->name, sizeof(sender.consumer.slot) - 1);
    bool ok = command->start == wal_reader_state(reader).switch_point || stream(&sender, err);
    if (*command->name)
        slots_release(walsender->slots, command->name);
    save_slots(&sender);
    if (ok)
        queue_ending(&session->wire, wal_reader_state(reader));
    return ok;
}
