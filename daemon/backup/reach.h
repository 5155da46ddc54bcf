/* How far the store's WAL can take a backup. Only backup_prove reads any WAL. */
#pragma once

#include "backup/label.h"
#include "backup/record.h"

/* Sets on_current_history and reaches_end, and the fault of a backup that lacks its own WAL. */
bool backups_check_wal(struct store *store, struct backup_set *set, struct error *err);

/* Succeeds if the store has the WAL from the backup's start to its end. ERROR_ABSENT if that may
 * yet arrive, and ERROR_GAP if the store has gone past it. */
bool backup_has_wal(struct store *store, const Pmwal__Backup *backup, struct error *err);
bool backup_is_of_cluster(struct store *store, const struct control_file *control,
                          struct error *err);
/* For a backup that has its WAL: fails with ERROR_CONFLICT if it is of another cluster, or of a
 * copy of this one that has gone its own way. */
bool backup_prove(struct store *store, const Pmwal__Backup *backup,
                  const struct control_file *control, struct error *err);

/* Calls back with each span that a restore can reach, by timeline and position. */
bool backups_each_span(struct store *store, const struct backup_set *set,
                       bool (*visit)(void *context, Pmwal__Span *span, struct error *err),
                       void *context, struct error *err);
