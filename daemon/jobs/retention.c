#include "jobs/retention.h"

#include "base/text.h"

static struct prune_holds holds_of(const struct settings *settings)
{
    return (struct prune_holds){settings->retain_time, settings->forward_command[0] != '\0'};
}

void retention_record_holds(struct store *store, const struct settings *settings)
{
    struct prune_holds holds = holds_of(settings);
    struct error err;
    if (!store_record(store, holds, holds, &err))
        log_report(LEVEL_WARNING, &err);
}

/* A command with -D has read no settings file, and none sees what "run --set" was given. */
static bool add_recorded_holds(struct store *store, struct prune_holds *holds, struct error *err)
{
    struct store_status status;
    if (!store_status(store, &status, err))
        return false;
    holds->retain_time = (int64_t)max_u64(holds->retain_time, status.control.holds.retain_time);
    holds->forwarding |= status.control.holds.forwarding;
    return true;
}

bool retention_apply(struct store *store, const struct settings *settings, bool in_daemon,
                     struct prune_rules rules, struct prune_result *result, struct error *err)
{
    struct prune_holds holds = holds_of(settings);
    *result = (struct prune_result){0};
    bool tries_settings = rules.dry_run && rules.before == 0;
    if (!in_daemon && !tries_settings && !add_recorded_holds(store, &holds, err))
        return false;
    rules.retain_time = holds.retain_time;
    rules.retain_size = settings->retain_size;
    rules.forwarding = holds.forwarding;
    bool pruned = store_prune(store, &rules, result, err);
    if (in_daemon && !rules.dry_run && result->files > 0)
        log_message(LEVEL_INFO, "pruned %" PRIu64 " file%s, %s", result->files,
                    result->files == 1 ? "" : "s", format_size(result->bytes).text);
    return pruned;
}
