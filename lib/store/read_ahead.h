/* Opening an archived file checks all of it. A reader that goes from file to file has the next one
 * opened on another thread meanwhile, so that its consumer does not wait for that. */
#pragma once

#include "store/internal.h"

/* Starts as zeros. */
struct read_ahead {
    struct store *store; /* NULL unless the thread has been started, and not joined */
    pthread_t thread;
    struct stored_copy copy;
    struct store_file *file;
};

/* Only a hint: whatever goes wrong here goes wrong again, aloud, in read_ahead_open. */
void read_ahead_start(struct read_ahead *ahead, const struct snapshot *snapshot,
                      struct wal_name name);
/* As open_copy. */
bool read_ahead_open(struct read_ahead *ahead, struct store *store, const struct stored_copy *copy,
                     struct store_file **file, struct error *err);
void read_ahead_close(struct read_ahead *ahead);
