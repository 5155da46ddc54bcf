/* Serves WAL to standbys and pg_receivewal, by PostgreSQL's replication commands. Any thread may
 * call these. The ack thread takes none of their locks. */
#pragma once

#include "server/session.h"
#include "walreceiver/receiver.h"
#include "walsender/slots.h"

struct walsender;

/* Loads the slots. */
bool walsender_open(struct store *store, const char *archive_dir, struct walsender **walsender,
                    struct error *err);
/* Names the receiver that is to relay feedback, before the first session. NULL stands for none. */
void walsender_set_receiver(struct walsender *walsender, struct receiver *receiver);
/* Call it once the sessions have ended, and nothing more reports WAL. */
void walsender_close(struct walsender **walsender);

/* The session can go on after any failure but ERROR_UNREACHABLE. */
bool walsender_run_command(struct walsender *walsender, struct session *session, const char *text,
                           struct error *err);
/* Drops the session's temporary slots. */
void walsender_session_ended(struct walsender *walsender, struct session *session);

/* Wakes the consumers that wait for WAL. It takes no lock, and makes at most one system call. */
void walsender_wal_arrived(struct walsender *walsender);
/* The lowest position that a slot or a streaming consumer needs, or UINT64_MAX. */
lsn_t walsender_oldest_needed(struct walsender *walsender);
/* The same while the daemon is down. */
bool stored_slots_oldest_needed(const char *archive_dir, lsn_t *lsn, struct error *err);

struct slots *walsender_slots(struct walsender *walsender);
/* Gives the receiver the oldest of all feedback, if that has changed. */
void walsender_relay_feedback(struct walsender *walsender);

/* A session while it streams WAL. */
struct consumer {
    struct identity identity;
    uint32_t timeline;
    bool caught_up;
    char slot[SETTING_NAME_MAX];
    lsn_t sent;
    lsn_t write;
    lsn_t flush;
    lsn_t replay;
    struct feedback feedback; /* unless a slot holds it */
};

/* Lists them, newest first. The caller frees the list. */
bool walsender_consumers(struct walsender *walsender, struct consumer **list, size_t *count,
                         struct error *err);
