/* A round gathers facts from every host, and each conclusion is a function of those facts. */
#include "jobs/primary_watch.h"

#include "quorum/rule.h"
#include "store/seen_rule.h"
#include "walreceiver/hosts.h"

struct round {
    struct primary_watch *watch;
    struct receiver_source source;
    uint64_t changes;

    bool saw_source;
    bool superseded;
    struct error successor;
    const char *name; /* the daemon's application_name */
};

static bool is_current(const struct round *round)
{
    if (worker_is_stopping(&round->watch->job.worker))
        return false;
    HOLD(&round->watch->lock);
    return round->changes == round->watch->changes;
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
    if (host->timeline == round->source.timeline &&
        strcmp(host->conn->server, round->source.server) == 0) {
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
    /* The source comes first, and the other hosts may take long. */
    if (!round->saw_source && is_current(round))
        limit_rule(round->watch);
    return is_current(round);
}

static bool visit(void *context, const struct host *host)
{
    struct round *round = context;
    const struct receiver_source *source = &round->source;
    AUTO_RESULT PGresult *row = NULL;
    struct error err;
    if (host->conn->standby || !is_current(round))
        return is_current(round);
    /* A receiver that is not streaming tries every host by itself. */
    if (source->timeline != 0 && !round->superseded &&
        host_supersedes(host, source->server, source->timeline, &round->successor)) {
        round->superseded = true;
        job_report(&round->watch->job, TOPIC_SUPERSEDED, &round->successor);
    }
    if (!connection_run(host->conn, &row, &err, "SHOW synchronous_standby_names"))
        return miss(round, &err);
    if (PQntuples(row) == 1 && PQnfields(row) == 1)
        note_rule(round, host, PQgetvalue(row, 0, 0));
    return is_current(round);
}

static int64_t look(struct job *job)
{
    struct primary_watch *watch = (struct primary_watch *)job;
    struct settings settings;
    struct round round = {.watch = watch, .name = settings.application_name};
    live_settings_get(job->env->settings, &settings);
    {
        HOLD(&watch->lock);
        round.source = watch->source;
        round.changes = watch->changes;
    }
    bool looks = settings.stream && settings.primary_check_interval != 0;
    /* At the start the receiver is about to connect, and then wakes the job. */
    if (looks && (watch->rounds++ != 0 || round.changes != 0))
        hosts_visit(&(struct host_tour){
            .settings = &settings,
            .overrides = &job->env->settings->overrides,
            .application_name = WATCH_NAME,
            .system_id = store_cluster(job->env->store).system_id,
            .first_host = round.source.host,
            .interrupt_fd = job->worker.stop_fd,
            .context = &round,
            .visit = visit,
            .miss = miss,
        });
    if (is_current(&round) && !round.saw_source)
        limit_rule(watch);
    if (!round.superseded || !is_current(&round))
        job_report(job, TOPIC_SUPERSEDED, NULL);
    return looks ? settings.primary_check_interval : WORKER_FOREVER;
}

bool primary_watch_start(struct primary_watch *watch, const struct job_env *env, struct error *err)
{
    *watch = (struct primary_watch){{"watch", env, look}, .lock = PTHREAD_MUTEX_INITIALIZER};
    return job_start(&watch->job, err);
}

/* The next daemon on this store may be a release that does not look. */
void primary_watch_stop(struct primary_watch *watch)
{
    bool started = watch->job.started;
    job_stop(&watch->job);
    if (started)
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
    /* Not on a disconnection: that may be for a fence, which should have the disk to itself. */
    if (source->server[0])
        job_wake(&watch->job);
}
