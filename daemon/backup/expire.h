/* Which backups are kept, and how one goes. Nothing here needs new space. */
#pragma once

#include "backup/record.h"

static inline bool backup_rules_are_set(const struct settings *settings)
{
    return settings->retain_backups != 0 || settings->recovery_window != 0;
}

/* Marks the examined backups that neither retain_backups nor recovery_window keeps. Returns
 * whether the others meet the rules, so that older WAL is of no use. No I/O. */
bool backups_apply_rules(struct backup_set *set, const struct settings *settings, time_t now);
/* Applies the rules, and deletes what has expired and is not in use, or a crash has left. */
bool backups_expire(const struct backup_env *env, struct backup_set *set, struct error *err);
/* ERROR_CONFLICT if it is in use, or another builds on it. An external one's files stay. */
bool backup_delete(const struct backup_env *env, const struct known_backup *backup,
                   struct error *err);
/* Whether the store that the record names is another one, and may still know the backup. */
bool backup_is_anothers(const char *archive_dir, const Pmwal__Backup *record);
/* Removes a backup's directory, and then its unfinished record, whose flock the caller has. */
bool backup_discard(const char *archive_dir, const char *id, const char *directory,
                    struct error *err);

/* The first position that a backup needs, even one that is being taken, or UINT64_MAX. The caller
 * has the state's lock, if there is a state. */
bool backups_oldest_needed(const struct backup_env *env, lsn_t *needed, struct error *err);
