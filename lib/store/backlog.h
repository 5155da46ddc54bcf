/* A backlog that is larger than the ring goes straight to the archive, so that it is written once.
 * The ring's speed is of no use then: the primary releases no commit until its standby catches up.
 *
 * 1. write a segment, checking it    a crash leaves a temporary file
 * 2. write the next                  that checks the end of the first one's last record
 * 3. sync and install the first      a crash leaves it ahead of the ring, like a pushed segment
 * 4. move the ring past it           from here on it may be acknowledged
 *
 * Step 3 has a thread of its own, and overlaps a third segment's step 1. These functions are for
 * the ring's writer. */
#pragma once

#include "store/store.h"

struct backlog_file {
    struct archive_file staged;
    int fd; /* open, and not yet synced, while the file is temporary */
};

struct backlog {
    struct store *store;
    uint32_t timeline;
    lsn_t position;                /* where the next byte goes */
    struct decoder_state decoder;  /* at the start of that byte's segment */
    struct archive_writer *writer; /* of that segment, once it has begun */
    struct wal_scan scan;
    lsn_t archived;              /* the end of what is known to be installed, or 0 */
    struct backlog_file waiting; /* its last record is unchecked */

    bool installing; /* the rest is the installer's own meanwhile */
    pthread_t installer;
    struct backlog_file checked;
    bool failed; /* for good: a later file would leave a hole */
    struct error failure;
};

#define AUTO_BACKLOG CLEANUP(backlog_end)

/* Drains the ring's finished segments, so that files are forwarded in order. The backlog begins
 * with the segment that the ring is in, which store_resume has readied. */
bool backlog_begin(struct store *store, struct backlog *backlog, struct error *err);
/* Takes the next bytes, which must not cross a segment boundary. It also fails for WAL that only
 * the ring can take, such as a record that fills a segment. After a failure, add no more. */
bool backlog_add(struct backlog *backlog, const struct byte_source *wal, struct error *err);
/* Moves the ring to the end of what is installed. */
bool backlog_move_ring(struct backlog *backlog, struct error *err);
/* Moves the ring, and gives it the last segment that was added, so that it goes on from there.
 * That takes two whole segments or more. */
bool backlog_hand_over(struct backlog *backlog, struct error *err);
/* Waits for the installer, and drops the last segment that was added. */
void backlog_end(struct backlog *backlog);
