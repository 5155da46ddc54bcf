/* The PostgreSQL server that is to be promoted, through a superuser's connection. */
#pragma once

#include "base/text.h"
#include "wal/check.h"
#include "wal/history.h"
#include "wal/name.h"
#include "walreceiver/connection.h"

#define STANDBY_SOURCE_SETTINGS 2
#define ANOTHER_STANDBY "Promote another standby, or restore a base backup from pmwal."

struct standby {
    struct connection connection;
    struct short_text identity; /* tells it from every other copy of the cluster */
    /* The statements that undo standby_override_source, or NULL. */
    char *undo[STANDBY_SOURCE_SETTINGS];
    /* When that last changed its source, in microseconds on its own clock; else 0. */
    uint64_t overridden_at;

    /* As of the last standby_refresh. */
    struct short_text system_id;
    bool in_recovery;
    bool paused;
    uint32_t timeline; /* of what it has replayed, or now writes */
    lsn_t received;
    lsn_t replayed;
    lsn_t flushed;
};

/* Connects. The timeout is for each answer. */
bool standby_open(const char *conninfo, int64_t timeout, struct standby *standby,
                  struct error *err);
/* Connects again if a command has timed out, or the connection is lost. */
void standby_recover_connection(struct standby *standby);
void standby_close(struct standby *standby);
/* An advisory lock, which lasts as long as the connection. */
bool standby_try_lock(struct standby *standby, bool *locked, struct error *err);
bool standby_refresh(struct standby *standby, struct error *err);
/* Whether its replay waits for WAL at this moment, and any source that was overridden has gone. */
bool standby_awaits_wal(struct standby *standby, bool *awaits, struct error *err);
/* Whether it has received a whole record that it has not replayed. The checker begins where replay
 * has got to. */
bool standby_has_record(struct standby *standby, struct wal_checker checker, bool *has,
                        struct error *err);
/* The port of the server that it is streaming from, or empty. */
bool standby_sender_port(struct standby *standby, struct short_text *port, struct error *err);
/* The caller frees the value. */
bool standby_setting(struct standby *standby, const char *name, char **value, struct error *err);
/* The name under which it replicates. The caller frees it. */
bool standby_name(struct standby *standby, char **name, struct error *err);
/* Where its history leaves a timeline: UINT64_MAX for its own, and 0 for one that it never had. */
bool standby_switchpoint(struct standby *standby, uint32_t timeline, lsn_t *switchpoint,
                         struct error *err);
/* Whether its history has, or can come to have, all of a timeline up to the position. If not, this
 * is ERROR_CONFLICT. */
bool standby_descends(struct standby *standby, uint32_t timeline, lsn_t lsn, struct error *err);
/* Compares bytes of one segment with its pg_wal. ERROR_ABSENT if it has removed the file. */
bool standby_differs(struct standby *standby, struct wal_name name, uint64_t offset,
                     const void *wal, size_t size, bool *differs, struct error *err);
/* Whether something is streaming from it through this slot. */
bool standby_slot_is_active(struct standby *standby, const char *slot, bool *active,
                            struct error *err);

/* Has it stream from another server until standby_restore_source. */
bool standby_override_source(struct standby *standby, const char *conninfo, struct error *err);
bool standby_restore_source(struct standby *standby, struct error *err);
/* Cuts short its wal_retrieve_retry_interval. */
bool standby_wake(struct standby *standby, struct error *err);
/* Creates a slot that reserves WAL, unless it exists. */
bool standby_reserve_slot(struct standby *standby, const char *slot, bool *created,
                          struct error *err);
bool standby_drop_slot(struct standby *standby, const char *slot, struct error *err);
/* Lists those that will outlive a promotion, and those that will not. The caller frees both. */
bool standby_logical_slots(struct standby *standby, char **kept, char **lost, struct error *err);
/* Asks for promotion, and does not wait. */
bool standby_promote(struct standby *standby, struct error *err);
