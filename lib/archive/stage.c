/* Writes a file under a temporary name, checking and compressing it on the way. */
#include <fcntl.h>

#include "archive/internal.h"
#include "archive/reserve.h"
#include "util/digest.h"

struct archive_writer {
    struct archive *archive;
    struct archive_file staged;
    int fd;
    struct compressor *compressor;
    struct wal_scan *scan;
    uint64_t size;
    char *chunk;
    size_t buffered;
};

void archive_writer_close(struct archive_writer **writer)
{
    if (!*writer)
        return;
    compressor_free(&(*writer)->compressor);
    cleanup_close(&(*writer)->fd);
    archive_discard(&(*writer)->staged);
    free((*writer)->chunk);
    free(TAKE(*writer));
}

/* Asked again at the end, since the file may have got its room from a reserve that was released.
 * A reserve that fails for any reason but space must not keep commits waiting. */
static bool spares_reserve(const struct archive_writer *writer, struct error *err)
{
    return !writer->scan ||
           archive_fill_reserve(writer->archive, writer->scan->checker.cluster.segment_size, err) ||
           err->kind != ERROR_FULL;
}

bool archive_writer_open(struct archive *archive, struct wal_name name,
                         struct compression compression, struct wal_scan *scan,
                         struct archive_writer **opened, struct error *err)
{
    AUTO_ARCHIVE_WRITER struct archive_writer *writer = malloc(sizeof(*writer));
    if (!writer)
        return fail_memory(err);
    *writer = (struct archive_writer){
        .archive = archive,
        .staged = {.entry = {.name = name, .codec = compression.codec, .time = time(NULL)},
                   .path = path_format("%s/pmwal/tmp/%" PRIu64, archive->directory.text,
                                       ++archive->temporaries),
                   .temporary = true},
        .fd = -1,
        .scan = scan,
        .chunk = aligned_alloc(64 * KIB, CHUNK_SIZE)};
    if (!writer->chunk)
        return fail_memory(err);
    if (!spares_reserve(writer, err))
        return false;
    const char *path = writer->staged.path.text;
    writer->fd = file_open(path, O_WRONLY | O_CREAT | O_TRUNC, err);
    if (writer->fd < 0 || !compressor_open(compression, writer->fd, path, &writer->compressor, err))
        return false;
    *opened = TAKE(writer);
    return true;
}

static bool write_chunk(struct archive_writer *writer, struct error *err)
{
    struct catalog_entry *entry = &writer->staged.entry;
    if (!compressor_write(writer->compressor, writer->chunk, writer->buffered, err))
        return false;
    if (writer->scan)
        wal_scan_add(writer->scan, writer->chunk, writer->buffered);
    else
        entry->content_digest = digest_add(entry->content_digest, writer->chunk, writer->buffered);
    writer->size += writer->buffered;
    writer->buffered = 0;
    return true;
}

bool archive_writer_add(struct archive_writer *writer, const struct byte_source *source,
                        struct error *err)
{
    for (uint64_t left = source->size; left > 0;) {
        size_t size = min_u64(CHUNK_SIZE - writer->buffered, left);
        if (!source_read(source, writer->chunk + writer->buffered, size, err))
            return false;
        writer->buffered += size;
        left -= size;
        if (writer->buffered == CHUNK_SIZE && !write_chunk(writer, err))
            return false;
    }
    return true;
}

bool archive_writer_finish(struct archive_writer *writer, struct archive_file *staged,
                           int *unsynced, struct error *err)
{
    struct catalog_entry *entry = &writer->staged.entry;
    const struct wal_scan *scan = writer->scan;
    uint64_t stored_size;
    if (writer->buffered > 0 && !write_chunk(writer, err))
        return false;
    entry->length = scan ? wal_scan_length(scan) : (uint32_t)writer->size;
    entry->stored_digest = scan ? scan->digest : entry->content_digest;
    if (scan)
        entry->content_digest = wal_scan_digest(scan);
    if (!compressor_finish(writer->compressor, &stored_size, &entry->stored_digest, err) ||
        !spares_reserve(writer, err))
        return false;
    entry->stored_size = (uint32_t)stored_size;
    *staged = writer->staged;
    *unsynced = writer->fd;
    writer->staged.temporary = false;
    writer->fd = -1;
    return true;
}

bool archive_stage(struct archive *archive, struct wal_name name, struct compression compression,
                   const struct byte_source *source, struct wal_scan *scan,
                   struct archive_file *staged, struct error *err)
{
    AUTO_ARCHIVE_WRITER struct archive_writer *writer = NULL;
    AUTO_CLOSE int fd = -1;
    *staged = (struct archive_file){0};
    if (archive_writer_open(archive, name, compression, scan, &writer, err) &&
        archive_writer_add(writer, source, err) &&
        archive_writer_finish(writer, staged, &fd, err) && file_sync(fd, staged->path.text, err))
        return true;
    archive_discard(staged);
    return false;
}

void archive_discard(struct archive_file *staged)
{
    if (staged->temporary)
        unlink(staged->path.text);
    staged->temporary = false;
}
