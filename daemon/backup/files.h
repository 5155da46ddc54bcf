/* The files of the backups that pmwal has taken. These calls may wait for backup_dir's disk. */
#pragma once

#include "backup/record.h"
#include "util/parallel.h"

/* Sets the fault of each backup whose files are missing or of another size. One that has been
 * moved to backup_dir is found there. It reads none of them. */
void backups_check_files(const struct settings *settings, struct backup_set *set);
/* Loads the backups, and checks their files and their WAL. */
bool backups_examine(const struct backup_env *env, struct backup_set *set, struct error *err);

/* Gives a file to the callback, in order. It then fails with ERROR_DAMAGE unless that had the
 * recorded digest. */
bool backup_read_file(const char *directory, const Pmwal__BackupFile *file,
                      bool (*take)(void *context, const void *data, size_t size, struct error *err),
                      void *context, struct error *err);
/* The same from the disk rather than the page cache, only to check it. If it is the progress that
 * fails, stopped is set. */
bool backup_verify_file(const char *directory, const Pmwal__BackupFile *file,
                        const struct progress *progress, bool *stopped, struct error *err);
/* Records what a reading has shown, so that a damaged backup does not stand in for a sound one. A
 * failure is only logged. */
void backup_note_damage(const char *archive_dir, const char *id, bool damaged);
