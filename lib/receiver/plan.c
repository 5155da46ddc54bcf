#include "receiver/plan.h"

/* Where the server's history leaves the store's, or 0 if the store cannot follow it. */
static lsn_t find_switchpoint(const struct wal_history *ours, const struct wal_history *theirs)
{
    const struct wal_branch *newest = wal_history_last(ours);
    const struct wal_branch *same = wal_history_find(theirs, newest->timeline);
    if (wal_history_last(theirs)->timeline < newest->timeline)
        return 0;
    /* A store that imported bare segments may not know its own ancestry. */
    if (same && ours->count == 1)
        return same->end;
    /* Two promotions that chose the same number are not one timeline. */
    lsn_t switchpoint = wal_history_switchpoint(ours, theirs);
    return same && switchpoint < same->end ? 0 : switchpoint;
}

/* The last record if possible, since its link and CRC stand for all that came before. It stays in
 * that record's segments, which the slot has kept, and leaves out a switch's padding. */
void plan_overlap(struct last_record last, const struct server_facts *server, struct plan *plan)
{
    const struct cluster_identity *cluster = &server->cluster;
    bool at_record = plan->start == last.end && last.record_start != 0;
    lsn_t to = at_record ? last.record_end : plan->start;
    if (to == 0)
        return;
    lsn_t from = segment_start(cluster, at_record ? last.record_start : to - 1);
    uint32_t timeline = wal_history_file_timeline(&server->history, cluster, to - 1);
    from = max_u64(from, to - min_u64(to, OVERLAP_MAX));
    if (wal_history_file_timeline(&server->history, cluster, from) != timeline)
        from = segment_start(cluster, to - 1);
    plan->overlap_timeline = timeline;
    plan->overlap_from = from;
    plan->overlap_to = to;
}

enum plan_verdict plan_resume(const struct store_end *end, const struct wal_history *history,
                              const struct server_facts *server, struct plan *plan,
                              struct error *why)
{
    uint32_t theirs = wal_history_last(&server->history)->timeline;
    lsn_t switchpoint = find_switchpoint(history, &server->history);
    if (switchpoint == 0) {
        error_set(why, ERROR_CONFLICT,
                  "it is on timeline %u, which does not continue the store's timeline %u", theirs,
                  end->timeline);
        return PLAN_SUPERSEDED;
    }
    *plan = (struct plan){.start = min_u64(switchpoint, end->resume),
                          .lost_end = min_u64(switchpoint, end->lost_end)};
    if (switchpoint < max_u64(end->last.record_end, end->lost_end))
        plan->abandoned_from = switchpoint;
    plan->timeline = wal_history_file_timeline(&server->history, &server->cluster, plan->start);
    plan_overlap(end->last, server, plan);

    lsn_t held = max_u64(plan->start, plan->lost_end);
    if (server->end >= held)
        return PLAN_FOLLOW;
    error_set(why, ERROR_CONFLICT,
              "its WAL ends at " LSN_FORMAT ", behind the " LSN_FORMAT " that pmwal has received",
              LSN_ARGS(server->end), LSN_ARGS(held));
    return PLAN_BEHIND;
}

struct plan plan_first(const struct server_facts *server, lsn_t oldest)
{
    lsn_t start = segment_start(&server->cluster, oldest);
    return (struct plan){.timeline =
                             wal_history_file_timeline(&server->history, &server->cluster, start),
                         .start = start};
}
