/* Checks WAL as wal/check.h does, and decodes the few records that steer a restore. No I/O. */
#pragma once

#include "wal/check.h"

enum record_kind {
    RECORD_OTHER,
    RECORD_COMMIT, /* of a prepared transaction too, as is the next */
    RECORD_ABORT,
    RECORD_PREPARE,
    RECORD_RESTORE_POINT,
    RECORD_END_OF_RECOVERY,
    RECORD_SHUTDOWN_CHECKPOINT, /* its time is cut to whole seconds */
    RECORD_CREATE_TABLESPACE,
    RECORD_DROP_DATABASE,
    RECORD_OVERWRITE_DATABASE, /* a row of pg_database is changed in place */
};

struct decoded_record {
    enum record_kind kind;
    lsn_t start;
    lsn_t previous_end;
    uint32_t id;      /* the transaction's, or the tablespace's */
    int64_t time;     /* in microseconds since 1970; 0 if it is not decoded */
    const char *text; /* the restore point's name, or the tablespace's location; for the visit */
};

struct record_walk {
    struct wal_checker checker;
    /* The caller's. It sees each whole record whose start was seen. */
    bool (*visit)(void *context, const struct decoded_record *record, struct error *err);
    void *context;
    bool done; /* a visit sets this to end the walk */

    uint8_t *body; /* as much of the current record as is needed to decode it */
    size_t kept;
    size_t room;
};

#define AUTO_RECORD_WALK CLEANUP(record_walk_free)

bool record_walk_add(struct record_walk *walk, const void *data, size_t size, struct error *err);
void record_walk_free(struct record_walk *walk);

struct wal_edit {
    lsn_t lsn;
    uint8_t before;
    uint8_t after;
};

#define TABLESPACE_EDITS 5

/* During the visit of a CREATE TABLESPACE: the bytes that empty its location, and correct its CRC.
 * Replay then keeps whatever pg_tblspc has under that OID. */
void record_walk_empty_location(const struct record_walk *walk, const struct decoded_record *record,
                                struct wal_edit edits[static TABLESPACE_EDITS]);
