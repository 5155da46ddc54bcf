/* The primary's synchronous_standby_names: the one step that can make commits wait. */
#include <poll.h>
#include <signal.h>

#include "base/text.h"
#include "cli/setup/setup.h"
#include "quorum/rule.h"

#define WITHOUT "give --no-synchronous"

enum rule_column {
    RULE_IN_FORCE,
    RULE_IN_FILES, /* what a reload would bring */
    RULE_ALTERED,  /* that is in postgresql.auto.conf */
    RULE_FIXED,    /* ALTER SYSTEM cannot change it */
    RULE_PATRONI,
};

static bool read_rule(struct setup *setup, PGresult **row, struct error *err)
{
    return setup_sql(
        setup,
        "SELECT s.setting, coalesce(f.setting, ''), f.sourcefile LIKE '%/postgresql.auto.conf',"
        " s.source = 'command line' OR current_setting('allow_alter_system', true) = 'off',"
        " (pg_stat_file('patroni.dynamic.json', true)).size IS NOT NULL"
        " FROM pg_settings s LEFT JOIN pg_file_settings f ON lower(f.name) = s.name"
        " WHERE s.name = 'synchronous_standby_names' ORDER BY f.seqno DESC LIMIT 1",
        NULL, row, err);
}

/* Were fewer to stream than the rule needs, every commit would hang. The daemon counts as one. */
static bool check_enough_stream(struct setup *setup, const char *text, struct error *err)
{
    const char *own = setup->settings.application_name;
    AUTO_RESULT PGresult *others = NULL;
    struct quorum rule;
    size_t streaming = 1;
    if (!quorum_parse(text, &rule, err))
        return with_hint(err, "Write it as in 'ANY 1 (pmwal, standby1)'.");
    if (!quorum_covers(&rule, own)) {
        fail(err, "'%s' does not name \"%s\"", text, own);
        return with_hint(err, "Add it to --standby-names, or " WITHOUT ".");
    }
    if (!setup_sql(setup,
                   "SELECT application_name FROM pg_stat_replication WHERE state = 'streaming'"
                   " AND flush_lsn IS NOT NULL AND lower(application_name) <> lower(%s)",
                   own, &others, err))
        return false;
    for (int i = 0; i < PQntuples(others); i++)
        streaming += quorum_covers(&rule, PQgetvalue(others, i, 0));
    if (streaming >= rule.needed)
        return true;
    fail(err, "'%s' needs %zu standbys and only %zu would stream, so every commit would wait", text,
         rule.needed, streaming);
    return with_hint(err, "Here, " WITHOUT ". Give --standby-names when you set up the last one.");
}

static bool check_rule_can_change(const struct setup *setup, const PGresult *row, struct error *err)
{
    if (column_is_true(row, RULE_PATRONI)) {
        fail(err, "Patroni manages the settings of %s", setup->primary.server);
        return with_hint(err, "Here, " WITHOUT ". Then follow pmwal's patroni.md.");
    }
    if (column_is_true(row, RULE_FIXED)) {
        fail(err, "ALTER SYSTEM cannot set synchronous_standby_names on %s", setup->primary.server);
        return with_hint(err,
                         "Here, " WITHOUT ". Then set it where that server's settings are kept.");
    }
    if (strcmp(PQgetvalue(row, 0, RULE_IN_FORCE), PQgetvalue(row, 0, RULE_IN_FILES)) == 0)
        return true;
    fail(err, "synchronous_standby_names is '%s', but a reload would make it '%s'",
         PQgetvalue(row, 0, RULE_IN_FORCE), PQgetvalue(row, 0, RULE_IN_FILES));
    return with_hint(err, "Reload the primary, or undo that edit. Then run setup again.");
}

static bool plan_synchronous(struct setup *setup, FILE *plan, struct error *err)
{
    const char *own = setup->settings.application_name;
    const char *asked = option_value(setup->call, "standby-names");
    AUTO_RESULT PGresult *row = NULL;
    struct quorum rule;
    struct error too_long; /* The server has accepted it, so the names that fit are right. */
    if (option_given(setup->call, "no-synchronous"))
        return true;
    if (!read_rule(setup, &row, err))
        return false;
    const char *old = PQgetvalue(row, 0, RULE_IN_FORCE);
    quorum_parse(old, &rule, &too_long);
    if (asked ? *old && strcmp(asked, old) == 0 : quorum_covers(&rule, own))
        return true;
    if (!asked && rule.count > 0) {
        fail(err, "synchronous_standby_names is '%s', and setup does not replace that unasked",
             old);
        return with_hint(err,
                         "Give the whole new value with --standby-names. Under 'ANY 1 (%s, ...)' "
                         "commits wait for one of them, and under 'ANY 2' for two. Or " WITHOUT ".",
                         quorum_spell(own).text);
    }
    setup->old_rule = strdup(old);
    setup->new_rule = strdup(asked ? asked : quorum_spell(own).text);
    if (!setup->old_rule || !setup->new_rule)
        return fail_memory(err);
    if (!check_rule_can_change(setup, row, err) ||
        !check_enough_stream(setup, setup->new_rule, err))
        return false;
    say_to(plan, "Change synchronous_standby_names from '%s' to '%s', and reload the primary.", old,
           setup->new_rule);
    say_to(plan, "    From then on, commits wait while too few of those are up.");
    return true;
}

/* NULL takes the setting out of postgresql.auto.conf. */
static bool set_rule(struct setup *setup, const char *rule, struct error *err)
{
    return setup_sql(setup,
                     rule ? "ALTER SYSTEM SET synchronous_standby_names = %s"
                          : "ALTER SYSTEM RESET synchronous_standby_names",
                     rule, NULL, err) &&
           setup_sql(setup, "SELECT pg_reload_conf()", NULL, NULL, err);
}

static bool rule_is_met(struct setup *setup, struct error *err)
{
    AUTO_RESULT PGresult *row = NULL;
    struct quorum rule;
    if (!quorum_parse(setup->new_rule, &rule, err) || !setup_is_streaming(setup, err) ||
        !setup_sql(setup,
                   "SELECT bool_or(lower(application_name) = lower(%s) AND sync_state <> 'async'),"
                   " count(*) FILTER (WHERE sync_state IN ('sync', 'quorum')),"
                   " current_setting('synchronous_standby_names') FROM pg_stat_replication",
                   setup->settings.application_name, &row, err))
        return false;
    if (strcmp(PQgetvalue(row, 0, 2), setup->new_rule) != 0) {
        fail_as(err, ERROR_BUSY, "the primary did not take the new synchronous_standby_names");
        return with_hint(err, "Its log, or the view pg_file_settings, shows what stops a reload.");
    }
    return (column_is_true(row, 0) && strtoul(PQgetvalue(row, 0, 1), NULL, 10) >= rule.needed) ||
           fail_as(err, ERROR_BUSY, "too few of the standbys in '%s' became synchronous",
                   setup->new_rule);
}

static bool await_rule(struct setup *setup, const sigset_t *interruptions, struct error *err)
{
    int64_t deadline = monotonic_ns() + setup->timeout;
    while (!rule_is_met(setup, err)) {
        if (err->kind != ERROR_BUSY || monotonic_ns() > deadline)
            return false;
        if (sigtimedwait(interruptions, NULL, &(struct timespec){0, SETUP_POLL_MS * NS_PER_MS}) > 0)
            return fail(err, "interrupted");
    }
    return true;
}

static bool try_rule(struct setup *setup, bool was_altered, const sigset_t *interruptions,
                     struct error *err)
{
    struct error second;
    if (set_rule(setup, setup->new_rule, err) && await_rule(setup, interruptions, err))
        return true;
    if (set_rule(setup, was_altered ? setup->old_rule : NULL, &second))
        return with_context(err, "put synchronous_standby_names back to '%s'", setup->old_rule);
    error_add_context(err, "commits may be waiting under '%s'", setup->new_rule);
    return with_hint(err,
                     "setup could not undo that (%.200s). If they are, set "
                     "synchronous_standby_names back to '%.100s' and reload.",
                     second.message, setup->old_rule);
}

/* The plan may have waited long for its answer, so all is looked at again. */
static bool apply_synchronous(struct setup *setup, struct error *err)
{
    AUTO_RESULT PGresult *row = NULL;
    sigset_t interruptions;
    sigset_t usual;
    if (!setup_await_streaming(setup, err) || !read_rule(setup, &row, err) ||
        !check_rule_can_change(setup, row, err) ||
        !check_enough_stream(setup, setup->new_rule, err))
        return false;
    if (strcmp(PQgetvalue(row, 0, RULE_IN_FORCE), setup->old_rule) != 0)
        return fail(err, "synchronous_standby_names has meanwhile become '%s'",
                    PQgetvalue(row, 0, RULE_IN_FORCE));
    /* Ctrl-C, or a closed terminal, must not leave a rule that is not met. */
    sigemptyset(&interruptions);
    sigaddset(&interruptions, SIGINT);
    sigaddset(&interruptions, SIGTERM);
    sigaddset(&interruptions, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &interruptions, &usual);
    bool met = try_rule(setup, column_is_true(row, RULE_ALTERED), &interruptions, err);
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    return met;
}

const struct setup_step synchronous_step = {"Making it synchronous", plan_synchronous,
                                            apply_synchronous};
