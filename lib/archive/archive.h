/* The archive: a flat directory of WAL files under PostgreSQL's names, and its catalog.
 *
 * A file enters in two steps. Staging checks, compresses and syncs it under a temporary name, on
 * any thread. Placing names and lists it. Whoever places or removes files holds archive->changing.
 * Which of two rival files stays is the store's decision, not the archive's. */
#pragma once

#include "archive/catalog.h"
#include "archive/codec.h"
#include "util/stream.h"
#include "wal/scan.h"

struct archive {
    struct path directory;
    struct catalog *catalog;
    pthread_mutex_t changing;
    _Atomic uint64_t temporaries;
    _Atomic uint64_t set_aside; /* files, since it was opened */
};

/* A file on disk and what is known of it. */
struct archive_file {
    struct catalog_entry entry;
    struct path path;
    bool listed;
    bool temporary;
};

/* Removes a staged file that was not placed. */
#define AUTO_STAGED CLEANUP(archive_discard)

struct path catalog_path(const char *directory);
bool archive_create(const char *directory, struct error *err);
/* Opening for writing clears out temporary files. */
bool archive_open(struct archive *archive, const char *directory, bool writable, struct error *err);
void archive_close(struct archive *archive);

/* Parses a directory entry's name, with its compression suffix. False for a stray file. */
bool archive_parse_name(const char *text, struct wal_name *name, enum codec *codec);
struct archive_file archive_listed(const struct archive *archive, struct catalog_entry entry);
/* Judges a file that the catalog does not list by its content, and describes it. */
bool archive_examine(const struct cluster_identity *cluster, struct archive_file *file,
                     struct error *err);
/* Finds a listed file, else examines an unlisted one of that name, else is ERROR_ABSENT.
 * With ERROR_DAMAGE, the file's name and path are set. */
bool archive_find(struct archive *archive, const struct cluster_identity *cluster,
                  struct wal_name name, struct archive_file *file, struct error *err);

/* A fresh path for a temporary file on the archive's file system. */
struct path archive_temporary(struct archive *archive);
/* Copies the source to a temporary file. WAL passes through the scan, which the caller has begun
 * and judges afterwards. For other content the scan is NULL. */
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
/* The caller must sync the descriptor before it places the file, and close it. */
bool archive_writer_finish(struct archive_writer *writer, struct archive_file *staged,
                           int *unsynced, struct error *err);
void archive_writer_close(struct archive_writer **writer);

void archive_discard(struct archive_file *staged);
/* Makes a staged or unlisted file the durable holder of its name, in place of any other. */
bool archive_place(struct archive *archive, struct archive_file *file, struct error *err);
bool archive_remove(struct archive *archive, const struct archive_file *file, struct error *err);
/* Moves a file of any kind to where no restore finds it, and sets its path. */
bool archive_set_aside(struct archive *archive, struct archive_file *file, struct error *err);
/* Whether a file of this name and these bytes is there. */
bool archive_was_set_aside(const struct archive *archive, const struct archive_file *staged);

/* Reads a file's content. Opening checks every stored byte, so no damaged byte is ever read.
 * A reader is not disturbed by the file's removal. */
struct archive_reader;
#define AUTO_ARCHIVE_READER CLEANUP(archive_reader_close)
bool archive_reader_open(const struct archive_file *file, struct archive_reader **reader,
                         struct error *err);
bool archive_reader_read(struct archive_reader *reader, void *data, size_t size, struct error *err);
void archive_reader_close(struct archive_reader **reader);
