/* Reads archived files: listed ones against their checksums, and unlisted ones by their records. */
#include <fcntl.h>
#include <sys/stat.h>

#include "archive/internal.h"
#include "util/digest.h"
#include "wal/history.h"

struct archive_reader {
    struct path path;
    int fd;
    struct decompressor *decompressor;
};

static bool damaged(const char *path, const char *how, struct error *err)
{
    fail_as(err, ERROR_DAMAGE, "\"%s\" is %s", path, how);
    return with_hint(err, "A daemon fetches a good copy from its peers. If there is one elsewhere, "
                          "give it to \"pmwal archive-push\".");
}

static bool open_reader(const struct archive_file *file, struct archive_reader **opened,
                        uint64_t *size, uint64_t *digest, struct error *err)
{
    AUTO_ARCHIVE_READER struct archive_reader *reader = calloc(1, sizeof(*reader));
    if (!reader)
        return fail_memory(err);
    reader->path = file->path;

    const char *path = reader->path.text;
    reader->fd = file_open(path, O_RDONLY | O_NONBLOCK, err);
    if (reader->fd < 0 || !file_size(reader->fd, path, size, err))
        return false;
    if (*size > UINT32_MAX)
        return damaged(path, "far too large", err);
    if (!file_digest(reader->fd, path, *size, digest, err) ||
        !decompressor_open(file->entry.codec, reader->fd, path, &reader->decompressor, err))
        return false;
    *opened = TAKE(reader);
    return true;
}

bool archive_reader_read(struct archive_reader *reader, void *data, size_t size, struct error *err)
{
    size_t got;
    return decompressor_read(reader->decompressor, data, size, &got, err) &&
           (got == size || damaged(reader->path.text, "truncated", err));
}

static bool read_as_source(void *reader, void *data, size_t size, struct error *err)
{
    return archive_reader_read(reader, data, size, err);
}

struct byte_source archive_reader_source(struct archive_reader *reader, uint64_t size)
{
    return (struct byte_source){read_as_source, reader, size};
}

void archive_reader_close(struct archive_reader **reader)
{
    if (!*reader)
        return;
    decompressor_free(&(*reader)->decompressor);
    cleanup_close(&(*reader)->fd);
    free(TAKE(*reader));
}

static bool examine_text(struct archive_reader *reader, struct catalog_entry *entry,
                         struct error *err)
{
    size_t size;
    AUTO_HISTORY struct wal_history history = {0};
    AUTO_FREE char *text = malloc(WAL_TEXT_FILE_MAX + 1);
    if (!text)
        return fail_memory(err);
    if (!decompressor_read(reader->decompressor, text, WAL_TEXT_FILE_MAX + 1, &size, err))
        return false;
    if (size > WAL_TEXT_FILE_MAX)
        return damaged(reader->path.text, "too large for its kind", err);
    if (entry->name.kind == WAL_HISTORY &&
        !wal_history_parse(entry->name.timeline, text, size, &history, err))
        return with_context(err, "could not use \"%s\"", reader->path.text);
    entry->length = (uint32_t)size;
    entry->content_digest = digest_add(0, text, size);
    return true;
}

static bool examine_wal(struct archive_reader *reader, const struct cluster_identity *cluster,
                        struct catalog_entry *entry, struct error *err)
{
    const char *path = reader->path.text;
    struct wal_scan scan;
    if (cluster->segment_size == 0)
        return fail(err, "\"%s\" has not been taken into the store yet", path);
    if (!wal_name_fits(cluster, entry->name))
        return damaged(path, "misnamed for this cluster's segment size", err);
    AUTO_FREE void *chunk = malloc(CHUNK_SIZE);
    if (!chunk)
        return fail_memory(err);
    wal_scan_begin(&scan, cluster, entry->name.timeline,
                   decoder_at_segment(wal_name_start(cluster, entry->name)));
    for (size_t got = CHUNK_SIZE; got == CHUNK_SIZE;) {
        if (!decompressor_read(reader->decompressor, chunk, CHUNK_SIZE, &got, err))
            return false;
        if (scan.size + got > cluster->segment_size)
            return damaged(path, "longer than a segment", err);
        wal_scan_add(&scan, chunk, got);
    }
    if (scan.stopped && (entry->name.kind == WAL_SEGMENT || scan.stop.kind == ERROR_CONFLICT)) {
        *err = scan.stop;
        return with_context(err, "could not use \"%s\"", path);
    }
    if (scan.size < cluster->segment_size)
        return damaged(path, "truncated", err);
    entry->length = wal_scan_length(&scan);
    entry->content_digest = wal_scan_digest(&scan);
    return true;
}

bool archive_examine(const struct cluster_identity *cluster, struct archive_file *file,
                     struct error *err)
{
    struct catalog_entry *entry = &file->entry;
    AUTO_ARCHIVE_READER struct archive_reader *reader = NULL;
    uint64_t size;
    struct stat status;
    if (!open_reader(file, &reader, &size, &entry->stored_digest, err))
        return false;
    entry->stored_size = (uint32_t)size;
    entry->time = fstat(reader->fd, &status) == 0 ? status.st_mtime : time(NULL);
    return wal_name_holds_wal(entry->name) ? examine_wal(reader, cluster, entry, err)
                                           : examine_text(reader, entry, err);
}

/* A longer partial file takes its predecessor's path before the catalog is written. It is told from
 * damage by being valid WAL that begins with the listed bytes. */
static bool has_grown(struct archive_reader *reader, struct archive_file *file)
{
    const struct catalog_entry *listed = &file->entry;
    struct archive_file grown = *file;
    AUTO_ARCHIVE_READER struct archive_reader *again = NULL;
    uint8_t header[WAL_LONG_HEADER_SIZE];
    struct cluster_identity cluster;
    struct error ignored;
    uint64_t size;
    uint64_t digest;
    if (listed->name.kind != WAL_PARTIAL ||
        !archive_reader_read(reader, header, sizeof(header), &ignored) ||
        !wal_read_identity(header, &cluster, &ignored) ||
        !archive_examine(&cluster, &grown, &ignored) || grown.entry.length <= listed->length ||
        !open_reader(file, &again, &size, &digest, &ignored) || digest != grown.entry.stored_digest)
        return false;
    struct byte_source prefix = archive_reader_source(again, listed->length);
    if (!source_digest(&prefix, &digest, &ignored) || digest != listed->content_digest)
        return false;
    grown.entry.flags &= ENTRY_STREAMED;
    *file = grown;
    return true;
}

/* ERROR_MOVED if it has grown, and the file then describes the longer one. */
static bool open_listed(struct archive_file *file, struct archive_reader **opened,
                        struct error *err)
{
    AUTO_ARCHIVE_READER struct archive_reader *reader = NULL;
    uint64_t size;
    uint64_t digest;
    if (!open_reader(file, &reader, &size, &digest, err))
        return err->kind == ERROR_ABSENT && damaged(file->path.text, "missing", err);
    if (size == file->entry.stored_size && digest == file->entry.stored_digest) {
        *opened = TAKE(reader);
        return true;
    }
    if (has_grown(reader, file))
        return fail_as(err, ERROR_MOVED, "\"%s\" is being replaced by a longer one",
                       file->path.text);
    return damaged(file->path.text,
                   size == file->entry.stored_size ? "damaged: its checksum is wrong"
                                                   : "damaged: its size has changed",
                   err);
}

bool archive_reader_open(const struct archive_file *file, struct archive_reader **opened,
                         struct error *err)
{
    struct archive_file copy = *file;
    return open_listed(&copy, opened, err);
}

bool notice_growth(struct archive_file *file)
{
    AUTO_ARCHIVE_READER struct archive_reader *reader = NULL;
    struct error err;
    return file->entry.name.kind == WAL_PARTIAL && !open_listed(file, &reader, &err) &&
           err.kind == ERROR_MOVED;
}

bool archive_prefix_digest(const struct archive_file *file, uint64_t length, uint64_t *digest,
                           struct error *err)
{
    AUTO_ARCHIVE_READER struct archive_reader *reader = NULL;
    *digest = file->entry.content_digest;
    if (length == file->entry.length)
        return true;
    if (!archive_reader_open(file, &reader, err))
        return false;
    struct byte_source prefix = archive_reader_source(reader, length);
    return source_digest(&prefix, digest, err);
}
