/* The messages inside a replication COPY, as a receiver reads and writes them. */
#pragma once

#include "util/error.h"
#include "wal/position.h"

#define STATUS_MESSAGE_SIZE 34
#define FEEDBACK_MESSAGE_SIZE 25

/* A standby's oldest transactions, as epoch << 32 | xid; 0 for none. */
struct feedback {
    uint64_t xmin;
    uint64_t catalog_xmin;
};

/* WAL, or a keepalive, whose size is 0. */
struct sent_message {
    lsn_t start;
    lsn_t server_end;
    const char *wal;
    size_t size;
    bool wants_reply;
};

bool message_parse(const char *data, size_t size, struct sent_message *message, struct error *err);
void message_status(char *out, lsn_t flush, lsn_t apply, bool wants_reply);
void message_feedback(char *out, struct feedback feedback);
