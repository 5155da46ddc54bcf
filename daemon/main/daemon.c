#include "main/daemon.h"

#include <malloc.h>

#include "admin/frames.h"
#include "admin/metrics/metrics.h"
#include "base/owner.h"
#include "base/text.h"
#include "config/redirect.h"
#include "config/sandbox.h"
#include "main/supervisor.h"
#include "server/server.h"
#include "server/socket_link.h"
#include "store/refusal.h"
#include "walsender/slots.h"
#include "walsender/walsender.h"

static void on_wal_arrived(void *context)
{
    walsender_wal_arrived(((struct daemon *)context)->walsender);
}

static void on_file_archived(void *context)
{
    struct daemon *daemon = context;
    job_wake(&daemon->forwarder.job);
    walsender_wal_arrived(daemon->walsender);
}

/* It may fill a gap, or show that the ring's tail was flushed. */
static void on_file_pushed(void *context)
{
    struct daemon *daemon = context;
    if (daemon->receiver)
        receiver_wake(daemon->receiver);
    else
        drainer_wake(&daemon->drainer);
}

static void set_source(void *context, const struct receiver_source *source)
{
    primary_watch_follow(&((struct daemon *)context)->primary_watch, source);
}

static void wake_drainer(void *context)
{
    drainer_wake(&((struct daemon *)context)->drainer);
}

static bool is_draining(void *context)
{
    return ((struct daemon *)context)->drainer.busy;
}

static void request_exit(void *context, int code)
{
    supervisor_exit(((struct daemon *)context)->supervisor, code);
}

static lsn_t oldest_needed(void *context)
{
    return walsender_oldest_needed(((struct daemon *)context)->walsender);
}

static bool on_query(void *context, struct session *session, const char *text, struct error *err)
{
    struct daemon *daemon = context;
    if (strcmp(text, CALLS_COMMAND) == 0)
        return request_serve_session(&daemon->admin, session, err);
    return walsender_run_command(daemon->walsender, session, text, err);
}

static void on_session_ended(void *context, struct session *session)
{
    walsender_session_ended(((struct daemon *)context)->walsender, session);
}

static void warn_of_missing_reserve(const char *purpose, struct error *err)
{
    error_add_context(err, "%s will need free space", purpose);
    error_set_hint(err, "Remove the cause, and restart pmwal.");
    log_report(LEVEL_WARNING, err);
}

/* A store that was made by an earlier release, or copied, may lack these files. */
static void reserve_for_full_disk(struct store *store, const char *directory)
{
    struct error err;
    if (!control_reserve(directory, &err) || !redirect_reserve(directory, &err))
        warn_of_missing_reserve("a failover", &err);
    if (!slots_reserve(directory, &err))
        warn_of_missing_reserve("moving or dropping a slot", &err);
    if (!store_keep_reserve(store, &err))
        warn_of_missing_reserve("forwarding", &err);
}

static bool open_store(struct daemon *daemon, const struct settings *settings, bool *interrupted,
                       struct error *err)
{
    struct store_status status;
    if (!sandbox_check(settings, err) || !owner_check(settings->archive_dir, err) ||
        !open_store_in_turn(settings, &daemon->store, interrupted, err) ||
        !store_status(daemon->store, &status, err))
        return false;
    log_message(LEVEL_INFO, "pmwal " PMWAL_VERSION " opened the store \"%s\"",
                settings->archive_dir);
    for (size_t i = 0; settings->stream && i < status.ring_paths.count; i++)
        log_message(LEVEL_INFO, "the ring is \"%s\", with persist = %s",
                    status.ring_paths.copy[i].text, persist_names[status.persist]);
    if (status.warning)
        log_message(LEVEL_WARNING, "acknowledged WAL does not survive a power cut: %s",
                    status.warning);
    reserve_for_full_disk(daemon->store, settings->archive_dir);
    return true;
}

static bool open_listeners(struct daemon *daemon, const struct settings *settings,
                           struct error *err)
{
    struct server_env env = {
        .store = daemon->store,
        .settings = &daemon->settings,
        .context = daemon,
        .query = on_query,
        .session_ended = on_session_ended,
    };
    if (!walsender_open(daemon->store, settings->archive_dir, &daemon->walsender, err) ||
        !server_open(&env, &daemon->server, err))
        return false;
    socket_link_create(settings);
    return metrics_open(&daemon->admin, settings->metrics_listen, &daemon->metrics, err);
}

static bool start_jobs(struct daemon *daemon, const struct settings *settings, struct error *err)
{
    daemon->jobs = (struct job_env){
        .store = daemon->store,
        .problems = daemon->problems,
        .settings = &daemon->settings,
        .backups = &daemon->backups.state,
        .offsite = &daemon->offsite,
        .context = daemon,
        .file_archived = on_file_archived,
        .oldest_needed = oldest_needed,
    };
    retention_record_holds(daemon->store, settings);
    return forwarder_start(&daemon->forwarder, &daemon->jobs, err) &&
           rescan_start(&daemon->rescan, &daemon->jobs, err) &&
           backup_job_start(&daemon->backups, &daemon->jobs, err) &&
           offsite_job_start(&daemon->offsite, &daemon->jobs, err) &&
           retention_start(&daemon->retention, &daemon->jobs, &daemon->rescan, err) &&
           primary_watch_start(&daemon->primary_watch, &daemon->jobs, err) &&
           drainer_start(&daemon->drainer, &daemon->jobs, err);
}

static bool start_receiver(struct daemon *daemon, const struct receiver_options *options,
                           struct error *err)
{
    struct receiver_env env = {
        .store = daemon->store,
        .problems = daemon->problems,
        .settings = &daemon->settings,
        .context = daemon,
        .wal_arrived = on_wal_arrived,
        .file_archived = on_file_archived,
        .set_source = set_source,
        .wake_drainer = wake_drainer,
        .drainer_is_busy = is_draining,
        .exit = request_exit,
    };
    return receiver_start(&env, options, &daemon->receiver, err);
}

static bool start_serving(struct daemon *daemon, time_t started, struct error *err)
{
    daemon->admin = (struct admin_env){
        .store = daemon->store,
        .problems = daemon->problems,
        .settings = &daemon->settings,
        .receiver = daemon->receiver,
        .device_watch = &daemon->device_watch,
        .primary_watch = &daemon->primary_watch,
        .forwarder = &daemon->forwarder,
        .healing = &daemon->healer.healing,
        .backups = &daemon->backups,
        .offsite = &daemon->offsite,
        .server = daemon->server,
        .walsender = daemon->walsender,
        .started = started,
        .context = daemon,
        .file_archived = on_file_archived,
        .file_pushed = on_file_pushed,
    };
    walsender_set_receiver(daemon->walsender, daemon->receiver);
    return healer_start(&daemon->healer, &daemon->jobs, &daemon->admin, &daemon->rescan, err) &&
           server_start(daemon->server, err) && metrics_start(daemon->metrics, err);
}

/* All that can be refused comes before the receiver, so a bad set-up never reaches the primary. */
static bool start_parts(struct daemon *daemon, const struct settings *settings,
                        const struct receiver_options *options, bool *interrupted,
                        struct error *err)
{
    time_t started = time(NULL);
    if (!(daemon->problems = problems_new()))
        return fail_memory(err);
    return open_store(daemon, settings, interrupted, err) &&
           import_archive(daemon->store, interrupted, err) &&
           redirect_load(&daemon->settings, err) && open_listeners(daemon, settings, err) &&
           refusal_forget(settings->archive_dir, err) && start_jobs(daemon, settings, err) &&
           (!settings->stream || start_receiver(daemon, options, err)) &&
           device_watch_start(&daemon->device_watch, &daemon->jobs, daemon->receiver, err) &&
           start_serving(daemon, started, err);
}

/* Any of the parts may be missing, after a failed start. */
static void stop_parts(struct daemon *daemon, const struct settings *settings)
{
    metrics_close(&daemon->metrics);
    primary_watch_interrupt(&daemon->primary_watch);
    backup_job_cancel(&daemon->backups);
    server_stop(daemon->server);
    backup_job_stop(&daemon->backups);
    job_stop(&daemon->healer.job);
    job_stop(&daemon->device_watch.job);
    if (daemon->receiver)
        receiver_stop(&daemon->receiver);
    primary_watch_stop(&daemon->primary_watch);
    job_stop(&daemon->drainer.job);
    job_stop(&daemon->retention.job);
    job_stop(&daemon->rescan.job);
    job_stop(&daemon->forwarder.job);
    offsite_job_stop(&daemon->offsite);
    if (daemon->server) {
        socket_link_remove(settings);
        server_close(&daemon->server);
    }
    walsender_close(&daemon->walsender);
    if (daemon->store)
        store_close(&daemon->store);
    free(daemon->problems);
}

/* By default glibc raises its threshold until the codecs' large buffers come from the heaps, which
 * they then fragment. Messages from the primary stay below this one, so they cost no mapping. */
static void keep_buffers_off_the_heaps(void)
{
    mallopt(M_MMAP_THRESHOLD, CHUNK_SIZE);
    mallopt(M_TRIM_THRESHOLD, 2 * MIB);
}

/* A store that another daemon has, or that is another user's, is not ours to write to. */
static void record_refusal(const char *directory, const struct error *reason)
{
    struct error ignored;
    if (reason->kind != ERROR_BUSY && owner_check(directory, &ignored))
        refusal_record(directory, reason, &ignored);
}

int daemon_run(const struct settings_source *source, const struct settings *settings,
               const struct receiver_options *options)
{
    struct daemon daemon = {0};
    struct error err;
    int code = EXIT_FAILURE;
    keep_buffers_off_the_heaps();
    owner_admit_group();
    live_settings_init(&daemon.settings, settings, &options->overrides);
    log_set_level(settings->log_level);
    bool interrupted = false;
    bool started = supervisor_open(&daemon, source, &daemon.supervisor, &err) && log_start(&err) &&
                   start_parts(&daemon, settings, options, &interrupted, &err);
    if (started) {
        code = supervisor_run(daemon.supervisor);
        /* While the receiver still runs, so that no commit waits for the remote. */
        offsite_job_finish(&daemon.offsite);
    } else if (interrupted) {
        code = EXIT_SUCCESS;
    } else {
        if (!*err.hint)
            error_set_hint(&err,
                           "Correct that, or the setting that names it, and start pmwal again.");
        log_report(LEVEL_ERROR, &err);
        record_refusal(settings->archive_dir, &err);
        supervisor_report_failure(&err);
    }
    stop_parts(&daemon, settings);
    if (started || interrupted)
        log_message(LEVEL_INFO, "stopped");
    log_stop();
    supervisor_close(&daemon.supervisor);
    return code;
}
