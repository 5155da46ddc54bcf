/* The systemd service, and the wait for it to stream. */
#include <poll.h>

#include "base/text.h"
#include "cli/programs.h"
#include "cli/setup/setup.h"
#include "client/status.h"
#include "config/sandbox.h"
#include "server/socket_link.h"
#include "store/refusal.h"

static bool unit_property(const struct setup *setup, const char *name, struct path *value,
                          struct error *err)
{
    AUTO_FREE char *output = NULL;
    if (!program_run(WORDS("systemctl", "show", "--value", "--property", name, setup->unit.text),
                     &output, err)) {
        error_add_context(err, "could not ask systemd");
        return with_hint(err, "setup needs systemd. Without it, follow \"By hand\" in pmwal's "
                              "getting-started.md.");
    }
    *value = path_format("%s", output);
    return true;
}

bool setup_find_service(struct setup *setup, struct error *err)
{
    struct path state;
    struct path command;
    if (!unit_property(setup, "LoadState", &state, err) ||
        !unit_property(setup, "ExecStart", &command, err) ||
        !unit_property(setup, "User", &setup->service_user, err))
        return false;
    if (strcmp(state.text, "not-found") == 0 || strcmp(state.text, "masked") == 0) {
        fail(err, "systemd's unit %s is %s", setup->unit.text, state.text);
        return with_hint(err, *state.text == 'm' ? "Run \"systemctl unmask\" on it."
                                                 : "Install pmwal's package. After \"cmake "
                                                   "--install\", run \"systemctl daemon-reload\".");
    }
    if (!*command.text || strstr(command.text, setup->file.text))
        return true;
    fail(err, "%s does not read \"%s\"", setup->unit.text, setup->file.text);
    return with_hint(err,
                     "See \"systemctl cat %s\", and set PMWAL_CONFIG_DIR to the directory of "
                     "its settings file.",
                     setup->unit.text);
}

static bool check_sandbox(const struct setup *setup, struct error *err)
{
    AUTO_FREE char *properties = NULL;
    return program_run(WORDS("systemctl", "show", "--property", "PrivateTmp,ProtectHome,BindPaths",
                             setup->unit.text),
                       &properties, err) &&
           sandbox_foresee(&setup->settings, properties, err);
}

/* A daemon that serves the primary is never restarted, since commits may be waiting for it. */
static bool plan_service(struct setup *setup, FILE *plan, struct error *err)
{
    const char *unit = setup->unit.text;
    struct path state;
    struct path at_boot;
    if (!check_sandbox(setup, err) || !unit_property(setup, "ActiveState", &state, err) ||
        !unit_property(setup, "UnitFileState", &at_boot, err))
        return false;
    if (setup->running && (!strcmp(state.text, "inactive") || !strcmp(state.text, "failed"))) {
        fail(err, "a daemon runs on store \"%s\", but not as %s", setup->before.archive_dir, unit);
        return with_hint(err, "Stop it, and run setup again. Commits that depend on it wait "
                              "meanwhile.");
    }
    if (!setup->established)
        setup->service_verb = "restart";
    else if (!setup->running)
        setup->service_verb = "start";
    else if (setup->saves_password || setup->writes_settings || !setup->streaming)
        setup->service_verb = "reload";
    if (strcmp(at_boot.text, "enabled") != 0)
        say_to(plan, "Enable %s, so that it starts at boot.", unit);
    if (setup->service_verb)
        say_to(plan, "%s %s, and wait until it streams.",
               !setup->running      ? "Start"
               : setup->established ? "Reload"
                                    : "Restart",
               unit);
    return true;
}

static bool apply_service(struct setup *setup, struct error *err)
{
    const char *unit = setup->unit.text;
    struct path said;
    struct error cause;
    if (!program_run(WORDS("systemctl", "enable", unit), NULL, err))
        return false;
    if (!setup->service_verb ||
        program_run(WORDS("systemctl", setup->service_verb, unit), NULL, err))
        return setup_await_streaming(setup, err);
    /* A daemon that has no store yet can leave its reason only with systemd. */
    if (refusal_find(setup->settings.archive_dir, &cause))
        *err = cause;
    else if (unit_property(setup, "StatusText", &said, &cause) && *said.text)
        error_set(err, ERROR_OTHER, "%s", said.text);
    if (!*err->hint)
        error_set_hint(err, "See \"journalctl -u %s\".", unit);
    return with_context(err, "could not %s %s", setup->running ? setup->service_verb : "start",
                        unit);
}

const struct setup_step service_step = {"Waiting for the service to stream", plan_service,
                                        apply_service};

static bool daemon_streams(const struct setup *setup, struct error *err)
{
    static const char *const passing[] = {"stopped", "connecting", "stalled", "streaming"};
    struct settings settings;
    if (!settings_load(&(struct settings_source){setup->file.text}, &settings, err))
        return false;
    socket_link_follow(&settings);
    AUTO_CLIENT struct client client = client_for(NULL, &settings);
    AUTO_REPLY Pmwal__Reply *reply = NULL;
    client.timeout = SETUP_ANSWER_TIMEOUT;
    if (!client_status(&client, &reply, err)) {
        err->kind = ERROR_BUSY;
        return false;
    }
    const Pmwal__Status *status = reply->status;
    enum error_kind kind = ERROR_OTHER;
    if (status_streams_from_primary(status))
        return true;
    for (size_t i = 0; i < COUNT_OF(passing); i++)
        kind = strcmp(status->state, passing[i]) == 0 ? ERROR_BUSY : kind;
    fail_as(err, kind, "the daemon's state is \"%s\"%s%s%s", status->state,
            status->from_standby ? ", from a standby" : "", status->n_problems ? ": " : "",
            status->n_problems ? status->problems[0] : "");
    return with_hint(err, "See \"pmwal status -c %s\" and \"journalctl -u %s\".", setup->file.text,
                     setup->unit.text);
}

bool setup_is_streaming(struct setup *setup, struct error *err)
{
    AUTO_RESULT PGresult *row = NULL;
    if (!daemon_streams(setup, err) ||
        !setup_sql(setup,
                   "SELECT state = 'streaming' AND flush_lsn IS NOT NULL, application_name"
                   " FROM pg_stat_replication JOIN pg_replication_slots ON active_pid = pid"
                   " WHERE slot_name = %s",
                   setup->settings.slot, &row, err))
        return false;
    const char *name = PQntuples(row) > 0 ? PQgetvalue(row, 0, 1) : NULL;
    if (name && strcasecmp(name, setup->settings.application_name) != 0) {
        fail(err, "slot \"%s\" is held by \"%s\", and not by \"%s\"", setup->settings.slot, name,
             setup->settings.application_name);
        return with_hint(err, "Take application_name out of primary_conninfo, and restart %s.",
                         setup->unit.text);
    }
    if (column_is_true(row, 0))
        return true;
    fail_as(err, ERROR_BUSY,
            name ? "the daemon has yet to catch up with %s" : "the daemon streams, but not from %s",
            setup->primary.server);
    return with_hint(err, "See \"pmwal status -c %s\".", setup->file.text);
}

bool setup_await_streaming(struct setup *setup, struct error *err)
{
    int64_t deadline = monotonic_ns() + setup->timeout;
    while (!setup_is_streaming(setup, err)) {
        if (err->kind != ERROR_BUSY || monotonic_ns() > deadline)
            return with_context(err, "%s does not stream", setup->unit.text);
        poll(NULL, 0, SETUP_POLL_MS);
    }
    return true;
}
