/* Readies the store and the slot for a server that has been accepted.
 *
 * The store gets a history file for every timeline up to the server's, ancestor or not, because a
 * restore counts up until one is missing, and takes the one before for the latest. */
#include "receiver/internal.h"

/* How far below the server's timeline to look for timelines that are not its ancestors. */
#define UNRELATED_TIMELINES_MAX 1000

/* PostgreSQL writes a history file as its parent's, an empty line, and a line for the parent. So an
 * ancestor's file is a prefix of the text. 0 if the timeline is no ancestor. */
static size_t ancestor_history_size(const char *text, uint32_t ancestor)
{
    for (const char *end = text; (end = strchr(end, '\n')); end++) {
        if (end[1] != '\n' && strtoull(end + 1, NULL, 10) == ancestor)
            return (size_t)(end - text) + (end == text || end[-1] != '\n');
    }
    return 0;
}

/* A base backup has only its own timeline's file, and a promotion skips the numbers that it finds
 * in any archive. The stand-in for those has its switchpoint at 0, so no backup recovers onto it.
 */
static struct action fill_history(const char *newest, uint32_t timeline)
{
    static const char unknown[] = "1\t0/0\tunknown to pmwal, which never followed this timeline\n";
    size_t size = ancestor_history_size(newest, timeline);
    return ACT(FILL_HISTORY, .timeline = timeline, .data = size ? newest : unknown,
               .size = size ? size : strlen(unknown));
}

static struct action place_ring(struct receiver_fsm *fsm)
{
    const struct plan *plan = &fsm->handshake.plan;
    return ACT(PLACE_RING, .timeline = plan->timeline, .lsn = plan->start, .end = plan->lost_end);
}

static struct action begin_empty_store(struct receiver_fsm *fsm)
{
    const struct facts *facts = fsm->facts;
    struct plan *plan = &fsm->handshake.plan;
    *plan = plan_first(&facts->server, min_u64(facts->lsn, facts->server.end));
    return fsm->first_wal_missing ? ACT(FIND_HOLE, .lsn = plan->start) : place_ring(fsm);
}

static struct action after_histories(struct receiver_fsm *fsm)
{
    if (fsm->command == EVENT_DONE)
        return fsm->facts->end.timeline == 0 ? begin_empty_store(fsm) : place_ring(fsm);
    fsm_set_state(fsm, STATE_PAUSED);
    return ACT(FIND_OLDEST);
}

static struct action store_histories_after(struct receiver_fsm *fsm, uint32_t timeline)
{
    const struct server_facts *server = &fsm->facts->server;
    uint32_t newest = server_timeline(fsm);
    while (fsm->command != EVENT_FIND_GAP && timeline++ < newest) {
        if (timeline == newest && server->history_flaw)
            return ACT(PUT_HISTORY, .timeline = timeline, .data = server->history_text,
                       .size = strlen(server->history_text));
        if (wal_history_find(&server->history, timeline))
            return ACT(FETCH_HISTORY, .timeline = timeline);
        if (newest - timeline <= UNRELATED_TIMELINES_MAX)
            return ACT(FIND_HISTORY, .timeline = timeline);
    }
    /* First, because once the ring has moved no handshake finds the tail again. */
    const struct store_end *end = &fsm->facts->end;
    if (fsm->command != EVENT_FIND_GAP && fsm->handshake.plan.abandoned_from != 0)
        return ACT(RECORD_ABANDONED, .timeline = end->timeline,
                   .lsn = fsm->handshake.plan.abandoned_from,
                   .end = max_u64(end->last.end, end->lost_end));
    return after_histories(fsm);
}

static struct action finish_handshake(struct receiver_fsm *fsm)
{
    const struct facts *facts = fsm->facts;
    struct handshake *handshake = &fsm->handshake;
    handshake->timeline_end =
        wal_history_find(&facts->server.history, handshake->plan.timeline)->end;
    handshake->first_end = facts->ring.last.end;
    handshake->unchecked = !handshake->matched && facts->ring.last.record_start != 0;
    bool catches_up = backlog_is_worthwhile(fsm);
    fsm->backlog_failed = false;
    return fsm_enter(fsm, catches_up ? STATE_CATCH_UP : STATE_STREAM);
}

static struct action prepare_failed(struct receiver_fsm *fsm, enum event event)
{
    const struct facts *facts = fsm->facts;
    enum action_type action = fsm->action.type;
    bool unusable = (action == ACTION_FETCH_HISTORY && event == EVENT_WAL_REMOVED) ||
                    (action == ACTION_PUT_HISTORY && facts->err.kind == ERROR_DAMAGE);
    if (unusable && fsm->action.timeline != server_timeline(fsm))
        return fill_history(facts->server.history_text, fsm->action.timeline);
    if (facts->err.kind != ERROR_CONFLICT ||
        (action != ACTION_SET_ASIDE_FOREIGN && action != ACTION_PUT_HISTORY &&
         action != ACTION_FILL_HISTORY))
        return fsm_failed(fsm, event);
    /* The store has followed another server onto that timeline. */
    fsm->err = facts->err;
    return action == ACTION_PUT_HISTORY ? refuse_other_history(fsm, fsm->action.timeline)
                                        : fsm_refuse(fsm);
}

struct action step_in_prepare(struct receiver_fsm *fsm, enum event event)
{
    const struct facts *facts = fsm->facts;
    uint32_t timeline = fsm->action.timeline;
    if (event == EVENT_NOTHING)
        return ACT(FETCH_HISTORY, .timeline = timeline);
    if (event != EVENT_DONE)
        return prepare_failed(fsm, event);
    switch (fsm->action.type) {
    case ACTION_NONE:
        if (fsm->command != EVENT_DONE)
            return store_histories_after(fsm, 1);
        return facts->server.standby ? ACT(ATTACH)
                                     : ACT(SET_ASIDE_FOREIGN, .timeline = server_timeline(fsm));
    case ACTION_SET_ASIDE_FOREIGN:
        return ACT(ATTACH);
    case ACTION_ATTACH:
        return ACT(PREPARE_SLOT);
    case ACTION_PREPARE_SLOT:
        return store_histories_after(fsm, 1);
    case ACTION_FETCH_HISTORY:
        return ACT(PUT_HISTORY, .timeline = timeline, .data = facts->fetched.data,
                   .size = facts->fetched.size);
    case ACTION_RECORD_ABANDONED:
        return after_histories(fsm);
    case ACTION_FIND_HOLE:
        if (facts->lsn != 0)
            fsm->handshake.plan = plan_first(&facts->server, facts->lsn);
        return place_ring(fsm);
    case ACTION_PLACE_RING:
        return finish_handshake(fsm);
    default:
        return store_histories_after(fsm, timeline);
    }
}
