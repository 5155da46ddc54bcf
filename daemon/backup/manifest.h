/* Reads PostgreSQL's backup_manifest, one line at a time, and computes its kinds of checksum. */
#pragma once

#include <openssl/evp.h>

#include "util/error.h"
#include "wal/position.h"

struct manifest_file {
    const char *path;
    uint64_t size;
    const char *algorithm; /* these two are empty if it has no checksum */
    const char *checksum;
};

/* The WAL that the backup needs ends here. */
struct manifest_end {
    uint32_t timeline;
    lsn_t lsn;
};

/* Calls back with each file that manifest_covers. A manifest that fails its own checksum is
 * ERROR_DAMAGE, after the last call. */
bool manifest_read(const char *path,
                   bool (*visit)(void *context, const struct manifest_file *file,
                                 struct error *err),
                   void *context, struct manifest_end *end, struct error *err);
/* False for the files that pg_basebackup adds or changes, which pg_verifybackup skips too. */
bool manifest_covers(const char *path);

struct file_checksum {
    bool is_crc;
    uint32_t crc;
    EVP_MD_CTX *sha;
};

/* In hexadecimal, as the manifest has it. */
struct checksum_text {
    char text[2 * EVP_MAX_MD_SIZE + 1];
};

#define AUTO_CHECKSUM CLEANUP(checksum_free)

/* The checksum starts as zeros, and may be started again. The algorithm may be empty. */
bool checksum_start(struct file_checksum *checksum, const char *algorithm, struct error *err);
void checksum_add(struct file_checksum *checksum, const void *data, size_t size);
struct checksum_text checksum_finish(struct file_checksum *checksum);
void checksum_free(struct file_checksum *checksum);
