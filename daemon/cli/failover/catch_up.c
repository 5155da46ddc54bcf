/* Waits for the standby's replay, and points it at pmwal if its own source sends nothing. */
#include <poll.h>

#include "cli/failover/failover.h"
#include "config/conninfo.h"

/* How long the standby's own source gets, and then pmwal as its source, to deliver something. */
#define OWN_SOURCE_TIMEOUT NS_PER_S
#define PMWAL_SOURCE_TIMEOUT (15 * NS_PER_S)
#define REPORT_INTERVAL NS_PER_S

/* The caller frees it. */
static char *source_of(const struct failover *failover, const struct failover_daemon *daemon)
{
    const struct settings *settings = failover->settings;
    const char *given = daemon->source ? daemon->source : daemon->conninfo;
    if (!given)
        return conninfo_moved("", settings->socket_dir, format_number(settings->port).text);
    return conninfo_of_daemon(given);
}

static bool point_at_pmwal(struct failover *failover, const struct failover_daemon *best,
                           struct error *err)
{
    AUTO_FREE char *source = source_of(failover, best);
    if (!source)
        return fail_memory(err);
    say("The standby is receiving nothing. Pointing it at %s until it has caught up.", best->label);
    return standby_override_source(&failover->standby, source, err);
}

static bool give_up(const struct failover *failover, const struct failover_daemon *best,
                    struct error *err)
{
    const struct standby *standby = &failover->standby;
    fail(err,
         "promotion would lose commits: the standby has stopped at " LSN_FORMAT
         " on timeline %u, and pmwal has " LSN_FORMAT " on timeline %u",
         LSN_ARGS(standby->replayed), standby->timeline, LSN_ARGS(best->end), best->timeline);
    return with_hint(err,
                     "%s The old primary stays fenced. Run this again, or call it off with \"pmwal "
                     "unfence\".",
                     standby->received < best->end
                         ? "See the standby's log. If it cannot reach pmwal, give --source."
                         : "See the standby's log, and its recovery_min_apply_delay.");
}

static bool wait_for_replay(struct failover *failover, const struct failover_daemon *best,
                            struct error *err)
{
    struct standby *standby = &failover->standby;
    struct standby before = *standby;
    int64_t moved = monotonic_ns();
    int64_t reported = moved;
    bool redirected = false;
    for (; standby_refresh(standby, err); poll(NULL, 0, FAILOVER_POLL_MS)) {
        int64_t now = monotonic_ns();
        if (standby->timeline > best->timeline)
            return standby_descends(standby, best->timeline, best->end, err);
        if (standby->timeline == best->timeline && standby->replayed >= best->end)
            return true;
        if (standby->received != before.received || standby->replayed != before.replayed)
            moved = now;
        before = *standby;
        if (now - moved > failover->timeout)
            return give_up(failover, best, err);

        bool lacks_wal = standby->received < best->end || standby->timeline < best->timeline;
        if (!redirected && lacks_wal && now - moved > OWN_SOURCE_TIMEOUT) {
            redirected = true;
            if (!point_at_pmwal(failover, best, err))
                return false;
        }
        /* Its own source may only have been slow, and it may have no way to reach ours. */
        if (lacks_wal && now - moved > PMWAL_SOURCE_TIMEOUT &&
            !standby_restore_source(standby, err))
            return false;
        if (now - reported > REPORT_INTERVAL && moved > reported) {
            reported = now;
            say("The standby has replayed " LSN_FORMAT ", with %s to go.",
                LSN_ARGS(standby->replayed),
                format_size(best->end - min_u64(best->end, standby->replayed)).text);
        }
    }
    return false;
}

bool failover_catch_up(struct failover *failover, const struct failover_daemon *best,
                       struct error *err)
{
    struct error later;
    say("Waiting for the standby to replay " LSN_FORMAT " on timeline %u.", LSN_ARGS(best->end),
        best->timeline);
    bool caught_up = wait_for_replay(failover, best, err);
    return standby_restore_source(&failover->standby, caught_up ? err : &later) && caught_up;
}
