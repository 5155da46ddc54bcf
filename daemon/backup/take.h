/* Takes a backup with pg_basebackup. It counts only once it matches its manifest, is durable, and
 * has its WAL in the store. A failure leaves nothing behind. */
#pragma once

#include "backup/record.h"
#include "config/conninfo.h"

struct backup_request {
    const struct backup_env *env;
    const struct conninfo_overrides *overrides;
    const Pmwal__BackupOrder *order;
    int cancel_fd; /* it gives up once this is readable */
    /* Called several times a second. A failure ends the backup. */
    bool (*report)(void *context, Pmwal__BackupProgress *progress, struct error *err);
    void *context;
};

/* One at a time: beside another it fails with ERROR_CONFLICT. It lowers the calling thread's
 * priority for good. */
bool backup_take(const struct backup_request *request, struct short_text *id, struct error *err);
