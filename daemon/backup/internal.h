/* What take.c and copy.c share. */
#pragma once

#include "backup/basebackup.h"
#include "backup/inspect.h"
#include "backup/source.h"
#include "backup/take.h"

/* A file of the new backup, and the texts that its message points to. */
struct taken_file {
    Pmwal__BackupFile message;
    char name[NAME_MAX + 1];
    struct short_text digest;
    struct path location;
};

struct taking {
    const struct backup_request *request;
    const struct backup_env *env;
    struct backup_source source;
    struct basebackup_program program;

    struct short_text id;
    struct path directory;
    struct path parent_manifest; /* empty for a full backup */
    Pmwal__Backup record;
    ARRAY_OF(struct taken_file) files;
    struct inspection inspection;
    struct control_file control;

    Pmwal__BackupProgress progress;
    int64_t reported; /* when */
};

/* ---- take.c ---- */

/* Reports the progress, unless that was just done. Fails once the backup should end. */
bool taking_goes_on(struct taking *taking, const char *phase, struct error *err);
bool taking_notice(struct taking *taking, struct error *err, const char *format, ...)
    PRINTF_LIKE(3);

/* ---- copy.c ---- */

/* Fails if the backup would take the room that the archive needs. Otherwise it gives what is
 * left, if asked, or UINT64_MAX if that is unknown. */
bool check_room(const struct taking *taking, const char *directory, uint64_t *spare,
                struct error *err);
/* Fills the directory with verified and synced files, and lists them. */
bool copy_files(struct taking *taking, struct error *err);
