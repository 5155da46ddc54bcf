/* Reads archived files: listed ones against their checksums, and unlisted ones by their records. */
#include <fcntl.h>
#include <sys/stat.h>

#include "archive/archive.h"
#include "util/digest.h"
#include "wal/history.h"

struct archive_reader {
    struct path path;
    int fd;
    struct decoder *decoder;
};

static bool damaged(const char *path, const char *how, struct error *err)
{
    fail_as(err, ERROR_DAMAGE, "\"%s\" is %s", path, how);
    return with_hint(err, "If there is a good copy elsewhere, give it to \"pmwal archive-push\".");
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
        !decoder_open(file->entry.codec, reader->fd, path, &reader->decoder, err))
        return false;
    *opened = TAKE(reader);
    return true;
}

bool archive_reader_open(const struct archive_file *file, struct archive_reader **opened,
                         struct error *err)
{
    AUTO_ARCHIVE_READER struct archive_reader *reader = NULL;
    uint64_t size;
    uint64_t digest;
    if (!open_reader(file, &reader, &size, &digest, err))
        return err->kind == ERROR_ABSENT && damaged(file->path.text, "missing", err);
    if (size != file->entry.stored_size)
        return damaged(file->path.text, "damaged: its size has changed", err);
    if (digest != file->entry.stored_digest)
        return damaged(file->path.text, "damaged: its checksum is wrong", err);
    *opened = TAKE(reader);
    return true;
}

bool archive_reader_read(struct archive_reader *reader, void *data, size_t size, struct error *err)
{
    size_t got;
    return decoder_read(reader->decoder, data, size, &got, err) &&
           (got == size || damaged(reader->path.text, "truncated", err));
}

void archive_reader_close(struct archive_reader **reader)
{
    if (!*reader)
        return;
    decoder_free(&(*reader)->decoder);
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
    if (!decoder_read(reader->decoder, text, WAL_TEXT_FILE_MAX + 1, &size, err))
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
        if (!decoder_read(reader->decoder, chunk, CHUNK_SIZE, &got, err))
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
