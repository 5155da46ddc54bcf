/* Decides where a store goes on with a server, from the facts alone. */
#pragma once

#include "store/writer.h"

/* The most that is compared with the server before the first acknowledgement. */
#define OVERLAP_MAX MIB

struct server_facts {
    struct cluster_identity cluster;
    struct wal_history history;
    lsn_t end;          /* of its flushed WAL */
    lsn_t run;          /* 0 unless it is a primary that offers direct commit */
    char *history_text; /* NULL on timeline 1, or with a flaw */
    const char *name;   /* host and port, for messages */
    uint32_t version;   /* as server_version_num */
    /* What is wrong with its timeline's history file, as in "is missing"; else NULL. The history is
     * then the timeline alone, until the store's copy takes its place. */
    const char *history_flaw;
    bool standby;
};

static inline void server_facts_free(struct server_facts *server)
{
    wal_history_free(&server->history);
    free(TAKE(server->history_text));
    server->history_flaw = NULL;
}

struct plan {
    uint32_t timeline; /* what to ask for */
    lsn_t start;
    lsn_t lost_end;
    lsn_t abandoned_from; /* the switchpoint, if the store has WAL beyond it; else 0 */
    /* Stored WAL that the server must repeat first. */
    uint32_t overlap_timeline;
    lsn_t overlap_from;
    lsn_t overlap_to;
};

enum plan_verdict {
    PLAN_FOLLOW,
    PLAN_SUPERSEDED, /* the server is on a timeline that the store has left, or never shared */
    PLAN_BEHIND,     /* the server lacks WAL that the store has of its own timeline */
};

/* For a store that has WAL. The history is that of the store's timeline. */
enum plan_verdict plan_resume(const struct store_end *end, const struct wal_history *history,
                              const struct server_facts *server, struct plan *plan,
                              struct error *why);
/* Chooses the overlap, given a record's end that may be the plan's start. */
void plan_overlap(struct last_record last, const struct server_facts *server, struct plan *plan);
/* For an empty store, from the oldest position that its slot has kept. */
struct plan plan_first(const struct server_facts *server, lsn_t oldest);
