/* Whether a failover by Patroni would keep pmwal's promise. */
#include <strings.h>

#include "base/json.h"
#include "cli/check/check.h"
#include "cli/check/patroni_nodes.h"

#define EDIT "With \"patronictl edit-config\", "
/* A limit above this lets any replica try. */
#define LAG_UNLIMITED ((json_int_t)(1024 * GIB))

/* Patroni takes booleans in several spellings, and synchronous_mode may also be "quorum". */
static bool is_on(const json_t *value)
{
    static const char *const words[] = {"on", "true", "yes", "1", "quorum"};
    for (size_t i = 0; json_is_string(value) && i < COUNT_OF(words); i++)
        if (strcasecmp(json_string_value(value), words[i]) == 0)
            return true;
    return json_is_true(value) || json_integer_value(value) == 1;
}

static void check_mode(struct findings *findings, const json_t *config)
{
    if (is_on(json_object_get(config, "synchronous_mode"))) {
        found(findings, "patroni", SEVERITY_CRITICAL,
              "synchronous_mode is on, so Patroni overwrites synchronous_standby_names without "
              "pmwal");
        fix_by(findings, EDIT "set synchronous_mode to false. Then restart Patroni on each node.");
    }
    if (json_integer_at(config, "maximum_lag_on_failover") < LAG_UNLIMITED) {
        found(findings, "patroni", SEVERITY_NOTE,
              "maximum_lag_on_failover bars a lagging replica that pmwal could bring up to date");
        fix_by(findings, EDIT "set it to 4611686018427387904.");
    }
}

static bool is_ignored(const json_t *config, const char *slot)
{
    size_t i;
    const json_t *rule;
    json_array_foreach (json_object_get(config, "ignore_slots"), i, rule) {
        const char *name = json_text_at(rule, "name");
        if ((!*name || strcmp(name, slot) == 0) &&
            strcmp(json_text_at(rule, "type"), "logical") != 0 &&
            !*json_text_at(rule, "database") && !*json_text_at(rule, "plugin"))
            return true;
    }
    return false;
}

static void check_declared(struct findings *findings, const json_t *config, const char *slot)
{
    const json_t *use_slots = json_object_get(json_object_get(config, "postgresql"), "use_slots");
    bool declared =
        json_object_get(json_object_get(config, "slots"), slot) && (!use_slots || is_on(use_slots));
    if (declared || is_ignored(config, slot))
        return;
    found(findings, "patroni", SEVERITY_WARNING,
          "slot \"%s\" is not declared, so Patroni drops it whenever pmwal disconnects", slot);
    fix_by(findings, EDIT "add slots: {%s: {type: physical}}, and keep use_slots on.", slot);
}

/* The hook's text may hold a password, so no finding shows it. */
static bool check_hook(struct findings *findings, const char *hook, const char *where)
{
    if (strstr(hook, " promote") && strstr(hook, "--no-promote"))
        return true;
    if (!*hook)
        found(findings, "patroni", SEVERITY_CRITICAL,
              "%s has no pre_promote hook, so a failover loses acknowledged commits", where);
    else if (strstr(hook, "pmwal promote"))
        found(findings, "patroni", SEVERITY_CRITICAL,
              "the pre_promote hook of %s lacks --no-promote, so Patroni's own promotion fails",
              where);
    else
        found(findings, "patroni", SEVERITY_WARNING,
              "the pre_promote hook of %s is not seen to run \"pmwal promote --no-promote\"",
              where);
    fix_by(findings, "Set postgresql.pre_promote as in pmwal's patroni.yml.");
    return false;
}

static void check_hooks(struct findings *findings, const json_t *config,
                        const struct patroni_nodes *nodes)
{
    const char *shared = json_text_at(json_object_get(config, "postgresql"), "pre_promote");
    bool sound = !*shared || check_hook(findings, shared, "the dynamic configuration");
    FOR_EACH (node, nodes)
        if (node->has_hook || !*shared)
            sound &= check_hook(findings, node->hook.text,
                                path_format("node \"%s\"", node->name.text).text);
    if (!sound)
        return;
    if (*shared) {
        found(findings, "patroni", SEVERITY_OK, "Patroni runs pmwal's hook before it promotes");
    } else if (nodes->count > 0) {
        found(findings, "patroni", SEVERITY_NOTE,
              "each node on this host has its own pre_promote hook; other hosts' cannot be seen");
        fix_by(findings, "Run this check on every node.");
    } else {
        found(findings, "patroni", SEVERITY_WARNING,
              "the dynamic configuration has no pre_promote hook, and no node's own can be seen "
              "from here; without one, a failover loses acknowledged commits");
        fix_by(findings, EDIT "set postgresql.pre_promote as in pmwal's patroni.yml.");
    }
}

/* Every node keeps a copy of the dynamic configuration in its data directory. */
static json_t *read_config(struct checkup *checkup, bool may_read, const char *role,
                           const struct patroni_nodes *nodes)
{
    json_t *config = NULL;
    if (may_read) {
        const PGresult *file = check_row(checkup, "patroni", QUESTION_PATRONI_CONFIG);
        if (!file)
            return NULL;
        config = json_loads(PQgetvalue(file, 0, 0), 0, NULL);
    }
    FOR_EACH (node, nodes)
        if (!config)
            config = json_load_file(path_format("%s/" PATRONI_DYNAMIC_FILE, node->data.text).text,
                                    0, NULL);
    if (!config) {
        found(&checkup->findings, "patroni", SEVERITY_UNKNOWN,
              "Patroni manages the primary, but its " PATRONI_DYNAMIC_FILE " could not be read");
        fix_by(&checkup->findings,
               "On the primary: GRANT EXECUTE ON FUNCTION pg_read_file(text) TO %s;", role);
    }
    return config;
}

void check_patroni(struct checkup *checkup)
{
    AUTO_ARRAY struct patroni_nodes nodes = {0};
    const PGresult *row = check_query(checkup, "patroni", QUESTION_PATRONI);
    if (!row || PQntuples(row) == 0)
        return;
    patroni_find_nodes(strtoull(PQgetvalue(row, 0, 2), NULL, 10), &nodes);
    json_auto_t *config =
        read_config(checkup, *PQgetvalue(row, 0, 0) == 't', PQgetvalue(row, 0, 1), &nodes);
    if (!config)
        return;
    check_hooks(&checkup->findings, config, &nodes);
    FOR_EACH_MEMBER (member, &checkup->overview->group)
        if (member->answered && *member_status(member)->application_name)
            check_declared(&checkup->findings, config, member_status(member)->slot);
    check_mode(&checkup->findings, config);
}
