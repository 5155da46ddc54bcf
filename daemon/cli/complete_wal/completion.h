/* The parts of `pmwal complete-wal`. */
#pragma once

#include <sys/stat.h>

#include "client/group.h"
#include "client/status.h"
#include "quorum/marker.h"

/* What one daemon has said. During the round it belongs to the member's thread. */
struct response {
    Pmwal__Reply *reply; /* its latest status; NULL if it gave none */
    struct answer answer;
    struct path draft; /* of its answer; empty unless there is a file to remove */
    int fd;
    uint64_t written;
    bool write_failed;
};

struct completion {
    struct marker marker;  /* in a trial without one, only system_id is set, or is 0 */
    struct path directory; /* for the answers */
    struct stat wal_directory;
    int64_t timeout;
    struct group group;
    struct response responses[DAEMONS_MAX];
};

static inline bool is_of_cluster(const struct marker *marker, const Pmwal__Status *status)
{
    return status && status_is_of_cluster(status, marker->system_id);
}

/* ---- ask.c ---- */

/* A group_task. It writes the daemon's answer to a draft, and fails unless the daemon counts. */
bool completion_ask(struct member *member, void *completion, struct error *err);
/* A group_task, for when there is no marker. It fails unless the daemon's WAL could be read. */
bool completion_try(struct member *member, void *completion, struct error *err);
/* What root leaves in pg_wal, the server could not remove. */
bool give_to_server(const struct completion *completion, int fd, const char *path,
                    struct error *err);

/* ---- count.c ---- */

/* A group_enough. */
bool completion_has_enough(const struct group *group, void *completion);
/* After the round: warns of each daemon that does not count, and gives the server the others'
 * answers. It fails if those are too few, or if the server has been fenced or replaced. */
bool completion_conclude(const struct completion *completion, struct error *err);
void warn_of_daemon(const struct member *member, const char *verdict, const struct error *why);
