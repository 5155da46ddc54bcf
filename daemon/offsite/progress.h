/* How far the off-site copy has come. The store's pmwal/offsite has it too, with the last head, for
 * commands that run while the daemon is down. That file is there while offsite is set. */
#pragma once

#include "archive/prune.h"
#include "config/settings.h"
#include "offsite/format.h"

struct offsite_progress {
    char remote[DIRECTORY_MAX]; /* empty if there is no copy */
    uint32_t timeline;          /* of its end; 0 until something is there */
    lsn_t end;
    int64_t time; /* it has all that the store had then; 0 if that is unknown */
    struct sent_wal sent;
    uint32_t waiting_backups;
    lsn_t new_backups; /* those that start from here on wait too */
    bool encrypted;
    bool examined; /* so that is known */
    uint64_t sent_bytes;
    uint64_t failures;
};

/* The head may be NULL, here and below. */
bool progress_write(const char *archive_dir, const struct offsite_progress *progress,
                    Pmwal__OffsiteHead *head, struct error *err);
/* Under settings that name another remote, nothing has been sent. The caller releases the head. */
bool progress_read(const struct settings *settings, struct offsite_progress *progress,
                   Pmwal__OffsiteHead **head, struct error *err);
bool progress_remove(const char *archive_dir, struct error *err);
/* For a remote that has nothing yet. */
struct offsite_progress progress_at_start(const char *remote);
