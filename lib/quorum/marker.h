/* The file with which a primary records that its commits may be durable only on its receivers, and
 * what each of them must give back after a crash. The server's manual has the formats. Pure. */
#pragma once

#include "quorum/rule.h"
#include "wal/history.h"

/* Both are in pg_wal. */
#define MARKER_NAME "direct_commit"
#define MARKER_ANSWERS "direct_commit_tails"

#define MARKER_SIZE_MAX (64 * KIB)
#define MARKER_IDENTITY_LENGTH 32

struct listed_receiver {
    char identity[MARKER_IDENTITY_LENGTH + 1]; /* hexadecimal digits, so it is safe in a path */
    char name[QUORUM_NAME_SIZE];
};

struct marker {
    uint64_t system_id;
    uint32_t timeline;
    lsn_t run;
    uint64_t lead; /* the primary sent no more than this beyond what it had flushed */
    size_t needed; /* any this many receivers have, between them, every acknowledged commit */
    size_t count;
    struct listed_receiver receivers[QUORUM_NAMES_MAX];
};

/* The text must be terminated after its size. The error names the line. */
bool marker_parse(const char *text, size_t size, struct marker *marker, struct error *err);
/* NULL if the store is not listed. */
const struct listed_receiver *marker_find(const struct marker *marker, const char *identity);

/* One store's answer. Its WAL from start to end goes with it. */
struct answer {
    uint32_t timeline;
    lsn_t run;
    lsn_t flushed;
    lsn_t start;
    lsn_t end;
};

/* The answer of a store with this timeline, run, flushed position and end. */
struct answer marker_answer(const struct marker *marker, uint32_t timeline, lsn_t run,
                            lsn_t flushed, lsn_t end);
