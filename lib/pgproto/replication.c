#include "pgproto/replication.h"

#include <endian.h>

#include "pgproto/clock.h"

#define WAL_HEADER_SIZE 25
#define KEEPALIVE_SIZE 18
#define PATH_HEADER_SIZE 3

static const char *const modes[] = {"off", "overlap", "remote"};
static const char *const senders[] = {"walsender", "backend"};

static uint64_t get_u64(const char *data)
{
    uint64_t value;
    memcpy(&value, data, sizeof(value));
    return be64toh(value);
}

static char *put_u64(char *out, uint64_t value)
{
    value = htobe64(value);
    return mempcpy(out, &value, sizeof(value));
}

static bool is_path(const char *data, size_t size)
{
    return size > PATH_HEADER_SIZE && size <= PATH_HEADER_SIZE + PATH_REASON_SIZE &&
           data[0] == 'p' && (uint8_t)data[1] < COUNT_OF(modes) &&
           (uint8_t)data[2] < COUNT_OF(senders) && data[size - 1] == '\0';
}

bool message_parse(const char *data, size_t size, struct sent_message *message, struct error *err)
{
    if (size >= WAL_HEADER_SIZE && data[0] == 'w')
        *message = (struct sent_message){.start = get_u64(data + 1),
                                         .server_end = get_u64(data + 9),
                                         .wal = data + WAL_HEADER_SIZE,
                                         .size = size - WAL_HEADER_SIZE};
    else if (size == KEEPALIVE_SIZE && data[0] == 'k')
        *message = (struct sent_message){.server_end = get_u64(data + 1), .wants_reply = data[17]};
    else if (is_path(data, size))
        *message = (struct sent_message){
            .path = {modes[(uint8_t)data[1]], senders[(uint8_t)data[2]], data + PATH_HEADER_SIZE}};
    else
        return fail_as(err, ERROR_DAMAGE, "the primary sent a malformed message of %zu bytes",
                       size);
    return true;
}

/* Write is reported as flush, so remote_write promises no less than "on". */
void message_status(char *out, lsn_t flush, lsn_t apply, bool wants_reply)
{
    *out++ = 'r';
    out = put_u64(put_u64(put_u64(out, flush), flush), apply);
    out = put_u64(out, postgres_clock());
    *out = (char)wants_reply;
}

void message_written(char *out, lsn_t write)
{
    message_status(out, 0, 0, false);
    put_u64(out + 1, write);
}

void message_direct_status(char *out, lsn_t flush, lsn_t apply, bool wants_reply, lsn_t keep_from)
{
    message_status(out, flush, apply, wants_reply);
    put_u64(out + STATUS_MESSAGE_SIZE, keep_from);
}

void message_feedback(char *out, struct feedback feedback)
{
    /* On the wire the transaction comes before its epoch. */
    *out++ = 'h';
    out = put_u64(put_u64(out, postgres_clock()), feedback.xmin << 32 | feedback.xmin >> 32);
    put_u64(out, feedback.catalog_xmin << 32 | feedback.catalog_xmin >> 32);
}
