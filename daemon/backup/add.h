/* The store's part of "backup add". */
#pragma once

#include "backup/record.h"

/* Records the backup as external, if it is of this history and the store has its WAL, for which it
 * waits this long. One of pmwal's own that lies in backup_dir becomes this store's again. */
bool backup_add(const struct backup_env *env, const Pmwal__BackupAddition *addition,
                int64_t patience, struct short_text *id, struct error *err);
