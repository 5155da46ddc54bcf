#include "upkeep/retention.h"

#include "daemon.h"
#include "serve/server.h"
#include "text.h"

bool retention_apply(struct daemon *daemon, struct store *store, const struct settings *settings,
                     struct prune_rules rules, struct prune_result *result, struct error *err)
{
    *result = (struct prune_result){0};
    rules.retain_time = settings->retain_time;
    rules.retain_size = settings->retain_size;
    rules.forwarding = settings->forward_command[0] != '\0';
    bool pruned = server_oldest_needed(daemon ? daemon->server : NULL, settings->archive_dir,
                                       &rules.consumed, err) &&
                  store_prune(store, &rules, result, err);
    if (daemon && !rules.dry_run && result->files > 0)
        log_message(LEVEL_INFO, "pruned %" PRIu64 " file%s, %s", result->files,
                    result->files == 1 ? "" : "s", format_size(result->bytes).text);
    return pruned;
}
