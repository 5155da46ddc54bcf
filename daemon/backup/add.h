/* The store's part of "backup add". */
#pragma once

#include "backup/record.h"

/* Records the backup as external, if it is of this history and the store has its WAL. One of
 * pmwal's own that lies in backup_dir becomes this store's again. */
bool backup_add(const struct backup_env *env, const Pmwal__BackupAddition *addition,
                struct short_text *id, struct error *err);
