/* The server lacks a file that the store needs, and fsm->err says so. Pushed segments may fill in.
 *
 * The file may also be one that the store does not need. A walsender ends an old timeline from the
 * next timeline's file, and fails if a second promotion in that segment has renamed it. The newest
 * timeline's file has the same bytes, but a stream cannot change timeline inside a record. So the
 * segments up to the switchpoint are fetched whole, and stored as if they were pushed. */
#include "receiver/internal.h"

static struct action report_gap(struct receiver_fsm *fsm)
{
    error_add_context(&fsm->err, "gap in the WAL: pmwal needs it from " LSN_FORMAT,
                      LSN_ARGS(fsm->facts->ring.position));
    error_set_hint(&fsm->err, "pmwal fetches it from any of its peers that has it. Otherwise give "
                              "the missing segments to \"pmwal archive-push\", or accept the "
                              "loss with \"pmwal skip-gap\" and take a new base backup.");
    fsm->met_gap = true;
    return fsm_block(fsm, RECEIVER_GAP);
}

static struct action fetch_to_switchpoint(struct receiver_fsm *fsm, lsn_t start)
{
    const struct server_facts *server = &fsm->facts->server;
    uint32_t timeline = fsm->handshake.plan.timeline;
    fsm->handshake.fetched_to_switchpoint = true;
    return wal_history_file_timeline(&server->history, &server->cluster, start) == timeline
               ? ACT(FETCH_SEGMENT, .timeline = timeline, .lsn = start)
               : ACT(SKIP_ARCHIVED);
}

struct action step_in_fill_gap(struct receiver_fsm *fsm, enum event event)
{
    const struct cluster_identity *cluster = &fsm->facts->server.cluster;
    /* An empty store has no gap. It starts over, after the segments that are missing. Those may be
     * files that never existed, if the server's history was written by hand. */
    if (fsm->facts->end.timeline == 0 && !fsm->first_wal_missing) {
        fsm->first_wal_missing = true;
        return fsm_identify_again(fsm);
    }
    if (fsm->action.type == ACTION_NONE || event == EVENT_WAL_REMOVED)
        return ACT(SKIP_ARCHIVED);
    if (event_is_failure(event))
        return fsm_failed(fsm, event);
    switch (fsm->action.type) {
    case ACTION_READ_END:
        return fetch_to_switchpoint(fsm, segment_start(cluster, fsm->facts->end.resume));
    case ACTION_FETCH_SEGMENT:
        return fetch_to_switchpoint(fsm, segment_end(cluster, fsm->action.lsn));
    default:
        if (event == EVENT_DONE)
            return fsm_identify_again(fsm);
        if (fsm->handshake.fetched_to_switchpoint ||
            fsm->handshake.plan.timeline == server_timeline(fsm))
            return report_gap(fsm);
        return ACT(READ_END);
    }
}
