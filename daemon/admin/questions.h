/* All the SQL of `pmwal check`. The daemon runs it with its own password for any client, so a query
 * takes no parameter, changes nothing, and returns no secret.
 *
 * Client and daemon may be of different releases: keep a name, and only ever append columns. */
#pragma once

enum question {
    /* These two fail if their connection does. The first has one for replication. */
    QUESTION_REPLICATION,
    QUESTION_IDENTITY,

    QUESTION_RULE,
    QUESTION_STANDBYS,
    QUESTION_SLOT_HOLDERS,
    QUESTION_SLOTS,
    QUESTION_SERVER_COMMIT,
    QUESTION_SCOPED_COMMIT,
    QUESTION_PLACEMENT,
    QUESTION_COMPLETION,
    QUESTION_LOGICAL_SLOTS,
    QUESTION_AWAITED_SLOTS,
    QUESTION_PATRONI,
    QUESTION_PATRONI_CONFIG, /* asked only if the first value of QUESTION_PATRONI is true */

    QUESTION_IDLE_SLOTS, /* asked of every host of primary_conninfo */
    QUESTION_COUNT,
};

struct question_text {
    const char *name;
    int columns;
    const char *sql;
};

/* Indexed by enum question. */
extern const struct question_text questions[QUESTION_COUNT];

#define PATRONI_DYNAMIC_FILE "patroni.dynamic.json"
