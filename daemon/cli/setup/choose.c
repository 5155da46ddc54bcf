/* Which settings file is for this primary, and what it should say. A daemon is never turned from
 * one server to another, since the first may be waiting for it. */
#include <ctype.h>

#include "cli/setup/setup.h"
#include "client/status.h"
#include "config/syntax.h"
#include "server/socket_link.h"
#include "store/control.h"

#define STORES "/var/lib/pmwal"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"

/* What a file is to this primary. Among several files, a later kind is the better one. */
enum claim {
    CLAIM_NONE,     /* it serves another cluster */
    CLAIM_UNUSED,   /* it has never reached a server, and names none or another */
    CLAIM_OUTDATED, /* it names this address, but its store is another cluster's */
    CLAIM_RETIRED,  /* the same, and that store is closed */
    CLAIM_BEGUN,    /* it names this address, and has yet to reach it */
    CLAIM_ALIASED,  /* it seems to serve this primary under another address, or else its clone */
    CLAIM_SERVING,
};

struct candidate {
    struct cluster_name name;
    struct settings settings;
    enum claim claim;
    bool running;
    bool streaming;
    bool retired;
};

/* A store that does not exist has a control of zeros. */
static bool read_control(const char *directory, struct control *control, struct error *err)
{
    *control = (struct control){0};
    return !*directory || control_read(directory, control, err) || err->kind == ERROR_ABSENT;
}

static bool is_bound(const struct control *control)
{
    return control->owner.cluster.segment_size != 0;
}

static bool ask_daemon(struct candidate *candidate, bool for_state, struct error *err)
{
    struct settings settings = candidate->settings;
    socket_link_follow(&settings);
    AUTO_CLIENT struct client client = client_for(NULL, &settings);
    AUTO_REPLY Pmwal__Reply *reply = NULL;
    client.timeout = SETUP_ANSWER_TIMEOUT;
    candidate->running = *settings.archive_dir && !client_is_offline(&client);
    if (candidate->running && for_state && !client_status(&client, &reply, err))
        return false;
    candidate->streaming = reply && strcmp(reply->status->state, "streaming") == 0;
    return true;
}

/* A clone of the primary has its system identifier, and may have its slots too. */
static bool streams_from_here(struct setup *setup, struct candidate *candidate, bool addressed,
                              bool *serving, struct error *err)
{
    AUTO_RESULT PGresult *slot = NULL;
    if (!setup_sql(setup, "SELECT active FROM pg_replication_slots WHERE slot_name = %s",
                   candidate->settings.slot, &slot, err))
        return false;
    *serving = addressed || (candidate->streaming ? column_is_true(slot, 0) : PQntuples(slot) > 0);
    return true;
}

static bool examine(struct setup *setup, struct candidate *candidate, struct error *err)
{
    struct path file = cluster_file(candidate->name.text, "conf");
    struct settings_source source = {path_is_missing(file.text) ? NULL : file.text};
    const struct settings *settings = &candidate->settings;
    struct control control;
    if (!settings_load(&source, &candidate->settings, err) ||
        !read_control(settings->archive_dir, &control, err))
        return false;
    bool addressed = *settings->archive_dir &&
                     (*settings->primary_conninfo || is_bound(&control)) && settings->stream &&
                     setup_is_primary_address(setup, settings->primary_conninfo);
    bool serving = false;
    candidate->retired = control.retired;
    bool same_cluster = is_bound(&control) && !control.retired &&
                        control.owner.cluster.system_id == setup->system_id;
    if (!ask_daemon(candidate, same_cluster, err) ||
        (same_cluster && !streams_from_here(setup, candidate, addressed, &serving, err)))
        return false;
    if (serving)
        candidate->claim = addressed ? CLAIM_SERVING : CLAIM_ALIASED;
    else if (control.retired)
        candidate->claim = addressed ? CLAIM_RETIRED : CLAIM_NONE;
    else if (is_bound(&control))
        candidate->claim = addressed ? CLAIM_OUTDATED : CLAIM_NONE;
    else
        candidate->claim = addressed ? CLAIM_BEGUN : CLAIM_UNUSED;
    return true;
}

/* "sales" for Debian's cluster "15/sales". Failing that, the primary's address. */
static struct cluster_name invent_name(const struct setup *setup)
{
    struct cluster_name name;
    const char *slash = strrchr(setup->cluster_name.text, '/');
    const char *own = slash ? slash + 1 : setup->cluster_name.text;
    if (isalnum((unsigned char)*own) && !own[strspn(own, NAME_CHARACTERS)] &&
        strcmp(own, "main") != 0 && path_is_missing(cluster_file(own, "conf").text)) {
        snprintf(name.text, sizeof(name.text), "%.100s", own);
        return name;
    }
    const char *host = PQhost(setup->primary.pg);
    snprintf(name.text, sizeof(name.text), "%.100s-%s",
             isalnum((unsigned char)*host) ? host : "local", PQport(setup->primary.pg));
    for (char *c = name.text; *(c += strspn(c, NAME_CHARACTERS));)
        *c = '-';
    return name;
}

static bool find_candidate(struct setup *setup, const struct cluster_names *names,
                           struct candidate *best, struct error *err)
{
    const char *given = option_value(setup->call, "name");
    if (given && (!isalnum((unsigned char)*given) || given[strspn(given, NAME_CHARACTERS)] ||
                  strlen(given) > 100))
        return fail(err, "--name takes up to 100 letters, digits, \"_\", \"-\" and \".\"");
    snprintf(best->name.text, sizeof(best->name.text), "%s", given ? given : DEFAULT_CLUSTER);
    if (!examine(setup, best, err))
        return false;
    if (given)
        return true;
    FOR_EACH (name, names) {
        struct candidate other = {*name};
        if (!examine(setup, &other, err))
            return with_hint(err, "Correct that, or say with --name which file is this primary's.");
        if (other.claim > best->claim && other.claim > CLAIM_UNUSED)
            *best = other;
    }
    bool blank = !*best->settings.primary_conninfo && best->settings.stream && !best->running;
    if (best->claim > CLAIM_UNUSED || (best->claim == CLAIM_UNUSED && blank))
        return true;
    *best = (struct candidate){invent_name(setup)};
    return examine(setup, best, err);
}

static bool check_claim(const struct setup *setup, const struct candidate *chosen,
                        struct error *err)
{
    if (chosen->retired || (chosen->claim != CLAIM_NONE && chosen->claim != CLAIM_OUTDATED))
        return true;
    fail(err, "\"%s\" has the store \"%s\", which serves another cluster than that at %s",
         setup->file.text, chosen->settings.archive_dir, setup->primary.server);
    return with_hint(
        err,
        "If this cluster replaces that one, as after pg_upgrade, run \"pmwal retire -c "
        "%s\" and then setup again. Else give it a --name of its own.",
        setup->file.text);
}

/* Beside the retired one, and named after the version: main-17. */
static bool name_next_store(const struct setup *setup, struct path *next, struct error *err)
{
    const char *old = setup->before.archive_dir;
    const char *dash = strrchr(old, '-');
    int stem = (int)strlen(old);
    struct control control;
    if (dash && strlen(dash) == strlen("-17") && isdigit(dash[1]) && isdigit(dash[2]))
        stem = (int)(dash - old);
    *next = path_format("%.*s-%d", stem, old, setup->major_version);
    for (int nth = 2; read_control(next->text, &control, err); nth++) {
        if (!is_bound(&control) && !control.retired)
            return true;
        *next = path_format("%.*s-%d.%d", stem, old, setup->major_version, nth);
    }
    return false;
}

static bool assign(struct setup *setup, const char *name, const char *value, struct error *err)
{
    const struct setting *setting;
    return setting_find(name, &setting, err) &&
           setting_assign(setting, value, NULL, &setup->settings, err);
}

static bool assign_given(struct setup *setup, struct error *err)
{
    const struct settings_source *source = &setup->call->source;
    for (size_t i = 0; i < source->override_count; i++)
        if (!assign(setup, source->overrides[i].setting->name, source->overrides[i].value, err))
            return false;
    return true;
}

/* A connection string that already leads to this primary is the operator's, and stays. */
static bool propose_conninfo(struct setup *setup, struct error *err)
{
    const char *old = setup->before.primary_conninfo;
    const char *given = option_value(setup->call, "role");
    bool stays = setup->established || (*old && setup_is_primary_address(setup, old));
    AUTO_FREE char *user = stays ? conninfo_value(old, "user") : NULL;
    if (stays && (given ? user && strcmp(given, user) == 0 : user || setup->established))
        return true;
    AUTO_FREE char *conninfo =
        conninfo_without_secrets(stays ? old : setup->address,
                                 &(struct conninfo_overrides){.user = given ? given : "pmwal"});
    return conninfo ? assign(setup, "primary_conninfo", conninfo, err) : fail_memory(err);
}

static bool propose_settings(struct setup *setup, struct error *err)
{
    bool is_default = strcmp(setup->name.text, DEFAULT_CLUSTER) == 0;
    struct path store = path_format(STORES "/%s", is_default ? "main" : setup->name.text);
    if (setup->store_retired && !name_next_store(setup, &store, err))
        return false;
    if ((setup->store_retired || !*setup->settings.archive_dir) &&
        !assign(setup, "archive_dir", store.text, err))
        return false;
    if ((setup->store_retired || !(setup->established || *setup->settings.backup_bindir)) &&
        !assign(setup, "backup_bindir", setup->bindir.text, err))
        return false;
    if (!propose_conninfo(setup, err) || !assign_given(setup, err))
        return false;
    AUTO_FREE char *user = conninfo_value(setup->settings.primary_conninfo, "user");
    setup->role = path_format("%s", user ? user : "pmwal");
    if (setup->settings.stream)
        return true;
    fail(err, "with stream = off, the daemon of \"%s\" would acknowledge no commit",
         setup->file.text);
    return with_hint(err, "Set stream = on in that file, and run setup again.");
}

/* Missing, or as the package ships it: it names a store, and nothing else. */
static bool file_is_new(const struct setup *setup)
{
    AUTO_FREE char *text = NULL;
    struct assignment line;
    struct error ignored;
    if (!setup_read_file(setup->file.text, &text, &ignored))
        return false;
    for (char *rest = text; rest;)
        if (!syntax_parse_line(strsep(&rest, "\r\n"), &line, &ignored) ||
            (line.name && strcasecmp(line.name, "archive_dir") != 0))
            return false;
    return true;
}

static bool is_not_wal(void *context, const char *name, struct error *err)
{
    (void)context;
    return strspn(name, "0123456789ABCDEF") < 24 || fail(err, "it holds WAL");
}

/* Without these the archive grows until commits wait. WAL that was there before may be needed by
 * backups that the store does not know, so it gets no rule unasked. */
static bool propose_backups(struct setup *setup, struct error *err)
{
    const char *store = setup->settings.archive_dir;
    if (option_given(setup->call, "no-backup") || setup->store_bound || !file_is_new(setup) ||
        (!path_is_missing(store) && !directory_each(store, is_not_wal, NULL, err)))
        return true;
    return assign(setup, "backup_interval", "7d", err) &&
           assign(setup, "retain_backups", "2", err) && assign_given(setup, err);
}

static bool check_store(struct setup *setup, const struct cluster_names *names, struct error *err)
{
    const char *directory = setup->settings.archive_dir;
    struct control control;
    if (!read_control(directory, &control, err))
        return false;
    setup->store_bound = is_bound(&control);
    if (control.retired ||
        (setup->store_bound && control.owner.cluster.system_id != setup->system_id)) {
        fail(err, "store \"%s\" %s", directory,
             control.retired ? "is retired" : "belongs to another cluster");
        return with_hint(err, "Give -D a new directory.");
    }
    FOR_EACH (name, names) {
        struct path file = cluster_file(name->text, "conf");
        struct settings other;
        struct error mistake; /* what comes before it still counts */
        settings_load(&(struct settings_source){file.text}, &other, &mistake);
        if (!setup->established && strcmp(name->text, setup->name.text) != 0 &&
            strcmp(other.archive_dir, directory) == 0) {
            fail(err, "store \"%s\" is already that of \"%s\"", directory, file.text);
            return with_hint(err, "Give -D a new directory, or --name %s.", name->text);
        }
    }
    return true;
}

/* Two daemons on one slot would release each other's WAL, and under one name either could
 * acknowledge for the other. */
static bool check_names_are_free(struct setup *setup, struct error *err)
{
    const struct settings *settings = &setup->settings;
    AUTO_RESULT PGresult *slot = NULL;
    AUTO_RESULT PGresult *namesake = NULL;
    if (setup->established)
        return true;
    if (!setup_sql(setup, "SELECT active FROM pg_replication_slots WHERE slot_name = %s",
                   settings->slot, &slot, err) ||
        !setup_sql(setup,
                   "SELECT FROM pg_stat_replication WHERE lower(application_name) = lower(%s)",
                   settings->application_name, &namesake, err))
        return false;
    if (column_is_true(slot, 0) || PQntuples(namesake) > 0) {
        fail(err, "another client already streams from %s %s \"%s\"", setup->primary.server,
             column_is_true(slot, 0) ? "on slot" : "as",
             column_is_true(slot, 0) ? settings->slot : settings->application_name);
        return with_hint(err, "Stop it, or give this daemon a --slot and an --application-name of "
                              "its own.");
    }
    if (PQntuples(slot) == 0 || setup->store_bound || option_given(setup->call, "slot"))
        return true;
    fail(err, "%s already has a slot \"%s\", which may keep WAL for another store",
         setup->primary.server, settings->slot);
    return with_hint(
        err,
        "If that store is this one, mount it. If it is gone, take the slot over with "
        "--slot %s. Else give this daemon a --slot and an --application-name of its own.",
        settings->slot);
}

bool setup_choose_cluster(struct setup *setup, struct error *err)
{
    AUTO_ARRAY struct cluster_names names = {0};
    struct candidate chosen = {0};
    if (!clusters_list(&names, err) || !find_candidate(setup, &names, &chosen, err))
        return false;
    const char *name = chosen.name.text;
    if (strcmp(name, RCLONE_NAME) == 0)
        return fail(err, "\"%s.conf\" is kept for rclone: give another --name", name);
    setup->name = chosen.name;
    setup->file = cluster_file(name, "conf");
    setup->passfile = cluster_file(name, "pgpass");
    setup->unit = strcmp(name, DEFAULT_CLUSTER) == 0 ? path_format("pmwal.service")
                                                     : path_format("pmwal@%s.service", name);
    setup->before = setup->settings = chosen.settings;
    setup->running = chosen.running;
    setup->streaming = chosen.streaming;
    setup->established = chosen.claim >= CLAIM_ALIASED;
    setup->store_retired = chosen.retired;
    return check_claim(setup, &chosen, err) && propose_settings(setup, err) &&
           check_store(setup, &names, err) && propose_backups(setup, err) &&
           check_names_are_free(setup, err);
}
