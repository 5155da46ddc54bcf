/* The archive's files that its catalog lacks: left by a crash, copied in, or written by
 * pg_receivewal. All here is safe to interrupt, and leaves alone what has no WAL file's name. */
#pragma once

#include "archive/archive.h"
#include "util/parallel.h"

struct unlisted_file {
    struct catalog_entry entry; /* only the name and the codec, until it is examined */
    bool sound;                 /* examined, and found good */
    uint64_t inode;             /* of what was examined */
};

struct unlisted_files {
    ARRAY_MEMBERS(struct unlisted_file);
};

struct rescan_result {
    uint64_t adopted;
    uint64_t rejected;  /* files that failed their check, and stay unlisted */
    struct error cause; /* for one of those */
    bool healed;        /* the catalog was damaged, and is whole again */
};

/* Reads the directory. The files are in the catalog's order, plain ones first. */
bool archive_unlisted(struct archive *archive, struct unlisted_files *files, struct error *err);
/* Checks those files and lists the sound ones. A damaged catalog is then complete again. */
bool archive_rescan(struct archive *archive, const struct cluster_identity *cluster,
                    struct unlisted_files *files, const struct progress *progress,
                    struct rescan_result *result, struct error *err);

/* Readies a directory that pg_receivewal wrote, and fails if any file is foreign or damaged. It
 * finds the cluster, whose segment size is 0 if there is no WAL, and lists nothing. */
bool archive_check_import(struct archive *archive, const struct progress *progress,
                          struct cluster_identity *cluster, struct unlisted_files *files,
                          struct error *err);
/* Lists the sound files that are still there and still unlisted, and adds their number. */
bool archive_adopt(struct archive *archive, const struct unlisted_file *files, size_t count,
                   uint64_t *adopted, struct error *err);
