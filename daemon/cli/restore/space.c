/* Whether the backup fits. What replay adds to the tables cannot be known. */
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/text.h"
#include "cli/restore/restore.h"

/* For the WAL that is fetched ahead, and that the server keeps between restartpoints. */
#define WAL_ROOM (256 * MIB)
#define SPARE_SEGMENTS 2

/* OID 0 stands for the data directory, with any tablespace that lies in pg_tblspc itself. */
static uint64_t size_in(const Pmwal__Backup *facts, uint32_t oid)
{
    uint64_t size = 0;
    for (size_t i = 0; i < facts->n_files; i++) {
        const Pmwal__BackupFile *file = facts->files[i];
        if (oid == (*file->tablespace_location ? file->tablespace_oid : 0))
            size += file->restored_bytes;
    }
    return size;
}

/* A chain of backups is unpacked whole, and then combined into at least its largest one's size. */
static uint64_t size_of(const struct restore *restore, uint32_t oid)
{
    const struct stored_backup *backup = restore->backup;
    bool is_chain = *backup->facts->parent;
    uint64_t total = 0;
    uint64_t largest = 0;
    if (backup_is_external(backup->facts))
        return external_size(restore, oid);
    for (const struct stored_backup *part = backup; part; part = backup_parent(restore, part)) {
        total += size_in(part->facts, oid);
        largest = max_u64(largest, size_in(part->facts, oid));
    }
    return total + (is_chain ? largest : 0);
}

static bool is_on(const char *path, dev_t device)
{
    struct stat status;
    return stat(path, &status) == 0 && status.st_dev == device;
}

static bool check_file_system(const struct restore *restore, const char *path, struct error *err)
{
    struct statvfs space;
    struct stat status;
    uint64_t needed = 0;
    if (stat(path, &status) != 0 || statvfs(path, &space) != 0)
        return fail_errno(err, "could not examine \"%s\"", path);
    if (is_on(restore->directory.text, status.st_dev))
        needed = size_of(restore, 0) + (uint64_t)SPARE_SEGMENTS * restore->cluster.segment_size +
                 min_u64(WAL_ROOM, restore->end - restore->backup->facts->start_lsn);
    FOR_EACH (tablespace, &restore->tablespaces)
        if (is_on(tablespace->location.text, status.st_dev))
            needed += size_of(restore, tablespace->oid);
    uint64_t available = (uint64_t)space.f_bavail * space.f_frsize;
    if (space.f_blocks == 0 || needed <= available)
        return true;
    fail(err, "too little space for \"%s\": the restore needs at least %s, and %s is free", path,
         format_size(needed).text, format_size(available).text);
    return with_hint(err, "Free some space, or name a directory on another file system.");
}

bool space_check(const struct restore *restore, struct error *err)
{
    FOR_EACH (tablespace, &restore->tablespaces)
        if (!check_file_system(restore, tablespace->location.text, err))
            return false;
    return check_file_system(restore, restore->directory.text, err);
}
