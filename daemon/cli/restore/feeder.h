/* Fetches and checks the planned WAL on a thread of its own, a little ahead of the private server.
 *
 * It sees each CREATE TABLESPACE before the server does. Replay would link to the location in the
 * record, which may be the running original's. So the feeder makes the link itself, and empties the
 * location in the server's copy of the record. */
#pragma once

#include "base/worker.h"
#include "cli/restore/restore.h"

struct feeder {
    struct restore *restore; /* until it stops, the thread has its daemons and its tablespaces */
    struct worker worker;
    bool started;
    struct record_walk walk;
    ARRAY_OF(struct wal_edit) edits;
    struct last_commit last_commit;

    pthread_mutex_t mutex; /* for the rest */
    pthread_cond_t changed;
    lsn_t wanted; /* the start of the furthest segment that the server has asked for */
    lsn_t ready;  /* the segments before this can be had */
    bool failed;
    struct error failure;
};

bool feeder_start(struct restore *restore, struct feeder *feeder, struct error *err);
/* Waits for the segment at this start, and moves it to the path. ERROR_ABSENT if it is not in the
 * plan, or was taken before. */
bool feeder_take(struct feeder *feeder, lsn_t start, const char *path, struct error *err);
/* Ends the thread, and fails unless it had come to the end. Its walk then has the last record. */
bool feeder_finish(struct feeder *feeder, struct error *err);
/* Gives a segment file that is left in pg_wal its true bytes again, up to a position. */
bool feeder_undo_edits(const struct feeder *feeder, const char *path, lsn_t start, lsn_t end,
                       struct error *err);
void feeder_free(struct feeder *feeder);
