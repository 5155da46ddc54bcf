/* Makes one history out of a remote's heads.
 *
 * The leader is the head that goes furthest on the newest timeline. Other heads of its history add
 * the files and backups that it lacks. A head of another history is ignored if a failover is known
 * to have left it behind. Otherwise it is a conflict, and the user must name the leader. */
#pragma once

#include "offsite/fetch.h"

/* One store's copy of a file. */
struct offsite_copy {
    struct wal_name name;
    const Pmwal__OffsiteFile *file;
    const char *store_id;
    size_t rank; /* of its head */
};

struct offsite_backup {
    const Pmwal__Backup *record;
    const char *store_id;
};

struct combination {
    const Pmwal__OffsiteHead *leader;
    uint32_t newest_timeline;             /* that any head has met or fenced */
    ARRAY_OF(struct offsite_copy) copies; /* by name; of those with one name, the best is first */
    ARRAY_OF(struct offsite_backup) backups;
    ARRAY_OF(struct wal_name) unlisted; /* the last segment of each unreadable part of an index */
    ARRAY_OF(struct error) warnings;    /* those of kind ERROR_DAMAGE are faults of the remote */

    struct head_set heads; /* these two own what the rest points to */
    ARRAY_OF(struct file_set) files;
};

/* Which store's head is to lead, whatever the others say. */
struct leader_choice {
    const char *store_id; /* NULL for none; its first digits will do */
    bool if_present;      /* ignore the choice if that store has no WAL in the remote */
};

/* It never fails with ERROR_ABSENT. The caller frees the combination in any case. */
bool offsite_combine(const struct remote *remote, struct leader_choice choice, const char *scratch,
                     struct combination *combination, struct error *err);
/* Adds a warning for each store that has WAL and no head. That takes another run of rclone. */
bool combination_note_headless(const struct remote *remote, struct combination *combination,
                               struct error *err);
void combination_free(struct combination *combination);

/* The best copy under this name, or NULL. */
const struct offsite_copy *combination_find(const struct combination *combination,
                                            struct wal_name name);
/* NULL if there is none. */
const struct offsite_backup *combination_find_backup(const struct combination *combination,
                                                     const char *id);
/* Downloads the parts of some copies, each into its store's directory below this one. What has
 * arrived is yet to be checked. */
bool offsite_download_copies(const struct remote *remote, const struct offsite_copy *const *copies,
                             size_t count, const char *directory, struct error *err);
/* Where that puts them. */
struct path offsite_copy_home(const struct offsite_copy *copy, const char *directory);
void offsite_remove_download(const struct offsite_copy *copy, const char *directory);
