/* What the files of daemon/walsender share. */
#pragma once

#include <stdatomic.h>

#include "base/worker.h"
#include "store/wal_reader.h"
#include "walsender/grammar.h"
#include "walsender/walsender.h"

/* A streaming session's place in the list. */
struct consumer_entry {
    struct consumer_entry *next;
    struct consumer state;
    int wake_fd;
    bool asleep; /* it wants its wake_fd written when WAL arrives */
};

struct walsender {
    struct store *store;
    struct receiver *receiver; /* NULL with stream = off */
    struct slots *slots;
    struct worker waker;
    atomic_bool has_sleepers;

    pthread_mutex_t relaying; /* taken before the mutex */
    struct feedback relayed;

    pthread_mutex_t mutex;            /* guards the entries, and is never held across I/O */
    struct consumer_entry *consumers; /* newest first */
};

/* walsender.c */
void consumer_add(struct walsender *walsender, struct consumer_entry *entry);
void consumer_remove(struct walsender *walsender, struct consumer_entry *entry);
void consumer_publish(struct walsender *walsender, struct consumer_entry *entry,
                      const struct consumer *state);
/* Has the entry's wake_fd written, once, when WAL next arrives. */
void consumer_await_wal(struct walsender *walsender, struct consumer_entry *entry);

/* replication.c */
/* Fails if the store has no WAL. */
bool session_wal_end(struct session *session, struct store *store, struct store_wal_end *end,
                     struct error *err);
/* Chooses the SQLSTATE for an error of slots.h, and fails. */
bool session_slot_failed(struct session *session, const char *conflict, const struct error *err);

/* sender.c */
bool start_replication(struct walsender *walsender, struct session *session,
                       const struct replication_command *command, struct error *err);
