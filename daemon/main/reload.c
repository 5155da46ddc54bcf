/* Applies changed settings to the running daemon. */
#include "config/redirect.h"
#include "jobs/forwarder.h"
#include "jobs/keeper.h"
#include "jobs/retention.h"
#include "main/daemon.h"
#include "server/server.h"

struct names {
    char text[sizeof(((struct daemon *)NULL)->awaiting_restart)];
};

static void add_name(struct names *names, const char *name)
{
    size_t used = strlen(names->text);
    snprintf(names->text + used, sizeof(names->text) - used, "%s%s", used ? ", " : "", name);
}

/* Lists what differs by when it takes effect, and undoes what needs a restart. */
static void sort_changes(const struct settings *current, struct settings *next,
                         struct names changed[])
{
    for (const struct setting *row = setting_table; row->name; row++) {
        if (memcmp(setting_field(row, current), setting_field(row, next), row->size) == 0)
            continue;
        add_name(&changed[row->change], row->name);
        if (row->change == CHANGE_ON_RESTART)
            memcpy(setting_field(row, next), setting_field(row, current), row->size);
    }
}

bool daemon_awaits_restart(struct daemon *daemon, struct error *warning)
{
    HOLD(&daemon->lock);
    if (!daemon->awaiting_restart[0])
        return false;
    error_set(warning, ERROR_OTHER, "these changed settings need a restart: %s",
              daemon->awaiting_restart);
    return true;
}

static void publish(struct daemon *daemon, const struct settings *next, const struct names *waiting)
{
    HOLD(&daemon->lock);
    daemon->settings = *next;
    memcpy(daemon->awaiting_restart, waiting->text, sizeof(waiting->text));
}

static bool tell_parts(struct daemon *daemon, const struct settings *next, struct error *err)
{
    log_set_level(next->log_level);
    store_set_compression(daemon->store, next->compression);
    retention_record_holds(daemon->store, next);
    bool redirected = redirect_load(daemon, err);
    if (daemon->receiver)
        receiver_wake(daemon->receiver);
    keeper_reload(daemon->keeper);
    forwarder_reload(daemon->forwarder);
    return server_reload(daemon->server, err) && redirected;
}

void daemon_reload(struct daemon *daemon, const struct settings_source *source)
{
    struct settings next;
    struct error err;
    struct names changed[CHANGE_ON_RESTART + 1] = {0};
    if (!settings_load(source, &next, &err)) {
        error_add_context(&err, "could not reload, and kept the old settings");
        problem_set(daemon->problems, TOPIC_SETTINGS, &err);
        return;
    }
    sort_changes(&daemon->settings, &next, changed);
    publish(daemon, &next, &changed[CHANGE_ON_RESTART]);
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
    if (daemon_awaits_restart(daemon, &err))
        log_report(LEVEL_WARNING, &err);
    log_message(LEVEL_INFO, "reloaded the settings");
}
