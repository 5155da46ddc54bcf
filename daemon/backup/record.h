/* The backups that a store knows. Each has a record in DIR/pmwal/backups, wherever its files are,
 * so that a backup_dir that is out of reach cannot release any WAL. docs/formats.md has the bytes.
 *
 *     ID              the backup counts. A shared flock on it keeps the backup.
 *     ID.unfinished   it is being taken or deleted. Without an flock, a crash has left it.
 *     ID.damaged      a reader has found it damaged, or verify could not read it
 *
 * Only the process that has the store's lock changes these. */
#pragma once

#include <stdatomic.h>

#include "base/text.h"
#include "config/settings.h"
#include "pmwal.pb-c.h"
#include "util/array.h"
#include "wal/history.h"
#include "wal/position.h"

#define KIND_FULL "full"
#define KIND_INCREMENTAL "incremental"
#define KIND_EXTERNAL "external"

#define UNFINISHED ".unfinished"
#define DAMAGED ".damaged"
/* A copy of the record lies beside a backup's files, for a store that has lost its own. */
#define RECORD_COPY "pmwal_backup"
#define MANIFEST_NAME "backup_manifest"

/* What the threads of that process share. */
struct backup_state {
    /* Pruning holds this shared while it reads the records. Changing them takes it exclusively. */
    pthread_rwlock_t lock;
    _Atomic bool taking;
    _Atomic lsn_t taking_from; /* while taking, the WAL that the new backup may need */
    _Atomic bool rules_are_met;
    _Atomic lsn_t unsent_from; /* with offsite, no backup expires that starts from here on */
};

#define BACKUP_STATE_INIT ((struct backup_state){.lock = PTHREAD_RWLOCK_INITIALIZER})

/* Where a store's backups are. The state may be NULL for a reader. */
struct backup_env {
    struct store *store;
    const struct settings *settings;
    struct backup_state *state;
};

static inline void cleanup_rwlock(pthread_rwlock_t **lock)
{
    pthread_rwlock_unlock(*lock);
}

/* Holds the state's lock, by rdlock or wrlock, until the end of the enclosing block. */
#define HOLD_RECORDS(state, how)                                                                   \
    CLEANUP(cleanup_rwlock)                                                                        \
    __attribute__((unused)) pthread_rwlock_t *records =                                            \
        (pthread_rwlock_##how(&(state)->lock), &(state)->lock)

struct known_backup {
    struct short_text id;
    Pmwal__Backup *record; /* an empty one if it is unreadable, which needs all WAL */
    struct path directory;
    struct error fault; /* why it cannot be restored; else its message is empty */
    bool unreadable;

    bool absent;             /* set by backups_check_files: its directory is out of reach */
    bool on_current_history; /* these two by backups_check_wal */
    bool reaches_end;        /* of the store's WAL, with no gap */
    bool expired;            /* by backups_apply_rules */
};

/* By timeline and position, so the newest is last. */
struct backup_set {
    ARRAY_MEMBERS(struct known_backup);
};

#define AUTO_BACKUP_SET CLEANUP(backup_set_free)
#define AUTO_BACKUP_RECORD CLEANUP(backup_record_free)

/* Reads only the store. */
bool backups_load(const char *archive_dir, struct backup_set *set, struct error *err);
void backup_set_free(struct backup_set *set);
void backup_set_sort(struct backup_set *set);
int backup_record_compare(const Pmwal__Backup *a, const Pmwal__Backup *b);
/* ERROR_ABSENT if there is none. */
bool backups_find(const struct backup_set *set, const char *id, struct known_backup **found,
                  struct error *err);
/* Gives the fault of each backup to those that build on it. */
void backups_inherit_faults(struct backup_set *set);

static inline bool backup_is_external(const Pmwal__Backup *record)
{
    return strcmp(record->kind, KIND_EXTERNAL) == 0;
}

/* Whether the history descends from the backup's end. */
static inline bool backup_is_on(const Pmwal__Backup *record, const struct wal_history *history)
{
    const struct wal_branch *branch = wal_history_find(history, record->end_timeline);
    return branch && record->end_lsn <= branch->end;
}

/* Whether, as far as is known, it can restore the last commit. */
static inline bool backup_is_good(const struct known_backup *backup)
{
    return !backup->fault.message[0] && backup->reaches_end;
}

struct path backup_records_directory(const char *archive_dir);
struct path backup_record_path(const char *archive_dir, const char *id, const char *suffix);
/* Where new backups go. */
struct path backup_home(const struct settings *settings);
/* The id for this time. Later tries give others. */
struct short_text backup_id_at(time_t when, int tries);
bool backup_id_is_valid(const char *id);
struct short_text backup_digest_text(uint64_t digest);

/* A record's path for a directory, and back. In the store it is relative, and so moves with it. */
char *backup_recorded_path(const struct settings *settings, char *directory);
struct path backup_record_directory(const char *archive_dir, const Pmwal__Backup *record);
bool backup_record_write(const char *path, const Pmwal__Backup *record, struct error *err);
bool backup_record_read(const char *path, Pmwal__Backup **record, struct error *err);
void backup_record_free(Pmwal__Backup **record);

/* Keeps a backup from deletion while the descriptor, or else -1, is open. */
int backup_pin(const char *archive_dir, const char *id, struct error *err);

/* Only the fields on rehearsals are set. The caller frees it; a missing file is ERROR_ABSENT. */
bool rehearsals_read(const char *archive_dir, Pmwal__Backups **rehearsals, struct error *err);
void rehearsals_free(Pmwal__Backups **rehearsals);
bool rehearsals_add(const struct backup_env *env, const Pmwal__Rehearsal *rehearsal,
                    struct error *err);
