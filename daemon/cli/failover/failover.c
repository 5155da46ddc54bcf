#include <poll.h>
#include <signal.h>
#include <sys/random.h>

#include "cli/failover/internal.h"
#include "config/conninfo.h"
#include "quorum/fence.h"

#define PAUSE_MIN_MS 2
#define PAUSE_MAX_MS 50

static volatile sig_atomic_t interrupted;

static void note_interruption(int signal)
{
    (void)signal;
    interrupted = true;
}

/* The first signal lets the run undo what it did. The second ends it. */
static void catch_interruptions(void)
{
    struct sigaction action = {.sa_handler = note_interruption,
                               .sa_flags = SA_RESETHAND | SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGHUP, &action, NULL);
}

static bool may_go_on(struct error *err)
{
    return !interrupted || fail(err, "interrupted");
}

bool failover_pause(int64_t began, struct error *err)
{
    uint64_t tenth = (uint64_t)(monotonic_ns() - began) / NS_PER_MS / 10;
    poll(NULL, 0, (int)min_u64(max_u64(tenth, PAUSE_MIN_MS), PAUSE_MAX_MS));
    return may_go_on(err);
}

/* Two runs for one standby would each take the other's settings for the standby's own. */
static bool take_turn(struct failover *failover, struct error *err)
{
    bool locked;
    for (int64_t began = monotonic_ns(); standby_try_lock(&failover->standby, &locked, err);) {
        if (locked)
            return true;
        if (monotonic_ns() - began > failover->options->timeout) {
            fail(err, "another promote is at work on this standby");
            return with_hint(err,
                             "Wait for it. Its session is \"pmwal promote\" in pg_stat_activity.");
        }
        if (!failover_pause(began, err))
            return false;
    }
    return false;
}

static char *address_part(const char *follow, const char *keyword, const char *otherwise)
{
    char *given = follow ? conninfo_value(follow, keyword) : NULL;
    return given ? given : strdup(otherwise);
}

static bool begin(struct failover *failover, struct error *err)
{
    const struct failover_options *options = failover->options;
    struct standby *standby = &failover->standby;
    if (getrandom(&failover->attempt, sizeof(failover->attempt), 0) < 0)
        return fail_errno(err, "could not get random bytes");
    if (!standby_open(options->standby, options->timeout, standby, err) ||
        !take_turn(failover, err) ||
        !standby_setting(standby, "synchronous_standby_names", &failover->standby_rule, err) ||
        !standby_name(standby, &failover->standby_name, err))
        return false;
    failover->agreement.rule = options->quorum;
    failover->agreement.also_rule = failover->standby_rule;
    failover->agreement.candidate = failover->standby_name;
    failover->host = address_part(options->follow, "host", PQhost(standby->connection.pg));
    failover->port = address_part(options->follow, "port", PQport(standby->connection.pg));
    return (failover->host && failover->port) || fail_memory(err);
}

/* Has the standby replay all that could show the source's tail to be stale. */
static bool settle_source(struct failover *failover, struct error *err)
{
    struct agreement *agreement = &failover->agreement;
    const struct holder *settled = NULL;
    while (holding_has_tail(final_position(failover)) && settled != agreement->source) {
        settled = agreement->source;
        if (!failover_catch_up(failover, err) || !failover_recheck(failover, false, err))
            return false;
    }
    return true;
}

/* A tail that is released stays for good. So that comes last, only if the standby needs it, and
 * only when a restarted primary can no longer give the standby other WAL in its place. */
static bool supply_tail(struct failover *failover, struct error *err)
{
    for (bool detached = false; !detached;) {
        if (!settle_source(failover, err))
            return false;
        if (!holding_has_tail(final_position(failover)) || failover_has_replayed(failover))
            return true;
        if (!failover_detach(failover, &detached, err))
            return false;
    }
    return failover_compare(failover, false, err) && may_go_on(err) &&
           agreement_release_tail(&failover->agreement, err) &&
           (!failover->supplier || standby_wake(&failover->standby, err));
}

static bool prepare(struct failover *failover, struct error *err)
{
    /* The slots come first, so that the new primary keeps what a lagging daemon lacks. */
    return failover_create_slots(failover, err) && failover_catch_up(failover, err) &&
           may_go_on(err) && failover_fence(failover, err) && supply_tail(failover, err) &&
           failover_catch_up(failover, err) && failover_compare(failover, true, err) &&
           failover_check_timeline(failover, err) &&
           standby_restore_source(&failover->standby, err) &&
           failover_warn_of_logical_slots(failover, err) && may_go_on(err);
}

static bool call_off(struct failover *failover)
{
    struct error err;
    failover_withdraw(failover);
    standby_recover_connection(&failover->standby);
    if (!standby_restore_source(&failover->standby, &err))
        say("Warning: the standby is still pointed at pmwal, in postgresql.auto.conf: %s",
            err.message);
    failover_drop_slots(failover);
    return false;
}

static const char *readiness(const struct failover *failover)
{
    return failover->compared ? "The standby has every acknowledged commit."
                              : "The standby has replayed past the final position.";
}

static bool promote(struct failover *failover, struct error *err)
{
    struct standby *standby = &failover->standby;
    if (!standby_promote(standby, err))
        return with_hint(err, "It may be promoted. Run this again.");
    say("%s Promoting it.", readiness(failover));
    for (int64_t moved = monotonic_ns(); standby->in_recovery;) {
        lsn_t before = standby->replayed;
        if (!failover_pause(moved, err) || !standby_refresh(standby, err))
            return with_hint(err, "The promotion is under way. Run this again.");
        moved = standby->replayed == before ? moved : monotonic_ns();
        if (monotonic_ns() - moved > failover->options->timeout) {
            fail(err, "the standby has not finished its promotion");
            return with_hint(err, "See its log, and run this again.");
        }
    }
    say("It is now the primary, on timeline %u.", standby->timeline);
    const struct holding *final = final_position(failover);
    return standby_descends(standby, final->timeline, final->end, err);
}

static void failover_close(struct failover *failover)
{
    standby_close(&failover->standby);
    agreement_close(&failover->agreement);
    free(failover->standby_rule);
    free(failover->standby_name);
    free(failover->host);
    free(failover->port);
}

bool failover_run(const struct failover_options *options, struct error *err)
{
    CLEANUP(failover_close) struct failover failover = {.options = options};
    agreement_init(&failover.agreement, options->daemons, options->settings, options->timeout);
    if (!begin(&failover, err) || !failover_check(&failover, err))
        return false;
    catch_interruptions();
    if (!failover.standby.in_recovery) {
        say("The server is already a primary, on timeline %u.", failover.standby.timeline);
        if (!failover_fence(&failover, err))
            return call_off(&failover);
    } else if (!prepare(&failover, err)) {
        return call_off(&failover);
    } else if (options->no_promote) {
        say("%s It may be promoted.", readiness(&failover));
    } else if (!promote(&failover, err)) {
        return false;
    }
    return failover_follow(&failover, err);
}
