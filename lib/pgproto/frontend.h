/* The messages that clients send in PostgreSQL's wire protocol. Parsing is pure: it reads a buffer,
 * and what it returns points into that buffer. */
#pragma once

#include "pgproto/replication.h"

#define STARTUP_SIZE_MAX 10000
#define PROTOCOL_3_0 0x30000

struct message {
    char type; /* 0 for a start-up packet, which has none */
    const char *data;
    size_t size;
};

/* Finds the message at the start of the bytes. Used is the size of all of it, or of its header if
 * that is cut off: the message is valid only if used is at most size. */
bool message_frame(const char *bytes, size_t size, bool typed, size_t limit,
                   struct message *message, size_t *used, struct error *err);

enum startup_kind {
    STARTUP_SESSION,
    STARTUP_SSL,
    STARTUP_GSS,
    STARTUP_CANCEL,
};

struct startup {
    enum startup_kind kind;
    uint32_t version;
    const char *user;
    const char *application_name;
    bool replication;
    const char *extensions[16]; /* the _pq_ options, none of which is supported */
    size_t extension_count;
};

bool message_parse_startup(struct message message, struct startup *startup, struct error *err);
/* A message that is one terminated string. */
bool message_parse_text(struct message message, const char **text, struct error *err);
bool message_parse_sasl(struct message message, const char **mechanism, struct message *response,
                        struct error *err);

/* What a standby sends while it streams. */
struct standby_message {
    bool is_feedback;
    struct feedback feedback;
    lsn_t write;
    lsn_t flush;
    lsn_t replay;
    bool wants_reply;
};

bool message_parse_standby(struct message message, struct standby_message *standby,
                           struct error *err);
