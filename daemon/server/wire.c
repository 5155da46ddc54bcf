#include "server/wire.h"

#include <endian.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>

#include "server/tls.h"

#define BUFFER_SIZE_MIN (4 * KIB)
#define TLS_HANDSHAKE_RECORD 0x16

void wire_free(struct wire *wire)
{
    if (wire->tls && !wire->broken)
        SSL_shutdown(wire->tls);
    SSL_free(TAKE(wire->tls));
    free(TAKE(wire->in.bytes));
    free(TAKE(wire->out.bytes));
}

static bool buffer_grow(struct wire_buffer *buffer, size_t capacity)
{
    if (capacity <= buffer->capacity)
        return true;
    capacity = align_up(capacity, BUFFER_SIZE_MIN);
    char *bytes = realloc(buffer->bytes, capacity);
    if (!bytes)
        return false;
    buffer->bytes = bytes;
    buffer->capacity = capacity;
    return true;
}

static bool lost(struct wire *wire, const char *cause, struct error *err)
{
    wire->broken = true;
    return fail_as(err, ERROR_UNREACHABLE, "%s", cause);
}

bool wire_hang_up(struct wire *wire, struct error *err)
{
    wire->hung_up = true;
    return lost(wire, "the client closed the connection", err);
}

static int64_t next_deadline(const struct wire *wire)
{
    if (wire->deadline)
        return wire->deadline;
    return wire->timeout ? monotonic_ns() + wire->timeout : INT64_MAX;
}

static bool wait_for_socket(struct wire *wire, int64_t deadline, struct error *err)
{
    int64_t left = deadline - monotonic_ns();
    if (left <= 0) {
        wire->broken = wire->wanted == POLLOUT;
        return fail_as(err, ERROR_UNREACHABLE, "the client exceeded %s",
                       wire->deadline ? "authentication_timeout" : "client_timeout");
    }
    struct pollfd socket = {.fd = wire->fd, .events = wire->wanted};
    poll(&socket, 1, (int)min_u64(left / NS_PER_MS + 1, INT_MAX));
    return true;
}

/* For an OpenSSL call that made no progress: true if it only has to wait. */
static bool tls_would_block(struct wire *wire, int result, struct error *err)
{
    int cause = SSL_get_error(wire->tls, result);
    wire->wanted = cause == SSL_ERROR_WANT_WRITE ? POLLOUT : POLLIN;
    if (cause == SSL_ERROR_WANT_READ || cause == SSL_ERROR_WANT_WRITE)
        return true;
    if (cause != SSL_ERROR_SSL)
        return wire_hang_up(wire, err);
    lost(wire, tls_last_error(), err);
    return with_context(err, "TLS failed");
}

/* Moves what it can without waiting, which may be nothing. */
static bool transfer(struct wire *wire, short direction, char *data, size_t size, size_t *moved,
                     struct error *err)
{
    *moved = 0;
    if (wire->tls) {
        ERR_clear_error();
        int result = direction == POLLIN ? SSL_read_ex(wire->tls, data, size, moved)
                                         : SSL_write_ex(wire->tls, data, size, moved);
        return result == 1 || tls_would_block(wire, result, err);
    }
    ssize_t n = direction == POLLIN ? recv(wire->fd, data, size, 0)
                                    : send(wire->fd, data, size, MSG_NOSIGNAL);
    wire->wanted = direction;
    if (n > 0)
        *moved = (size_t)n;
    return n > 0 || (n < 0 && (errno == EAGAIN || errno == EINTR)) || wire_hang_up(wire, err);
}

bool wire_peek_tls(struct wire *wire, bool *is_tls, struct error *err)
{
    char first = 0;
    int64_t deadline = next_deadline(wire);
    wire->wanted = POLLIN;
    while (recv(wire->fd, &first, 1, MSG_PEEK) < 0 && (errno == EAGAIN || errno == EINTR))
        if (!wait_for_socket(wire, deadline, err))
            return false;
    *is_tls = first == TLS_HANDSHAKE_RECORD;
    return true;
}

bool wire_start_tls(struct wire *wire, SSL *tls, struct error *err)
{
    wire->tls = tls;
    /* Anyone on the path could have added these, and they would pass for encrypted. */
    if (wire->in.start != wire->in.end)
        return lost(wire, "received unencrypted data after the request for TLS", err);
    if (!SSL_set_fd(tls, wire->fd))
        return lost(wire, tls_last_error(), err);
    for (int64_t deadline = next_deadline(wire);;) {
        ERR_clear_error();
        int result = SSL_accept(tls);
        if (result == 1)
            return true;
        if (!tls_would_block(wire, result, err) || !wait_for_socket(wire, deadline, err)) {
            wire->broken = true;
            return false;
        }
    }
}

static bool try_read(struct wire *wire, bool typed, struct message *message, bool *got,
                     struct error *err)
{
    struct wire_buffer *in = &wire->in;
    if (!buffer_grow(in, BUFFER_SIZE_MIN))
        return fail_memory(err);
    for (size_t moved = 1; moved > 0; in->end += moved) {
        size_t held = in->end - in->start;
        size_t used;
        if (!message_frame(in->bytes + in->start, held, typed, wire->message_limit, message, &used,
                           err))
            return false;
        *got = used <= held;
        if (*got) {
            in->start += used;
            return true;
        }
        if (in->start > 0)
            memmove(in->bytes, in->bytes + in->start, held);
        in->start = 0;
        in->end = held;
        if (!buffer_grow(in, used))
            return fail_memory(err);
        if (!transfer(wire, POLLIN, in->bytes + held, in->capacity - held, &moved, err))
            return false;
    }
    return true;
}

static bool read_message(struct wire *wire, bool typed, struct message *message, struct error *err)
{
    bool got = false;
    for (int64_t deadline = next_deadline(wire); try_read(wire, typed, message, &got, err);)
        if (got || !wait_for_socket(wire, deadline, err))
            return got;
    return false;
}

bool wire_read(struct wire *wire, struct message *message, struct error *err)
{
    return read_message(wire, true, message, err);
}

bool wire_read_startup(struct wire *wire, struct message *message, struct error *err)
{
    return read_message(wire, false, message, err);
}

bool wire_try_read(struct wire *wire, struct message *message, bool *got, struct error *err)
{
    return try_read(wire, true, message, got, err);
}

void *wire_put_space(struct wire *wire, size_t size)
{
    struct wire_buffer *out = &wire->out;
    wire->out_of_memory |= !buffer_grow(out, out->end + size);
    if (wire->out_of_memory)
        return NULL;
    out->end += size;
    return out->bytes + out->end - size;
}

void wire_put_bytes(struct wire *wire, const void *data, size_t size)
{
    void *space = size ? wire_put_space(wire, size) : NULL;
    if (space)
        memcpy(space, data, size);
}

void wire_put_number(struct wire *wire, uint64_t value, size_t size)
{
    uint64_t big = htobe64(value);
    wire_put_bytes(wire, (char *)&big + sizeof(big) - size, size);
}

void wire_put_text(struct wire *wire, const char *text)
{
    wire_put_bytes(wire, text, strlen(text) + 1);
}

void wire_begin(struct wire *wire, char type)
{
    wire_put_bytes(wire, &type, 1);
    wire->open_message = wire->out.end;
    wire_put_space(wire, sizeof(uint32_t));
}

static void set_length(struct wire *wire, size_t unqueued)
{
    uint32_t length = htobe32(wire->out.end - wire->open_message + unqueued);
    if (!wire->out_of_memory)
        memcpy(wire->out.bytes + wire->open_message, &length, sizeof(length));
}

void wire_end(struct wire *wire)
{
    set_length(wire, 0);
}

void wire_take_back(struct wire *wire, size_t size)
{
    wire->out.end -= size;
}

void wire_cancel(struct wire *wire)
{
    if (!wire->out_of_memory)
        wire->out.end = wire->open_message - 1;
}

void wire_queue(struct wire *wire, char type, const void *data, size_t size)
{
    wire_begin(wire, type);
    wire_put_bytes(wire, data, size);
    wire_end(wire);
}

void wire_queue_error(struct wire *wire, const char *severity, const char *sqlstate,
                      const struct error *err)
{
    const struct {
        char code;
        const char *text;
    } fields[] = {
        {'S', severity}, {'V', severity}, {'C', sqlstate}, {'M', err->message}, {'H', err->hint},
    };
    wire_begin(wire, 'E');
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        if (*fields[i].text) {
            wire_put_bytes(wire, &fields[i].code, 1);
            wire_put_text(wire, fields[i].text);
        }
    }
    wire_put_number(wire, 0, 1);
    wire_end(wire);
}

bool wire_try_flush(struct wire *wire, bool *done, struct error *err)
{
    struct wire_buffer *out = &wire->out;
    if (wire->out_of_memory || wire->broken)
        return lost(wire, wire->broken ? "the connection was lost" : "out of memory", err);
    for (size_t moved = 1; moved > 0 && out->start < out->end; out->start += moved)
        if (!transfer(wire, POLLOUT, out->bytes + out->start, out->end - out->start, &moved, err))
            return false;
    *done = out->start == out->end;
    if (*done)
        out->start = out->end = 0;
    return true;
}

bool wire_flush(struct wire *wire, struct error *err)
{
    bool done = false;
    for (int64_t deadline = next_deadline(wire); wire_try_flush(wire, &done, err);)
        if (done || !wait_for_socket(wire, deadline, err))
            return done;
    return false;
}

bool wire_end_and_send(struct wire *wire, const void *rest, size_t size, struct error *err)
{
    set_length(wire, size);
    bool sent = wire_flush(wire, err);
    if (sent) {
        struct wire_buffer own = wire->out;
        wire->out = (struct wire_buffer){.bytes = (char *)rest, .end = size};
        sent = wire_flush(wire, err);
        wire->out = own;
    }
    wire->broken |= !sent;
    return sent;
}
