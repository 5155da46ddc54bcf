/* Admin commands. None of them deletes WAL.
 *
 * 1. disconnect      from here on no acknowledgement leaves
 * 2. carry it out    a crash before this is a command that failed; after it, one that holds
 * 3. answer
 * 4. connect again   the handshake now sees the fence, the new address or the new position */
#include "receiver/internal.h"

struct action command_answer(struct receiver_fsm *fsm, bool success)
{
    fsm_set_state(fsm, STATE_PAUSED);
    return ACT(ANSWER, .success = success);
}

static struct action give_up_gap(struct receiver_fsm *fsm, uint32_t timeline, lsn_t lsn)
{
    return fsm->command == EVENT_FIND_GAP ? command_answer(fsm, true)
                                          : ACT(SKIP_GAP, .timeline = timeline, .lsn = lsn);
}

static struct action choose_gap(struct receiver_fsm *fsm)
{
    const struct store_end *end = &fsm->facts->end;
    /* Among several hosts, the one that was tried last may not be the one that showed the gap.
     * The handshake comes back to this state with ACTION_FIND_OLDEST. */
    if (fsm->shown == RECEIVER_GAP || (fsm->met_gap && end->lost_end == 0)) {
        fsm_set_state(fsm, STATE_CONNECT);
        return ACT(CONNECT, .latest = true);
    }
    if (end->lost_end == 0)
        return command_answer(fsm, fail_as(&fsm->err, ERROR_ABSENT, "there is no gap to skip"));
    fsm->gap = (struct receiver_gap){GAP_IN_RING, end->timeline, end->last.end, end->lost_end};
    return give_up_gap(fsm, 0, 0);
}

/* facts->lsn is where the server's WAL begins, or begins again after a hole. */
static struct action skip_to_servers_wal(struct receiver_fsm *fsm)
{
    const struct facts *facts = fsm->facts;
    const struct server_facts *server = &facts->server;
    const struct store_end *end = &facts->end;
    if (end->timeline != 0 && facts->lsn > end->resume) {
        fsm->gap = (struct receiver_gap){end->lost_end ? GAP_IN_RING : GAP_AT_PRIMARY,
                                         end->timeline, end->resume, facts->lsn};
        return give_up_gap(
            fsm, wal_history_file_timeline(&server->history, &server->cluster, facts->lsn),
            facts->lsn);
    }
    if (end->timeline != 0 && fsm->action.type == ACTION_FIND_OLDEST)
        return ACT(FIND_HOLE, .lsn = end->resume);
    fail_as(&fsm->err, ERROR_ABSENT, "there is no gap to skip: %s has all the WAL that pmwal needs",
            server->name);
    return command_answer(fsm, false);
}

static struct action carry_out(struct receiver_fsm *fsm)
{
    switch (fsm->command) {
    case EVENT_FENCE:
        return ACT(FENCE);
    case EVENT_RELEASE_TAIL:
        return ACT(RELEASE_FENCED);
    case EVENT_RETIRE:
        return ACT(RETIRE);
    case EVENT_FOLLOW:
        fsm->followed_at = fsm->facts->now;
        return command_answer(fsm, true);
    default:
        return ACT(READ_END);
    }
}

struct action step_in_paused(struct receiver_fsm *fsm, enum event event)
{
    /* A ring that cannot record its end must not keep a fence from being set. */
    if (event != EVENT_DONE && fsm->action.type != ACTION_DISCONNECT)
        return fsm_failed(fsm, event);
    switch (fsm->action.type) {
    case ACTION_NONE:
        if (fsm->shown == RECEIVER_STREAMING)
            fsm->shown = RECEIVER_CONNECTING;
        return ACT(DISCONNECT);
    case ACTION_DISCONNECT:
        return carry_out(fsm);
    case ACTION_READ_END:
        return choose_gap(fsm);
    case ACTION_FIND_OLDEST:
    case ACTION_FIND_HOLE:
        return skip_to_servers_wal(fsm);
    case ACTION_ANSWER:
        fsm->command = EVENT_DONE;
        fsm->retry_delay = 0;
        return fsm_enter(fsm, fsm->exiting ? STATE_FINISHED : STATE_CONNECT);
    default:
        return command_answer(fsm, true);
    }
}
