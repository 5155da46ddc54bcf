/* Queues the result of a replication command. */
#pragma once

#include "server/wire.h"

/* The values are PostgreSQL's type identifiers. */
enum column_type {
    COLUMN_INT8 = 20,
    COLUMN_TEXT = 25,
};

struct column {
    const char *name;
    enum column_type type;
    const char *value; /* NULL for SQL's NULL */
};

/* A result of one row. */
void result_row(struct wire *wire, const struct column *columns, size_t count);
void result_complete(struct wire *wire, const char *tag);
void result_copy_both(struct wire *wire);
