/* Names, finds, places and removes the archive's files.
 *
 * A listed file always exists: a file is named before it is listed, and unlisted before it is
 * removed. A crash in between leaves an unlisted file, which is judged by its records. */
#include "archive/archive.h"

#include <fcntl.h>
#include <stdio.h>

struct path catalog_path(const char *directory)
{
    return path_format("%s/pmwal/catalog", directory);
}

bool archive_create(const char *directory, struct error *err)
{
    return catalog_create(catalog_path(directory).text, err);
}

bool archive_open(struct archive *archive, const char *directory, bool writable, struct error *err)
{
    struct path temporary = path_format("%s/pmwal/tmp", directory);
    archive->directory = path_format("%s", directory);
    pthread_mutex_init(&archive->changing, NULL);
    if (writable &&
        (!directory_create(temporary.text, err) || !directory_clear(temporary.text, err)))
        return false;
    return catalog_open(catalog_path(directory).text, &archive->catalog, err);
}

void archive_close(struct archive *archive)
{
    catalog_close(&archive->catalog);
}

bool archive_parse_name(const char *text, struct wal_name *name, enum codec *codec)
{
    size_t length = strlen(text);
    for (*codec = 0; *codec < CODEC_COUNT; (*codec)++) {
        struct wal_name_text bare = {""};
        struct error ignored;
        size_t suffix = strlen(codec_suffix(*codec));
        if (length <= suffix || length >= sizeof(bare.text) ||
            strcmp(text + length - suffix, codec_suffix(*codec)) != 0)
            continue;
        memcpy(bare.text, text, length - suffix);
        if (wal_name_parse(bare.text, name, &ignored))
            return true;
    }
    return false;
}

struct archive_file archive_listed(const struct archive *archive, struct catalog_entry entry)
{
    return (struct archive_file){.entry = entry,
                                 .listed = true,
                                 .path = path_format("%s/%s%s", archive->directory.text,
                                                     wal_name_format(entry.name).text,
                                                     codec_suffix(entry.codec))};
}

bool archive_find(struct archive *archive, const struct cluster_identity *cluster,
                  struct wal_name name, struct archive_file *file, struct error *err)
{
    struct catalog_entry entry;
    if (catalog_find(archive->catalog, name, &entry)) {
        *file = archive_listed(archive, entry);
        return true;
    }
    for (enum codec codec = 0; codec < CODEC_COUNT; codec++) {
        *file = archive_listed(archive, (struct catalog_entry){.name = name, .codec = codec});
        file->listed = false;
        if (archive_examine(cluster, file, err))
            return true;
        if (err->kind != ERROR_ABSENT)
            return false;
    }
    return fail_as(err, ERROR_ABSENT, "\"%s\" is not in the store", wal_name_format(name).text);
}

struct path archive_temporary(struct archive *archive)
{
    return path_format("%s/pmwal/tmp/%" PRIu64, archive->directory.text, ++archive->temporaries);
}

static bool unlist(struct archive *archive, struct catalog_entry entry, struct error *err)
{
    entry.flags |= ENTRY_REMOVED;
    return catalog_put(archive->catalog, &entry, 1, err);
}

static bool sync_path(const char *path, struct error *err)
{
    AUTO_CLOSE int fd = file_open(path, O_RDONLY, err);
    return fd >= 0 && file_sync(fd, path, err);
}

bool archive_place(struct archive *archive, struct archive_file *file, struct error *err)
{
    struct archive_file placed = archive_listed(archive, file->entry);
    struct catalog_entry previous;
    bool replaces = catalog_find(archive->catalog, file->entry.name, &previous);
    bool same_path = replaces && previous.codec == file->entry.codec;

    if (!file->temporary) {
        if (!sync_path(file->path.text, err) || !directory_sync(archive->directory.text, err))
            return false;
    } else if ((same_path && !unlist(archive, previous, err)) ||
               !file_rename(file->path.text, placed.path.text, err)) {
        return false;
    }
    if (!catalog_put(archive->catalog, &file->entry, 1, err))
        return false;
    *file = placed;
    return !replaces || same_path || file_remove(archive_listed(archive, previous).path.text, err);
}

bool archive_remove(struct archive *archive, const struct archive_file *file, struct error *err)
{
    return (!file->listed || unlist(archive, file->entry, err)) &&
           file_remove(file->path.text, err);
}

/* Named for its content, so that an archiver's retries do not fill the disk. */
static struct path set_aside_path(const struct archive *archive, const struct catalog_entry *entry,
                                  uint64_t digest)
{
    return path_format("%s/pmwal/set-aside/%s.%016" PRIx64 "%s", archive->directory.text,
                       wal_name_format(entry->name).text, digest, codec_suffix(entry->codec));
}

bool archive_was_set_aside(const struct archive *archive, const struct archive_file *staged)
{
    const struct catalog_entry *entry = &staged->entry;
    return access(set_aside_path(archive, entry, entry->stored_digest).text, F_OK) == 0;
}

bool archive_set_aside(struct archive *archive, struct archive_file *file, struct error *err)
{
    uint64_t size;
    uint64_t digest;
    AUTO_CLOSE int fd = file_open(file->path.text, O_RDONLY | O_NONBLOCK, err);
    if (fd < 0)
        return err->kind == ERROR_ABSENT && (!file->listed || unlist(archive, file->entry, err));
    if (!file_size(fd, file->path.text, &size, err) ||
        !file_digest(fd, file->path.text, size, &digest, err))
        return false;
    archive->set_aside++;
    struct path path = set_aside_path(archive, &file->entry, digest);
    if (!directory_create(path_parent(path.text).text, err) ||
        (file->listed && !unlist(archive, file->entry, err)) ||
        !file_rename(file->path.text, path.text, err) ||
        (!file->temporary && !directory_sync(archive->directory.text, err)))
        return false;
    file->path = path;
    file->listed = file->temporary = false;
    return true;
}
