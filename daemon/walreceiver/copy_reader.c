#include "walreceiver/copy_reader.h"

/* A server's request for a reply waits behind all the WAL in the sockets, which may take a slow
 * reader longer than wal_sender_timeout. */
#define REPLY_INTERVAL (100 * NS_PER_MS)

bool feed_reply(struct feed *feed, struct error *err)
{
    char message[STATUS_MESSAGE_SIZE];
    message_status(message, feed->acknowledged, 0, false);
    feed->replied_at = monotonic_ns();
    return connection_send(feed->conn, message, sizeof(message), err);
}

static bool take_message(struct feed *feed, struct error *err)
{
    struct connection *conn = feed->conn;
    struct sent_message *message = &feed->message;
    size_t size;
    feed_close(feed);
    if (!connection_copy_data(conn, &feed->held, &size, err))
        return false;
    if (size == 0)
        return connection_end_copy(conn, err) &&
               fail_as(err, ERROR_UNREACHABLE, "%s ended the stream early", conn->server);
    if (!message_parse(feed->held, size, message, err))
        return false;
    if (message->size > 0 && message->start != feed->next)
        return fail(err, "%s sent WAL out of order", conn->server);
    bool due = feed->replied_at != 0 && monotonic_ns() - feed->replied_at >= REPLY_INTERVAL;
    return !(message->wants_reply || due) || feed_reply(feed, err);
}

bool feed_read(void *context, void *data, size_t size, struct error *err)
{
    struct feed *feed = context;
    struct sent_message *message = &feed->message;
    for (size_t done = 0; done < size;) {
        while (message->size == 0) {
            feed->broken = !take_message(feed, err);
            if (feed->broken)
                return false;
        }
        size_t taken = min_u64(message->size, size - done);
        memcpy((char *)data + done, message->wal, taken);
        message->wal += taken;
        message->size -= taken;
        feed->next += taken;
        done += taken;
    }
    return true;
}

void feed_close(struct feed *feed)
{
    PQfreemem(TAKE(feed->held));
}
