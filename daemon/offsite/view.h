/* An off-site copy as a read-only store, as it was at one moment.
 *
 * The store lies in a scratch directory, and has a control file, a catalog and the records of the
 * backups. Its files are downloaded as they are opened. So the store's own rules tell the end of
 * WAL from a gap, and go by the heads alone: a failed download can never make a file absent. */
#pragma once

#include "base/scratch.h"
#include "offsite/supply.h"
#include "store/store.h"

struct offsite_view {
    struct remote remote;
    struct combination combination;
    struct supply *supply;
    struct scratch scratch;
    int64_t opened; /* by monotonic_ns */

    struct path name;
    struct path config;
    struct file_supply files;
    atomic_size_t holders;
};

#define AUTO_VIEW CLEANUP(offsite_view_release)

/* Reading the heads may take this long; 0 for no limit. It never fails with ERROR_ABSENT. */
bool offsite_view_open(const struct remote *remote, struct leader_choice choice, int64_t timeout,
                       struct offsite_view **view, struct error *err);
/* For another thread, which releases it too. */
struct offsite_view *offsite_view_share(struct offsite_view *view);
void offsite_view_release(struct offsite_view **view);

/* Each thread opens one of its own. The view must outlive it. */
bool offsite_view_store(struct offsite_view *view, struct store **store, struct error *err);
/* Where a backup's files lie, as rclone names it. */
struct path offsite_view_backup_path(const struct offsite_view *view, const char *id);
/* Starts on the WAL that the backup needs, if there is such a backup. */
void offsite_view_expect_restore(struct offsite_view *view, const char *id);
/* Streams a backup's file. It then fails with ERROR_DAMAGE unless that had the recorded digest. */
bool offsite_view_read_backup(const struct offsite_view *view, const char *id, const char *file,
                              bool (*take)(void *context, const void *data, size_t size,
                                           struct error *err),
                              void *context, struct error *err);
