/* The archive: a flat directory of WAL files under PostgreSQL's names, and its catalog.
 *
 * A file enters in two steps. Staging checks, compresses and syncs it under a temporary name.
 * Installing compares it with what is there, and names and lists it. Any thread may call these:
 * changes take turns, and readers work from a listing and wait for none of them. */
#pragma once

#include "archive/codec.h"
#include "archive/listing.h"
#include "util/stream.h"
#include "wal/scan.h"

struct archive;

/* A file on disk and what is known of it. */
struct archive_file {
    struct catalog_entry entry;
    struct path path;
    bool listed;
    bool temporary;
};

struct path catalog_path(const char *directory);
bool archive_create(const char *directory, struct error *err);
/* The same with a catalog of these entries, whose files are not there. */
bool archive_create_listing(const char *directory, const struct catalog_entry *entries,
                            size_t count, struct error *err);
/* Opening for writing clears out temporary files. The notice, which may be NULL, is told of files
 * that an install sets aside. */
bool archive_open(const char *directory, bool writable, void (*notice)(const struct error *),
                  struct archive **archive, struct error *err);
void archive_close(struct archive **archive);

/* ---- Finding and reading ---- */

/* The caller releases it. */
const struct listing *archive_listing(struct archive *archive);
/* Catches an archive that is not writable up with the process that writes it. */
bool archive_reload(struct archive *archive, struct error *err);
/* Parses a directory entry's name, with its compression suffix. False for any other file. */
bool archive_parse_name(const char *text, struct wal_name *name, enum codec *codec);
struct archive_file archive_listed(const struct archive *archive, struct catalog_entry entry);
/* Checks a file that the catalog does not list by its content, and describes it. */
bool archive_examine(const struct cluster_identity *cluster, struct archive_file *file,
                     struct error *err);
/* Finds a listed file, else examines an unlisted one of that name, else is ERROR_ABSENT.
 * With ERROR_DAMAGE, the file's name and path are set. */
bool archive_find(const struct archive *archive, const struct listing *listing,
                  const struct cluster_identity *cluster, struct wal_name name,
                  struct archive_file *file, struct error *err);
/* Whether the catalog now lists this very file. */
bool archive_still_lists(struct archive *archive, const struct catalog_entry *entry);

/* Reads a file's content. Opening checks every stored byte, so no damaged byte is ever read.
 * ERROR_MOVED if a longer partial file has taken its place. A later removal does not disturb it. */
struct archive_reader;
#define AUTO_ARCHIVE_READER CLEANUP(archive_reader_close)
bool archive_reader_open(const struct archive_file *file, struct archive_reader **reader,
                         struct error *err);
bool archive_reader_read(struct archive_reader *reader, void *data, size_t size, struct error *err);
struct byte_source archive_reader_source(struct archive_reader *reader, uint64_t size);
void archive_reader_close(struct archive_reader **reader);
/* The digest of a file's first bytes. It reads nothing if that is all that matters of the file. */
bool archive_prefix_digest(const struct archive_file *file, uint64_t length, uint64_t *digest,
                           struct error *err);

/* ---- Changing ---- */

/* Removes a staged file that was not installed. */
#define AUTO_STAGED CLEANUP(archive_discard)

/* Copies the source to a temporary file. WAL passes through the scan, which the caller has begun
 * and looks at afterwards. For other content the scan is NULL. */
bool archive_stage(struct archive *archive, struct wal_name name, struct compression compression,
                   const struct byte_source *source, struct wal_scan *scan,
                   struct archive_file *staged, struct error *err);
/* The same in pieces. Closing a writer that has not finished removes its file. */
struct archive_writer;
#define AUTO_ARCHIVE_WRITER CLEANUP(archive_writer_close)
bool archive_writer_open(struct archive *archive, struct wal_name name,
                         struct compression compression, struct wal_scan *scan,
                         struct archive_writer **writer, struct error *err);
bool archive_writer_add(struct archive_writer *writer, const struct byte_source *source,
                        struct error *err);
/* The caller must sync the descriptor before it installs the file, and close it. */
bool archive_writer_finish(struct archive_writer *writer, struct archive_file *staged,
                           int *unsynced, struct error *err);
void archive_writer_close(struct archive_writer **writer);
void archive_discard(struct archive_file *staged);

/* Succeeds once the archive has a staged file's content, by the table in install.c. */
bool archive_install(struct archive *archive, const struct cluster_identity *cluster,
                     struct archive_file *staged, struct error *err);
/* Sets a staged file aside, and fails with ERROR_CONFLICT, because it differs from stored WAL. */
bool archive_refuse(struct archive *archive, struct archive_file *staged, struct error *err);
/* Names and lists a staged or unlisted file, with no comparison, unless its name is listed. */
bool archive_add(struct archive *archive, struct archive_file *file, struct error *err);
/* Removes the provisional file of this segment, whether it is listed or not. */
bool archive_remove_provisional(struct archive *archive, struct wal_name segment,
                                struct error *err);
/* Records that the operator has accepted a gap of this many segments. */
bool archive_record_gap(struct archive *archive, struct wal_name first, uint32_t segments,
                        struct error *err);
/* Does nothing if other content has taken the name meanwhile. */
bool archive_mark_forwarded(struct archive *archive, const struct catalog_entry *entry,
                            struct error *err);

/* Moves a file to where no restore finds it, and sets its path. ERROR_MOVED if it is a listed one
 * whose entry has changed. */
bool archive_set_aside(struct archive *archive, struct archive_file *file, struct error *err);
/* Whether a file of this name and these bytes is there. */
bool archive_was_set_aside(const struct archive *archive, const struct archive_file *staged);
/* The uncompressed file of this name that was set aside last, or ERROR_ABSENT. */
bool archive_find_set_aside(const struct archive *archive, struct wal_name name, struct path *path,
                            struct error *err);
/* How many files it has set aside since it was opened. */
uint64_t archive_set_aside_count(const struct archive *archive);
