/* The messages inside a replication COPY, as a receiver reads and writes them. */
#pragma once

#include "util/error.h"
#include "wal/position.h"

#define SLOT_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789_"

#define STATUS_MESSAGE_SIZE 34
#define DIRECT_STATUS_MESSAGE_SIZE 42
#define PATH_REASON_SIZE 200
#define FEEDBACK_MESSAGE_SIZE 25

/* A standby's oldest transactions, as epoch << 32 | xid; 0 for none. */
struct feedback {
    uint64_t xmin;
    uint64_t catalog_xmin;
};

/* The path that a primary's commits take to this receiver. */
struct commit_path {
    const char *mode;
    const char *sender;
    const char *reason; /* why it is not the fastest that the setting allows, or empty */
};

/* WAL, or a keepalive or a commit path, whose size is 0. */
struct sent_message {
    lsn_t start;
    lsn_t server_end; /* in a direct stream, how far it has flushed; the WAL may go beyond that */
    const char *wal;
    size_t size;
    bool wants_reply;
    struct commit_path path; /* NULLs in other messages; only the reason points into the message */
};

bool message_parse(const char *data, size_t size, struct sent_message *message, struct error *err);
void message_status(char *out, lsn_t flush, lsn_t apply, bool wants_reply);
/* A status with no flush position, which acknowledges nothing. */
void message_written(char *out, lsn_t write);
/* The status of a direct stream also says from where the slot must keep WAL. */
void message_direct_status(char *out, lsn_t flush, lsn_t apply, bool wants_reply, lsn_t keep_from);
void message_feedback(char *out, struct feedback feedback);
