/* Reads a backup's tar files, even while they grow, and holds them against its manifest. Memory
 * grows neither with their size nor with their number of members. */
#pragma once

#include "backup/label.h"
#include "backup/manifest.h"
#include "backup/tar.h"

#define TALLY_BUCKETS 1024

enum small_file {
    SMALL_LABEL,
    SMALL_TABLESPACE_MAP,
    SMALL_VERSION,
    SMALL_CONTROL,
    SMALL_COUNT,
};

/* The configuration files that may lie outside the data directory. */
#define CONFIG_FILES 3
extern const char *const config_file_names[CONFIG_FILES];

/* It starts as zeros, but for the manifest's algorithm. */
struct inspection {
    const char *algorithm;

    /* These may be read once the data directory's tar has ended. */
    char *small[SMALL_COUNT]; /* terminated; NULL for one that it lacks */
    size_t small_size[SMALL_COUNT];
    bool has_config[CONFIG_FILES];
    _Atomic bool has_label; /* once it is set, small[SMALL_LABEL] may be read */

    struct tally {
        uint64_t sum;
        uint64_t weighted;
    } tallies[TALLY_BUCKETS];
};

void inspection_free(struct inspection *inspection);

/* One tar file. Only one at a time may be open on an inspection. */
struct inspected_tar {
    uint64_t size; /* these two are of what has been read */
    uint64_t digest;
    uint64_t restored_bytes; /* once it has ended */

    struct inspection *inspection;
    struct path path;
    uint32_t oid;
    int fd;
    struct tar_reader *reader;
    char *chunk;
    struct file_checksum checksum;
    char *capture; /* where the member's next bytes go, or NULL */
};

#define AUTO_INSPECTED_TAR CLEANUP(inspected_tar_free)

/* Whether pg_basebackup gives the name to a tar of the data directory, whose oid is 0, or of a
 * tablespace. */
bool is_data_tar(const char *name, uint32_t *oid);
bool inspect_open(struct inspection *inspection, const char *directory, const char *name,
                  struct inspected_tar **tar, struct error *err);
/* Reads the next piece, and says whether there was one. */
bool inspect_step(struct inspected_tar *tar, bool *progress, struct error *err);
/* For a file that has ended, and has been read to its end. */
bool inspect_finish(struct inspected_tar *tar, struct error *err);
void inspected_tar_free(struct inspected_tar **tar);

/* After the last tar: sets the backup's positions and version. With a manifest, which may be
 * NULL, any difference from it is ERROR_DAMAGE. */
bool inspection_conclude(struct inspection *inspection, const char *manifest, Pmwal__Backup *backup,
                         struct control_file *control, struct error *err);
