/* Prunes a store as its settings, its backups and its consumers allow: as a job of the daemon, or
 * once for archive-cleanup. */
#pragma once

#include "backup/record.h"
#include "jobs/rescan.h"
#include "store/prune.h"

struct retention_job {
    struct job job; /* wake it after a reload */
    const struct rescan_job *rescan;
};

bool retention_start(struct retention_job *retention, const struct job_env *env,
                     const struct rescan_job *rescan, struct error *err);

/* Whether a setting asks for any pruning. */
bool retention_is_set(const struct settings *settings);
/* Records in the store what these settings keep, so that it also holds while the daemon is down. A
 * failure is only logged: a full disk must not bar a start. */
void retention_record_holds(struct store *store, const struct settings *settings);
/* Prunes. The caller sets the rules' before, consumed, sent, force, dry_run and callback, and this
 * fills in the rest. The state is NULL while the daemon is down. */
bool retention_apply(struct store *store, const struct settings *settings,
                     struct backup_state *backups, struct prune_rules rules,
                     struct prune_result *result, struct error *err);
