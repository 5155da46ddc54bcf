/* The WAL of a started COPY as a source of bytes, for readers that may wait. */
#pragma once

#include "pgproto/replication.h"
#include "walreceiver/connection.h"

struct feed {
    struct connection *conn;
    lsn_t next;
    lsn_t acknowledged; /* what its replies report; 0 acknowledges nothing */
    int64_t replied_at; /* after a first reply, it replies unasked too */
    bool broken;        /* a read has failed, and the link is of no more use */
    char *held;
    struct sent_message message; /* what is left of the held one */
};

#define AUTO_FEED CLEANUP(feed_close)

/* A byte_source's read. It answers the server's requests for a reply. */
bool feed_read(void *feed, void *data, size_t size, struct error *err);
bool feed_reply(struct feed *feed, struct error *err);
/* Leaves the COPY open. */
void feed_close(struct feed *feed);
