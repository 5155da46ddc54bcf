/* A backlog that is larger than the ring goes straight to the archive, so that it is written once.
 * The ring's speed is of no use then: the primary releases no commit until its standby catches up.
 *
 * 1. stage a segment, checking it    a crash leaves a temporary file
 * 2. stage the next                  that checks the end of the first one's last record
 * 3. install the first               a crash leaves it ahead of the ring, like a pushed segment
 * 4. move the ring past it           from here on it may be acknowledged
 *
 * These are for the ring's writer. */
#pragma once

#include "store/store.h"

struct backlog {
    struct store *store;
    uint32_t timeline;
    struct wal_cursor cursor;    /* at the start of the next segment to add */
    lsn_t archived;              /* the end of what is installed, or 0 */
    struct archive_file waiting; /* staged, with its last record unchecked */
};

#define AUTO_BACKLOG CLEANUP(backlog_end)

/* Drains the ring's finished segments, so that files are forwarded in order. The backlog begins
 * with the segment that the ring is in, which store_resume has readied. */
bool backlog_begin(struct store *store, struct backlog *backlog, struct error *err);
/* Takes the next segment. It also fails for WAL that only the ring can take, such as a record that
 * fills a segment. After a failure, add no more. */
bool backlog_add(struct backlog *backlog, const struct byte_source *segment, struct error *err);
/* Moves the ring to the end of what is installed. */
bool backlog_move_ring(struct backlog *backlog, struct error *err);
/* Moves the ring, and gives it the last segment that was added, so that it goes on at the cursor.
 * That takes two segments or more. */
bool backlog_hand_over(struct backlog *backlog, struct error *err);
/* Drops the last segment that was added. */
void backlog_end(struct backlog *backlog);
