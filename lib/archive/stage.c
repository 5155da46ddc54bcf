/* Writes a file under a temporary name, checking and compressing it on the way. */
#include <fcntl.h>

#include "archive/archive.h"
#include "util/digest.h"

static bool copy_content(const struct byte_source *source, struct encoder *encoder,
                         struct wal_scan *scan, struct catalog_entry *entry, struct error *err)
{
    AUTO_FREE void *chunk = aligned_alloc(64 * KIB, CHUNK_SIZE);
    if (!chunk)
        return fail_memory(err);
    for (uint64_t done = 0; done < source->size; done += CHUNK_SIZE) {
        size_t size = min_u64(CHUNK_SIZE, source->size - done);
        if (!source_read(source, chunk, size, err) || !encoder_write(encoder, chunk, size, err))
            return false;
        if (scan)
            wal_scan_add(scan, chunk, size);
        else
            entry->content_digest = digest_add(entry->content_digest, chunk, size);
    }
    entry->length = scan ? wal_scan_length(scan) : (uint32_t)source->size;
    entry->stored_digest = scan ? scan->digest : entry->content_digest;
    if (scan)
        entry->content_digest = wal_scan_digest(scan);
    return true;
}

bool archive_write(struct archive *archive, struct wal_name name, struct compression compression,
                   const struct byte_source *source, struct wal_scan *scan,
                   struct archive_file *staged, int *unsynced, struct error *err)
{
    *staged = (struct archive_file){
        .entry = {.name = name, .codec = compression.codec, .time = time(NULL)},
        .path = archive_temporary(archive),
        .temporary = true};
    const char *path = staged->path.text;
    uint64_t size;
    AUTO_CLOSE int fd = file_open(path, O_WRONLY | O_CREAT | O_TRUNC, err);
    AUTO_ENCODER struct encoder *encoder = NULL;
    if (fd < 0 || !encoder_open(compression, fd, path, &encoder, err) ||
        !copy_content(source, encoder, scan, &staged->entry, err) ||
        !encoder_finish(encoder, &size, &staged->entry.stored_digest, err)) {
        archive_discard(staged);
        return false;
    }
    staged->entry.stored_size = (uint32_t)size;
    *unsynced = fd;
    fd = -1;
    return true;
}

bool archive_stage(struct archive *archive, struct wal_name name, struct compression compression,
                   const struct byte_source *source, struct wal_scan *scan,
                   struct archive_file *staged, struct error *err)
{
    AUTO_CLOSE int fd = -1;
    if (archive_write(archive, name, compression, source, scan, staged, &fd, err) &&
        file_sync(fd, staged->path.text, err))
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
