/* Applies changed settings to the running daemon. */
#include "config/passfile.h"
#include "config/redirect.h"
#include "config/sandbox.h"
#include "main/internal.h"
#include "server/server.h"

static bool tell_parts(struct daemon *daemon, const struct settings *next, struct error *err)
{
    log_set_level(next->log_level);
    store_set_compression(daemon->store, next->compression);
    retention_record_holds(daemon->store, next);
    bool redirected = redirect_load(&daemon->settings, err);
    if (daemon->receiver)
        receiver_wake(daemon->receiver);
    rescan_request(&daemon->rescan);
    backup_job_reload(&daemon->backups);
    job_wake(&daemon->retention.job);
    job_wake(&daemon->primary_watch.job);
    healer_reload(&daemon->healer);
    forwarder_reload(&daemon->forwarder);
    offsite_job_reload(&daemon->offsite);
    return server_reload(daemon->server, err) && redirected;
}

void daemon_reload(struct daemon *daemon, const struct settings_source *source)
{
    struct settings next;
    struct error err;
    struct setting_names changed[CHANGE_ON_RESTART + 1] = {0};
    if (!password_file_reload(source->file, &err) || !settings_load(source, &next, &err) ||
        !sandbox_check(&next, &err)) {
        error_add_context(&err, "could not reload, and kept the old settings");
        problem_set(daemon->problems, TOPIC_SETTINGS, &err);
        return;
    }
    live_settings_update(&daemon->settings, &next, changed);
    if (tell_parts(daemon, &next, &err))
        problem_clear(daemon->problems, TOPIC_SETTINGS);
    else
        problem_set(daemon->problems, TOPIC_SETTINGS, &err);

    if (changed[CHANGE_ON_RELOAD].text[0])
        log_message(LEVEL_INFO, "these changed settings are now in effect: %s",
                    changed[CHANGE_ON_RELOAD].text);
    if (changed[CHANGE_ON_RECONNECT].text[0])
        log_message(LEVEL_INFO, "these changed settings take effect at the next connection: %s",
                    changed[CHANGE_ON_RECONNECT].text);
    if (live_settings_await_restart(&daemon->settings, &err))
        log_report(LEVEL_WARNING, &err);
    log_message(LEVEL_INFO, "reloaded the settings");
}
