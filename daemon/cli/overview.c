#include "cli/overview.h"

#include "base/message_json.h"
#include "client/status.h"

const char *member_name(const struct member *member)
{
    const Pmwal__Status *status = member_status(member);
    return status && *status->application_name ? status->application_name : member->label.text;
}

struct path direct_commit_summary(const Pmwal__DirectCommit *path)
{
    return path_format("%.16s, sent by the %.16s%s%.256s", path->mode, path->sender,
                       *path->reason ? ": " : "", path->reason);
}

const struct member *overview_find(const struct overview *overview, const char *name)
{
    FOR_EACH_MEMBER (member, &overview->group)
        if (member->answered && strcasecmp(member_status(member)->application_name, name) == 0)
            return member;
    return NULL;
}

/* The first daemon with WAL decides which cluster is meant. */
static bool knows_more(const Pmwal__Status *one, const Pmwal__Status *other)
{
    if (*other->system_id && strcmp(one->system_id, other->system_id) != 0)
        return false;
    if (one->timeline != other->timeline)
        return one->timeline > other->timeline;
    if (status_streams_from_primary(one) != status_streams_from_primary(other))
        return status_streams_from_primary(one);
    if (!*one->synchronous_standby_names != !*other->synchronous_standby_names)
        return *one->synchronous_standby_names;
    return status_flushed(one) > status_flushed(other);
}

static bool is_of_cluster(const struct overview *overview, const struct member *member)
{
    return member->answered && strcmp(member_status(member)->system_id,
                                      member_status(overview->reference)->system_id) == 0;
}

uint32_t overview_newest_timeline(const struct overview *overview)
{
    uint32_t newest = 0;
    FOR_EACH_MEMBER (member, &overview->group) {
        const Pmwal__Status *status = member_status(member);
        if (is_of_cluster(overview, member))
            newest = max_u64(newest, status_newest_timeline(status));
    }
    return newest;
}

/* Two daemons of one name count once, since a failover could not tell them apart. */
void overview_set_rule(struct overview *overview, const char *text)
{
    struct error ignored;
    bool valid =
        strlen(text) < sizeof(overview->rule_text) && quorum_parse(text, &overview->rule, &ignored);
    snprintf(overview->rule_text, sizeof(overview->rule_text), "%s", valid ? text : "");
    if (!valid)
        overview->rule = (struct quorum){.needed = 1};
    struct quorum counted = {0};
    FOR_EACH_MEMBER (member, &overview->group) {
        const Pmwal__Status *status = member_status(member);
        if (is_of_cluster(overview, member) &&
            status_is_streaming(status, member_status(overview->reference)->timeline) &&
            quorum_covers(&overview->rule, status->application_name) &&
            !quorum_names(&counted, status->application_name))
            snprintf(counted.names[counted.count++], QUORUM_NAME_SIZE, "%s",
                     status->application_name);
    }
    overview->streaming = counted.count;
}

void overview_take(struct overview *overview, const struct invocation *call)
{
    struct group *group = &overview->group;
    group_init(group, &call->daemons, &call->settings,
               call->daemons.count > 1 ? OVERVIEW_TIMEOUT : 0);
    group_ask(group, EMPTY_REQUEST(STATUS, status), PMWAL__REPLY__KIND_STATUS, NULL, NULL);
    const struct member *best = NULL;
    FOR_EACH_MEMBER (member, group)
        if (member->answered && (!best || knows_more(member_status(member), member_status(best))))
            best = member;
    overview->reference = best;
    overview_set_rule(overview, best ? member_status(best)->synchronous_standby_names : "");
}

void overview_close(struct overview *overview)
{
    group_close(&overview->group);
}

int overview_may_fail(const struct overview *overview)
{
    return (int)overview->streaming - (int)min_u64(overview->rule.needed, INT_MAX);
}

struct path overview_summary(const struct overview *overview)
{
    if (!*overview->rule_text)
        return path_format("the primary's synchronous_standby_names is empty, or unknown");
    int spare = overview_may_fail(overview);
    struct path verdict = spare > 0 ? path_format("so %d more may fail", spare)
                          : spare == 0
                              ? path_format("so no more may fail")
                              : path_format("but a commit needs %zu", overview->rule.needed);
    return path_format("%.500s: %zu known to stream, %s", overview->rule_text, overview->streaming,
                       verdict.text);
}

json_t *overview_json(const struct overview *overview)
{
    bool known = *overview->rule_text;
    json_t *daemons = json_array();
    FOR_EACH_MEMBER (member, &overview->group) {
        const Pmwal__Status *status = member_status(member);
        json_array_append_new(daemons,
                              json_pack("{so so so?}", "server", json_text(member->label.text),
                                        "error", json_text(status ? NULL : member->error.message),
                                        "status", status ? message_to_json(&status->base) : NULL));
    }
    return json_pack("{so so? so? so? so}", "rule", json_text(known ? overview->rule_text : NULL),
                     "needed", known ? json_integer((json_int_t)overview->rule.needed) : NULL,
                     "streaming", known ? json_integer((json_int_t)overview->streaming) : NULL,
                     "may_fail", known ? json_integer(overview_may_fail(overview)) : NULL,
                     "daemons", daemons);
}
