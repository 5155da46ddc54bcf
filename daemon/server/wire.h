/* One client's socket, with or without TLS, as a stream of messages. It belongs to one thread.
 * Every wait has a limit. A lost or silent client is ERROR_UNREACHABLE. */
#pragma once

#include <openssl/types.h>

#include "pgproto/frontend.h"

struct wire_buffer {
    char *bytes;
    size_t capacity;
    size_t start;
    size_t end;
};

struct wire {
    int fd; /* non-blocking; not owned */
    SSL *tls;
    int64_t timeout;      /* for one message in or one flush; 0 for none */
    int64_t deadline;     /* in monotonic_ns, for everything; 0 for none */
    size_t message_limit; /* the largest message that is taken */
    struct wire_buffer in;
    struct wire_buffer out;
    size_t open_message; /* where in the output its length goes */
    short wanted;        /* the poll event that the last transfer was waiting for */
    bool out_of_memory;  /* reported by the next flush */
    bool broken;         /* nothing more can be sent */
    bool hung_up;        /* the client ended it, which is no fault */
};

void wire_free(struct wire *wire);
/* Notes that the client has left, and fails. */
bool wire_hang_up(struct wire *wire, struct error *err);
/* Whether the client opens with a TLS handshake instead of a start-up packet. */
bool wire_peek_tls(struct wire *wire, bool *is_tls, struct error *err);
/* Takes the connection object, and does the handshake. */
bool wire_start_tls(struct wire *wire, SSL *tls, struct error *err);

/* A message lasts until the next read. */
bool wire_read(struct wire *wire, struct message *message, struct error *err);
bool wire_read_startup(struct wire *wire, struct message *message, struct error *err);
/* Does not wait. */
bool wire_try_read(struct wire *wire, struct message *message, bool *got, struct error *err);

/* Output is queued: begin a message, put its parts, and end it. */
void wire_begin(struct wire *wire, char type);
/* Big-endian, in this many bytes. */
void wire_put_number(struct wire *wire, uint64_t value, size_t size);
void wire_put_bytes(struct wire *wire, const void *data, size_t size);
/* With its terminator. */
void wire_put_text(struct wire *wire, const char *text);
/* Room for the caller to fill, or NULL if memory ran out. */
void *wire_put_space(struct wire *wire, size_t size);
void wire_end(struct wire *wire);
/* Takes back the last bytes that were put. */
void wire_take_back(struct wire *wire, size_t size);
/* Forgets the message that was begun. */
void wire_cancel(struct wire *wire);
void wire_queue(struct wire *wire, char type, const void *data, size_t size);
void wire_queue_error(struct wire *wire, const char *severity, const char *sqlstate,
                      const struct error *err);

bool wire_flush(struct wire *wire, struct error *err);
/* Ends the open message with these bytes, which it does not copy, and flushes. */
bool wire_end_and_send(struct wire *wire, const void *rest, size_t size, struct error *err);
/* Sends what the socket takes without waiting, and says whether that was all. */
bool wire_try_flush(struct wire *wire, bool *done, struct error *err);
