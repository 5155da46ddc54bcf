/* How requests travel inside PostgreSQL's protocol. The query CALLS_COMMAND starts COPY in both
 * directions. From then on, the first byte of each CopyData message says what the rest is. */
#pragma once

#include "pmwal.pb-c.h"
#include "util/error.h"

#define CALLS_COMMAND "PMWAL 1"

enum frame {
    FRAME_REQUEST = 'Q', /* from the client: a Request */
    FRAME_UPLOAD = 'U',  /* from the daemon, empty: send all upload_size bytes now */
    FRAME_DATA = 'D',    /* either way: raw bytes */
    FRAME_REPLY = 'R',   /* from the daemon: a Reply */
    FRAME_OUTCOME = 'Z', /* from the daemon: the Outcome, which ends the request */
};

/* The outcome points into the error, which is NULL for success. */
Pmwal__Outcome outcome_from_error(const struct error *err);
/* True for success. */
bool outcome_to_error(const Pmwal__Outcome *outcome, struct error *err);
