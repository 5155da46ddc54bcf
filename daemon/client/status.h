/* The daemon's status. */
#pragma once

#include "base/text.h"
#include "client/client.h"
#include "quorum/source.h"
#include "store/losses.h"

static inline bool client_status(struct client *client, Pmwal__Reply **reply, struct error *err)
{
    return client_ask(client, EMPTY_REQUEST(STATUS, status), PMWAL__REPLY__KIND_STATUS, reply, err);
}

/* The daemon is down, and the status was read from its store. */
static inline bool status_is_stopped(const Pmwal__Status *status)
{
    return strcmp(status->state, "stopped") == 0;
}

static inline bool status_is_of_cluster(const Pmwal__Status *status, uint64_t system_id)
{
    return strcmp(status->system_id, format_number(system_id).text) == 0;
}

/* The newest timeline that the daemon has met. */
static inline uint32_t status_newest_timeline(const Pmwal__Status *status)
{
    return (uint32_t)max_u64(status->timeline, status->joined_timeline);
}

/* Its durable position, without the unflushed tail. */
static inline lsn_t status_flushed(const Pmwal__Status *status)
{
    return flushed_end(status->run, status->flushed_lsn, status->durable_lsn);
}

/* Only such a daemon can release a commit. The status may be NULL. */
static inline bool status_streams_from_primary(const Pmwal__Status *status)
{
    return status && strcmp(status->state, "streaming") == 0 && !status->from_standby;
}

/* The same, on this timeline. */
static inline bool status_is_streaming(const Pmwal__Status *status, uint32_t timeline)
{
    return status_streams_from_primary(status) && status->timeline == timeline;
}

/* The status may be NULL. */
static inline bool status_has_loss(const Pmwal__Status *status, enum loss_kind kind)
{
    for (size_t i = 0; status && i < status->n_losses; i++)
        if (strcmp(status->losses[i]->kind, loss_names[kind]) == 0)
            return true;
    return false;
}

/* Whether the daemon knows that no quorum acknowledged the timeline beyond this position. */
static inline bool status_rules_out_commits(const Pmwal__Status *status, uint32_t timeline,
                                            lsn_t lsn)
{
    for (size_t i = 0; status && i < status->n_quorum_ends; i++)
        if (status->quorum_ends[i]->timeline == timeline && status->quorum_ends[i]->lsn <= lsn)
            return true;
    return false;
}
