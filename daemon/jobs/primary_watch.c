/* A round gathers facts from every host, and each conclusion is a function of those facts. */
#include "jobs/primary_watch.h"

#include <sys/eventfd.h>

#include "config/redirect.h"
#include "quorum/rule.h"
#include "store/seen_rule.h"
#include "walreceiver/hosts.h"

/* Standbys connect one by one, and join the rule once they stream. So a new stream has this long
 * before it is warned of, or primary_check_interval if that is shorter. */
#define SETTLE_TIME (10 * NS_PER_S)
/* One miss may be chance, so the next look comes this soon, and decides. */
#define CONFIRM_TIME NS_PER_S
/* Each refusal is an error in the primary's log. */
#define LOOKS_AFTER_REFUSAL 6

struct round {
    struct primary_watch *watch;
    struct receiver_source source;
    uint64_t changes;
    struct host_scan scan;

    bool saw_source;
    bool superseded;
    struct error successor;
    const char *name; /* the daemon's application_name */

    size_t visits;
    bool missed_source;
    struct error miss;
    PGresult *rule; /* these three are the source's */
    PGresult *synchronous_commit;
    PGresult *standbys;
};

static bool is_current(const struct round *round)
{
    if (worker_is_stopping(&round->watch->job.worker))
        return false;
    HOLD(&round->watch->lock);
    return round->changes == round->watch->changes;
}

static bool is_source(const struct round *round, const struct host *host)
{
    return host->timeline == round->source.timeline &&
           strcmp(host->conn->server, round->source.server) == 0;
}

/* The store writes only what has changed. */
static void record_rule(struct primary_watch *watch, struct seen_rule rule)
{
    struct error err;
    bool recorded = store_record(watch->job.env->store, seen_rule, rule, &err);
    if (!atomic_exchange(&watch->rule_is_stale, !recorded) && !recorded) {
        error_add_context(&err, "could not record the primary's synchronous_standby_names");
        log_report(LEVEL_WARNING, &err);
    }
}

/* For when the primary is out of sight: WAL that still arrives may be under another rule. */
static void limit_rule(struct primary_watch *watch)
{
    struct store_status status;
    struct error ignored;
    if (store_status(watch->job.env->store, &status, &ignored))
        record_rule(watch, watch->rule_is_stale
                               ? (struct seen_rule){0}
                               : seen_rule_limited(status.control.seen_rule, status.ring.end));
}

/* A daemon is added to the rule once it streams. So a rule without it, at a new store's first look,
 * is likely to be replaced before the next. */
static bool predates_daemon(const struct round *round, const char *names)
{
    struct store_status status;
    struct quorum rule;
    struct error ignored;
    return !round->watch->saw_rule &&
           store_status(round->watch->job.env->store, &status, &ignored) &&
           status.control.seen_rule.timeline == 0 && quorum_parse(names, &rule, &ignored) &&
           !quorum_covers(&rule, round->name);
}

/* Only the receiver can tell that a server has the store's history. So any other primary of the
 * rule's timeline can put the rule in doubt, but cannot replace it. */
static void note_rule(struct round *round, const struct host *host, const char *names)
{
    struct store_status status;
    struct error ignored;
    if (is_source(round, host)) {
        round->saw_source = true;
        if (!predates_daemon(round, names))
            record_rule(round->watch, seen_rule_new(names, host->timeline));
        round->watch->saw_rule = true;
    } else if (round->source.timeline == 0 &&
               store_status(round->watch->job.env->store, &status, &ignored) &&
               status.control.seen_rule.timeline == host->timeline &&
               strncmp(status.control.seen_rule.names, names, SEEN_RULE_SIZE) != 0) {
        record_rule(round->watch, (struct seen_rule){0});
    }
}

static bool miss(void *context, const struct error *why)
{
    struct round *round = context;
    log_message(LEVEL_DEBUG, "could not look at a server: %s", why->message);
    if (round->visits++ == 0) {
        round->missed_source = true;
        round->miss = *why;
    }
    /* The source comes first, and the other hosts may take long. */
    if (!round->saw_source && is_current(round))
        limit_rule(round->watch);
    return is_current(round);
}

static bool show(const struct host *host, const char *setting, PGresult **row, struct error *err)
{
    AUTO_RESULT PGresult *result = NULL;
    if (!connection_run(host->conn, &result, err, "SHOW %s", setting))
        return false;
    if (PQntuples(result) != 1 || PQnfields(result) != 1)
        return fail(err, "%s gave an unexpected answer to SHOW", host->conn->server);
    *row = TAKE(result);
    return true;
}

static bool visit(void *context, const struct host *host)
{
    struct round *round = context;
    const struct receiver_source *source = &round->source;
    AUTO_RESULT PGresult *row = NULL;
    struct error err;
    round->visits++;
    if (host->conn->standby || !is_current(round))
        return is_current(round);
    /* A receiver that is not streaming tries every host by itself. */
    if (source->timeline != 0 && !round->superseded &&
        host_supersedes(host->conn->server, host->timeline, source->server, source->timeline,
                        &round->successor)) {
        round->superseded = true;
        job_report(&round->watch->job, TOPIC_SUPERSEDED, &round->successor);
    }
    if (!show(host, "synchronous_standby_names", &row, &err))
        return miss(round, &err);
    note_rule(round, host, PQgetvalue(row, 0, 0));
    if (is_source(round, host) && !round->rule &&
        show(host, "synchronous_commit", &round->synchronous_commit, &err))
        round->rule = TAKE(row);
    return is_current(round);
}

/* A stream goes on after a reload has taken its server's name out of primary_conninfo. */
static void visit_unlisted_source(struct round *round, struct settings *settings)
{
    struct error err;
    if (round->source.timeline == 0 || round->saw_source || round->missed_source ||
        !is_current(round))
        return;
    round->visits = round->scan.first_host = 0;
    if (redirect_only_to(round->source.server, settings, &err))
        hosts_visit(&round->scan);
    else
        miss(round, &err);
}

static bool miss_standbys(void *context, const struct error *why)
{
    struct round *round = context;
    round->watch->uncounted = *why;
    round->watch->count_after =
        monotonic_ns() + LOOKS_AFTER_REFUSAL * round->scan.settings->primary_check_interval;
    return false;
}

static bool list_standbys(void *context, const struct host *host)
{
    struct round *round = context;
    AUTO_RESULT PGresult *rows = NULL;
    struct error err;
    if (!connection_run(host->conn, &rows, &err, STANDBYS_QUERY))
        return miss_standbys(round, &err);
    if (!is_source(round, host) || PQnfields(rows) != 2) {
        error_set(&err, ERROR_OTHER, "%s gave an unexpected answer", host->conn->server);
        return miss_standbys(round, &err);
    }
    round->standbys = TAKE(rows);
    return false;
}

/* Only a rule with other standbys costs an ordinary connection. */
static struct protection find_protection(struct round *round)
{
    const struct settings *settings = round->scan.settings;
    if (!round->rule)
        return (struct protection){0};
    struct protection_facts facts = {
        .name = round->source.name,
        .has_peers = *settings->peers != '\0',
        .rule = PQgetvalue(round->rule, 0, 0),
        .synchronous_commit = PQgetvalue(round->synchronous_commit, 0, 0),
        .uncounted = &round->watch->uncounted,
    };
    if (protection_needs_standbys(&facts) && monotonic_ns() >= round->watch->count_after) {
        struct path database = conninfo_database(settings->primary_conninfo);
        struct host_scan scan = round->scan;
        scan.database = database.text;
        scan.visit = list_standbys;
        scan.miss = miss_standbys;
        hosts_visit(&scan);
        facts.standbys = round->standbys;
    }
    return protection_of(&facts);
}

static void log_change(const struct error *before, const struct error *now, const char *over)
{
    if (*now->message && strcmp(before->message, now->message) != 0)
        log_report(LEVEL_WARNING, now);
    else if (!*now->message && *before->message && over)
        log_message(LEVEL_INFO, "%s", over);
}

/* Returns the time until the next look. */
static int64_t conclude(struct round *round)
{
    struct primary_watch *watch = round->watch;
    int64_t interval = round->scan.settings->primary_check_interval;
    int64_t settle_time = (int64_t)min_u64(interval, SETTLE_TIME);
    bool behind_standby = *round->source.server && round->source.timeline == 0;
    struct watch_verdict verdict = {behind_standby ? protection_behind_standby(round->source.server)
                                                   : find_protection(round)};
    bool missed = *round->source.server && round->missed_source && !round->saw_source;
    watch->misses = missed ? watch->misses + 1 : 0;
    if (watch->misses == 1)
        return (int64_t)min_u64(interval, CONFIRM_TIME);
    if (missed) {
        verdict.unreachable = round->miss;
        host_warn_of_reconnect(&verdict.unreachable);
    }
    if (!is_current(round))
        return interval;

    HOLD(&watch->lock);
    struct watch_verdict *known = &watch->verdict;
    int64_t unsettled = watch->changed_at + settle_time - monotonic_ns();
    if (round->changes != watch->changes)
        return interval;
    if (unsettled > 0 && known->protection.state == SYNC_UNKNOWN &&
        *verdict.protection.warning.message)
        return unsettled;
    log_change(&known->unreachable, &verdict.unreachable, "the primary takes connections again");
    log_change(&known->protection.warning, &verdict.protection.warning,
               verdict.protection.state != SYNC_UNKNOWN ? "the protection problem is over" : NULL);
    *known = verdict;
    return interval;
}

static void round_free(struct round *round)
{
    PQclear(round->rule);
    PQclear(round->synchronous_commit);
    PQclear(round->standbys);
}

static int64_t look(struct job *job)
{
    struct primary_watch *watch = (struct primary_watch *)job;
    struct settings settings;
    CLEANUP(round_free) struct round round = {.watch = watch, .name = settings.application_name};
    live_settings_get(job->env->settings, &settings);
    {
        HOLD(&watch->lock);
        round.source = watch->source;
        round.changes = watch->changes;
        eventfd_read(watch->outdated_fd, &(eventfd_t){0});
    }
    bool looks = settings.stream && settings.primary_check_interval != 0 &&
                 !worker_is_stopping(&job->worker);
    round.scan = (struct host_scan){
        .settings = &settings,
        .overrides = &job->env->settings->overrides,
        .application_name = WATCH_NAME,
        .system_id = store_cluster(job->env->store).system_id,
        .first_host = round.source.host,
        .interrupt_fd = watch->outdated_fd,
        .context = &round,
        .visit = visit,
        .miss = miss,
    };
    /* At the start the receiver is about to connect, and then wakes the job. */
    if (looks && (watch->rounds++ != 0 || round.changes != 0)) {
        hosts_visit(&round.scan);
        visit_unlisted_source(&round, &settings);
    }
    if (is_current(&round) && !round.saw_source)
        limit_rule(watch);
    if (!round.superseded || !is_current(&round))
        job_report(job, TOPIC_SUPERSEDED, NULL);
    if (looks)
        return conclude(&round);
    HOLD(&watch->lock);
    watch->verdict = (struct watch_verdict){0};
    return WORKER_FOREVER;
}

bool primary_watch_start(struct primary_watch *watch, const struct job_env *env, struct error *err)
{
    *watch = (struct primary_watch){{"watch", env, look},
                                    .examining = PTHREAD_MUTEX_INITIALIZER,
                                    .lock = PTHREAD_MUTEX_INITIALIZER};
    watch->outdated_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (watch->outdated_fd < 0)
        return fail_errno(err, "could not start the watch thread");
    if (!job_start(&watch->job, err))
        cleanup_close(&watch->outdated_fd);
    return watch->job.started;
}

void primary_watch_interrupt(struct primary_watch *watch)
{
    if (!watch->job.started)
        return;
    worker_interrupt(&watch->job.worker);
    eventfd_write(watch->outdated_fd, 1);
}

/* The next daemon on this store may be a release that does not look. */
void primary_watch_stop(struct primary_watch *watch)
{
    if (!watch->job.started)
        return;
    primary_watch_interrupt(watch);
    job_stop(&watch->job);
    cleanup_close(&watch->outdated_fd);
    limit_rule(watch);
}

void primary_watch_follow(struct primary_watch *watch, const struct receiver_source *source)
{
    HOLD(&watch->lock);
    if (source->timeline == watch->source.timeline &&
        strcmp(source->server, watch->source.server) == 0)
        return;
    watch->source = *source;
    watch->changes++;
    watch->changed_at = monotonic_ns();
    watch->verdict = (struct watch_verdict){0};
    /* Not on a disconnection: that may be for a fence, which should have the disk to itself. */
    if (source->server[0]) {
        eventfd_write(watch->outdated_fd, 1);
        job_wake(&watch->job);
    }
}

struct watch_verdict primary_watch_verdict(struct primary_watch *watch)
{
    HOLD(&watch->lock);
    return watch->verdict;
}
