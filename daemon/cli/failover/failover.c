#include "cli/failover/failover.h"

#include <poll.h>

#include "config/conninfo.h"
#include "quorum/rule.h"

/* Visits the daemons that answer. */
#define FOR_EACH_DAEMON(daemon, failover)                                                          \
    for (struct failover_daemon * (daemon) = (failover)->daemons;                                  \
         (daemon) < (failover)->daemons + (failover)->count; (daemon)++)                           \
        if ((daemon)->status)

/* A session of its own, because the daemon ends one that is idle during a long replay. */
static bool ask(const struct failover *failover, const struct failover_daemon *daemon,
                const Pmwal__Request *request, Pmwal__Reply__KindCase kind, Pmwal__Reply **reply,
                struct error *err)
{
    AUTO_CLIENT struct client client = client_for(daemon->conninfo, failover->settings);
    return (reply ? client_ask(&client, request, kind, reply, err)
                  : client_call(&client, request, NULL, err));
}

static bool ask_status(const struct failover *failover, const struct failover_daemon *daemon,
                       Pmwal__Reply **reply, struct error *err)
{
    return ask(failover, daemon, EMPTY_REQUEST(STATUS, status), PMWAL__REPLY__KIND_STATUS, reply,
               err) &&
           (strcmp((*reply)->status->state, "stopped") != 0 ||
            fail_as(err, ERROR_UNREACHABLE, "the daemon is not running"));
}

/* A daemon that cannot be reached is left out, and the quorum decides whether that will do. */
static bool leave_out(const struct failover *failover, struct failover_daemon *daemon,
                      struct error *err)
{
    if (err->kind != ERROR_UNREACHABLE || failover->count == 1)
        return with_context(err, "%s", daemon->label);
    say("Leaving out %s: %s", daemon->label, err->message);
    client_free_reply(&daemon->status);
    return true;
}

static bool fetch_status(struct failover *failover, struct failover_daemon *daemon,
                         struct error *err)
{
    if (daemon->conninfo)
        snprintf(daemon->label, sizeof(daemon->label), "server %td",
                 daemon - failover->daemons + 1);
    else
        strcpy(daemon->label, "pmwal");
    if (!ask_status(failover, daemon, &daemon->status, err))
        return leave_out(failover, daemon, err);
    const Pmwal__Status *status = daemon->status->status;
    if (!*status->application_name)
        return fail(err, "%s has stream = off, so it acknowledges nothing", daemon->label);
    if (status->end_unknown) {
        error_set(err, ERROR_UNREACHABLE, "its ring is not recovered, so its end is unknown");
        error_set_hint(err, "\"pmwal status\" says why.");
        return leave_out(failover, daemon, err);
    }
    snprintf(daemon->label, sizeof(daemon->label), "daemon \"%s\"", status->application_name);
    if (*status->system_id && strcmp(status->system_id, failover->standby.system_id.text) != 0)
        return fail(err, "the standby is of cluster %s, and %s of cluster %s",
                    failover->standby.system_id.text, daemon->label, status->system_id);
    daemon->timeline = status->timeline;
    daemon->end = status->durable_lsn;
    return true;
}

static bool is_streaming(const Pmwal__Status *status, uint32_t timeline)
{
    return status->timeline == timeline && strcmp(status->state, "streaming") == 0;
}

static const struct failover_daemon *most_advanced(struct failover *failover)
{
    const struct failover_daemon *best = NULL;
    FOR_EACH_DAEMON (daemon, failover)
        if (!best || daemon->timeline > best->timeline ||
            (daemon->timeline == best->timeline && daemon->end > best->end))
            best = daemon;
    return best;
}

/* Every released commit must be on a daemon that answers, or on the standby itself. */
static bool check_quorum(struct failover *failover, struct error *err)
{
    AUTO_FREE char *setting = NULL;
    AUTO_FREE char *own_name = NULL;
    struct quorum quorum;
    size_t unaccounted = failover->count;
    struct error outside = {.kind = ERROR_OTHER};
    if (!standby_setting(&failover->standby, "synchronous_standby_names", &setting, err) ||
        !standby_name(&failover->standby, &own_name, err))
        return false;
    const char *text = failover->quorum ? failover->quorum : setting;
    if (!quorum_parse(text, &quorum, err))
        return false;
    quorum_remove(&quorum, own_name);
    FOR_EACH_DAEMON (daemon, failover) {
        /* An empty store may have replaced one that acknowledged commits. */
        if (daemon->timeline == 0 && failover->count > 1)
            continue;
        /* A daemon that went on with the old primary has WAL that the server lacks, so it does
         * not count. */
        if (daemon->timeline != 0 &&
            !standby_descends(&failover->standby, daemon->timeline, daemon->end, err)) {
            if (err->kind != ERROR_CONFLICT)
                return false;
            outside = *err;
            continue;
        }
        quorum_remove(&quorum, daemon->status->status->application_name);
        unaccounted--;
    }
    size_t remaining = quorum_remaining(&quorum, unaccounted);
    if (remaining < quorum.needed && unaccounted < failover->count)
        return true;
    if (outside.kind == ERROR_CONFLICT) {
        *err = outside;
        return false;
    }
    fail(err,
         "promotion could lose commits: %zu of the old primary's synchronous standbys cannot be "
         "fenced or have no WAL, and a commit needs only %zu",
         remaining, quorum.needed);
    if (failover->quorum)
        return with_hint(err, "Name every daemon with --server, and start those that are down.");
    return with_hint(err,
                     "Name every daemon with --server, and start those that are down. If the old "
                     "primary's synchronous_standby_names is not '%.200s', as on the standby, give "
                     "it with --quorum.",
                     text);
}

/* Another server may have been promoted onto the same number. */
static bool check_primary(struct failover *failover, const struct failover_daemon *best,
                          struct error *err)
{
    FOR_EACH_DAEMON (daemon, failover) {
        const Pmwal__Status *status = daemon->status->status;
        bool active = true;
        if (is_streaming(status, failover->standby.timeline) &&
            !standby_slot_is_active(&failover->standby, status->slot, &active, err))
            return false;
        if (!active)
            return fail(err, "%s is streaming timeline %u from %s, which is another server",
                        daemon->label, status->timeline, status->primary);
    }
    return failover_compare(failover, best, err);
}

static bool check_standby(struct failover *failover, struct error *err)
{
    struct standby *standby = &failover->standby;
    const struct failover_daemon *best = most_advanced(failover);
    if (best->timeline == 0)
        return fail(err, "pmwal has no WAL, so it has acknowledged nothing");
    if (!standby->in_recovery && standby->timeline == 1)
        return fail(err, "the server is not a standby, and never was promoted");
    if (!standby_descends(standby, best->timeline, best->end, err) ||
        (!standby->in_recovery && !check_primary(failover, best, err)))
        return false;
    if (!standby->paused)
        return true;
    fail(err, "promotion would lose commits: the standby's replay is paused");
    return with_hint(err, "Run SELECT pg_wal_replay_resume() on it.");
}

static bool fence(struct failover *failover, struct failover_daemon *daemon, uint32_t timeline,
                  struct error *err)
{
    AUTO_REPLY Pmwal__Reply *reply = NULL;
    Pmwal__FenceOrder order = PMWAL__FENCE_ORDER__INIT;
    order.timeline = timeline;
    if (!ask(failover, daemon, REQUEST(FENCE, fence, &order), PMWAL__REPLY__KIND_FENCE, &reply,
             err))
        return leave_out(failover, daemon, err);
    daemon->timeline = reply->fence->timeline;
    daemon->end = reply->fence->final_lsn;
    say("Fenced timeline %u on %s, which ends at " LSN_FORMAT ".", reply->fence->fenced_timeline,
        daemon->label, LSN_ARGS(daemon->end));
    /* A server that is already promoted may have been followed since we looked. */
    uint32_t highest = timeline + !failover->standby.in_recovery;
    if (max_u64(daemon->timeline, reply->fence->joined_timeline) > highest ||
        reply->fence->fenced_timeline > timeline) {
        fail(err, "%s has met a later timeline than %u", daemon->label, timeline);
        return with_hint(err, "It may still be catching up with a later primary, or another "
                              "failover may be under way. See \"pmwal status\".");
    }
    return true;
}

static bool fence_all(struct failover *failover, struct error *err)
{
    const struct standby *standby = &failover->standby;
    uint32_t timeline = standby->in_recovery
                            ? max_u64(standby->timeline, most_advanced(failover)->timeline)
                            : standby->timeline - 1;
    FOR_EACH_DAEMON (daemon, failover) {
        if (!daemon->status->status->end_in_doubt)
            continue;
        fail(err, "%s may lack acknowledged commits, after an unsafe shutdown", daemon->label);
        return with_hint(err, "Leave it out, or accept that with \"pmwal skip-gap\".");
    }
    FOR_EACH_DAEMON (daemon, failover) {
        /* Fencing again would only interrupt a daemon that already follows the new timeline. */
        if (daemon->status->status->fenced_timeline == timeline && daemon->timeline > timeline)
            continue;
        if (!fence(failover, daemon, timeline, err))
            return false;
    }
    return check_quorum(failover, err);
}

static bool promote(struct failover *failover, struct error *err)
{
    struct standby *standby = &failover->standby;
    const struct failover_daemon *best = most_advanced(failover);
    if (!standby->in_recovery) {
        say("The server is already a primary, on timeline %u.", standby->timeline);
        if (!standby_descends(standby, best->timeline, best->end, err))
            return false;
        /* One that missed the failover may have gone on with the old primary, alone. */
        FOR_EACH_DAEMON (daemon, failover)
            if (daemon->timeline && !standby_descends(standby, daemon->timeline, daemon->end, err))
                say("Warning: %s has WAL up to " LSN_FORMAT " that the server lacks.",
                    daemon->label, LSN_ARGS(daemon->end));
        return true;
    }
    /* The slots come first, so that the new primary keeps what a lagging daemon lacks. */
    FOR_EACH_DAEMON (daemon, failover)
        if (!standby_reserve_slot(standby, daemon->status->status->slot, err))
            return false;
    if (!failover_catch_up(failover, best, err) || !failover_compare(failover, best, err) ||
        !standby_promote(standby, err))
        return false;
    say("The standby has every acknowledged commit. Promoting it.");
    for (int64_t moved = monotonic_ns(); standby->in_recovery; poll(NULL, 0, FAILOVER_POLL_MS)) {
        lsn_t before = standby->replayed;
        if (!standby_refresh(standby, err))
            return false;
        moved = standby->replayed == before ? moved : monotonic_ns();
        if (monotonic_ns() - moved > failover->timeout) {
            fail(err, "the standby has not finished its promotion");
            return with_hint(err, "See its log, and run this again.");
        }
    }
    say("It is now the primary, on timeline %u.", standby->timeline);
    return standby_descends(standby, best->timeline, best->end, err);
}

static bool redirect(struct failover *failover, const struct failover_daemon *daemon,
                     struct error *err)
{
    const char *given = failover->follow ? failover->follow : "";
    AUTO_FREE char *host = conninfo_value(given, "host");
    AUTO_FREE char *port = conninfo_value(given, "port");
    Pmwal__Address address = PMWAL__ADDRESS__INIT;
    address.host = host ? host : PQhost(failover->standby.connection);
    address.port = port ? port : PQport(failover->standby.connection);
    return ask(failover, daemon, REQUEST(FOLLOW, follow, &address), 0, NULL, err);
}

static bool await_following(struct failover *failover, const struct failover_daemon *daemon,
                            struct error *err)
{
    AUTO_REPLY Pmwal__Reply *reply = NULL;
    lsn_t before = 0;
    for (int64_t moved = monotonic_ns(); ask_status(failover, daemon, &reply, err);
         poll(NULL, 0, FAILOVER_POLL_MS)) {
        const Pmwal__Status *status = reply->status;
        if (is_streaming(status, failover->standby.timeline)) {
            say("Timeline %u is acknowledged by %s.", status->timeline, daemon->label);
            return true;
        }
        moved = status->durable_lsn == before ? moved : monotonic_ns();
        before = status->durable_lsn;
        if (monotonic_ns() - moved > failover->timeout)
            return fail(err, "%s", status->n_problems ? status->problems[0] : status->state);
    }
    return false;
}

static bool not_followed(const struct failover_daemon *daemon, struct error *err)
{
    error_add_context(err, "the server is promoted, but %s does not follow it", daemon->label);
    return with_hint(
        err,
        "The daemon still has every commit. Remove the cause and run this again. If the daemon "
        "knows the server by another address, give --follow.");
}

static bool follow(struct failover *failover, struct error *err)
{
    AUTO_FREE char *names = NULL;
    bool all_told = true;
    struct error cause;
    FOR_EACH_DAEMON (daemon, failover) {
        bool follows = is_streaming(daemon->status->status, failover->standby.timeline);
        if (!follows && !redirect(failover, daemon, &cause)) {
            *err = cause;
            all_told = not_followed(daemon, err);
        }
    }
    FOR_EACH_DAEMON (daemon, failover)
        if (!all_told || !await_following(failover, daemon, err))
            return all_told && not_followed(daemon, err);
    if (!standby_setting(&failover->standby, "synchronous_standby_names", &names, err))
        return false;
    if (!*names)
        say("Warning: the new primary's synchronous_standby_names is empty, so its commits "
            "do not wait for pmwal.");
    for (size_t i = 0; i < failover->count; i++)
        if (!failover->daemons[i].status)
            say("Warning: %s is not fenced. Run this again as soon as it is back.",
                failover->daemons[i].label);
    return true;
}

static void failover_close(struct failover **failover)
{
    standby_close(&(*failover)->standby);
    for (size_t i = 0; i < (*failover)->count; i++)
        client_free_reply(&(*failover)->daemons[i].status);
}

bool failover_run(struct failover *failover, struct error *err)
{
    CLEANUP(failover_close) __attribute__((unused)) struct failover *open = failover;
    if (!standby_open(failover->standby_conninfo, &failover->standby, err))
        return false;
    for (size_t i = 0; i < failover->count; i++)
        if (!fetch_status(failover, &failover->daemons[i], err))
            return false;
    /* Again: a daemon may have followed a promotion since, whose timeline must not be fenced. */
    return standby_refresh(&failover->standby, err) && check_quorum(failover, err) &&
           check_standby(failover, err) && fence_all(failover, err) && promote(failover, err) &&
           follow(failover, err);
}
