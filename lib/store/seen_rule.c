#include "store/seen_rule.h"

const char *seen_rule_at(const struct seen_rule *rule, struct store_wal_end end)
{
    bool outdated = end.timeline > rule->timeline || (rule->limit != 0 && end.end > rule->limit);
    return outdated || rule->names[sizeof(rule->names) - 1] != '\0' ? "" : rule->names;
}

struct seen_rule seen_rule_new(const char *names, uint32_t timeline)
{
    struct seen_rule rule = {0};
    if (*names && strlen(names) < sizeof(rule.names)) {
        rule.timeline = timeline;
        memcpy(rule.names, names, strlen(names));
    }
    return rule;
}

struct seen_rule seen_rule_limited(struct seen_rule rule, lsn_t end)
{
    if (rule.timeline != 0 && rule.limit == 0)
        rule.limit = max_u64(end, 1);
    return rule;
}
