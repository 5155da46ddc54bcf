/* Starts the daemon's parts, joins them, and stops them. */
#include "main/daemon.h"

#include <malloc.h>

#include "admin/metrics/metrics.h"
#include "base/owner.h"
#include "base/text.h"
#include "config/redirect.h"
#include "jobs/device_watch.h"
#include "jobs/drainer.h"
#include "jobs/forwarder.h"
#include "jobs/keeper.h"
#include "jobs/retention.h"
#include "main/socket_link.h"
#include "main/supervisor.h"
#include "server/server.h"

void daemon_settings(struct daemon *daemon, struct settings *settings)
{
    HOLD(&daemon->lock);
    *settings = daemon->settings;
    if (daemon->redirected_conninfo[0])
        memcpy(settings->primary_conninfo, daemon->redirected_conninfo, SETTING_TEXT_MAX);
}

void daemon_exit(struct daemon *daemon, int code)
{
    supervisor_exit(daemon->supervisor, code);
}

void daemon_wal_arrived(struct daemon *daemon)
{
    server_wal_arrived(daemon->server);
}

void daemon_file_archived(struct daemon *daemon)
{
    forwarder_wake(daemon->forwarder);
    server_wal_arrived(daemon->server);
}

static bool open_store(struct daemon *daemon, const struct settings *settings, struct error *err)
{
    struct store_options options = settings_store_options(settings, STORE_CREATE);
    struct store_status status;
    if (!owner_check(settings->archive_dir, err) || !store_open(&options, &daemon->store, err) ||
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
    return true;
}

/* All that can be refused comes before the receiver, so a bad set-up never reaches the primary. */
static bool start_parts(struct daemon *daemon, const struct settings *settings,
                        const struct receiver_options *options, bool *interrupted,
                        struct error *err)
{
    if (!(daemon->problems = problems_new()))
        return fail_memory(err);
    if (!open_store(daemon, settings, err) || !keeper_import(daemon, interrupted, err) ||
        !redirect_load(daemon, err) || !server_open(daemon, &daemon->server, err))
        return false;
    socket_link_create(settings);
    retention_record_holds(daemon->store, settings);
    return metrics_open(daemon, settings->metrics_listen, &daemon->metrics, err) &&
           forwarder_start(daemon, &daemon->forwarder, err) &&
           keeper_start(daemon, &daemon->keeper, err) &&
           drainer_start(daemon, &daemon->drainer, err) &&
           (!settings->stream || receiver_start(daemon, options, &daemon->receiver, err)) &&
           device_watch_start(daemon, &daemon->device_watch, err) &&
           server_start(daemon->server, err) && metrics_start(daemon->metrics, err);
}

/* Any of the parts may be missing, after a failed start. */
static void stop_parts(struct daemon *daemon, const struct settings *settings)
{
    metrics_close(&daemon->metrics);
    if (daemon->server)
        server_stop(daemon->server);
    if (daemon->device_watch)
        device_watch_stop(&daemon->device_watch);
    if (daemon->receiver)
        receiver_stop(&daemon->receiver);
    if (daemon->drainer)
        drainer_stop(&daemon->drainer);
    if (daemon->keeper)
        keeper_stop(&daemon->keeper);
    if (daemon->forwarder)
        forwarder_stop(&daemon->forwarder);
    if (daemon->server) {
        socket_link_remove(settings);
        server_close(&daemon->server);
    }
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

int daemon_run(const struct settings_source *source, const struct settings *settings,
               const struct receiver_options *options)
{
    struct daemon daemon = {
        .overrides = &options->overrides,
        .started = time(NULL),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .settings = *settings,
    };
    struct error err;
    int code = EXIT_FAILURE;
    keep_buffers_off_the_heaps();
    log_set_level(settings->log_level);
    bool interrupted = false;
    bool started = supervisor_open(&daemon, source, &daemon.supervisor, &err) && log_start(&err) &&
                   start_parts(&daemon, settings, options, &interrupted, &err);
    if (started) {
        code = supervisor_run(daemon.supervisor);
    } else if (interrupted) {
        code = EXIT_SUCCESS;
    } else {
        log_report(LEVEL_ERROR, &err);
        supervisor_report_failure(&err);
    }
    stop_parts(&daemon, settings);
    if (started || interrupted)
        log_message(LEVEL_INFO, "stopped");
    log_stop();
    supervisor_close(&daemon.supervisor);
    return code;
}
