/* Names, finds, places and removes the archive's files.
 *
 * A listed file always exists: a file is named before it is listed, and unlisted before it is
 * removed. A crash in between leaves an unlisted file, which is checked by its records. */
#include <fcntl.h>

#include "archive/internal.h"
#include "archive/reserve.h"

struct path catalog_path(const char *directory)
{
    return path_format("%s/pmwal/catalog", directory);
}

bool archive_create(const char *directory, struct error *err)
{
    return catalog_create(catalog_path(directory).text, err);
}

bool archive_create_listing(const char *directory, const struct catalog_entry *entries,
                            size_t count, struct error *err)
{
    CLEANUP(catalog_close) struct catalog *catalog = NULL;
    return archive_create(directory, err) &&
           catalog_open(catalog_path(directory).text, &catalog, err) &&
           catalog_put(catalog, entries, count, err);
}

bool archive_open(const char *directory, bool writable, void (*notice)(const struct error *),
                  struct archive **opened, struct error *err)
{
    struct path temporary = path_format("%s/pmwal/tmp", directory);
    AUTO_FREE struct archive *archive = malloc(sizeof(*archive));
    if (!archive)
        return fail_memory(err);
    *archive = (struct archive){.directory = path_format("%s", directory),
                                .notice = notice,
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .reserve.mutex = PTHREAD_MUTEX_INITIALIZER};
    if ((writable &&
         (!directory_create(temporary.text, err) || !directory_clear(temporary.text, err))) ||
        !catalog_open(catalog_path(directory).text, &archive->catalog, err))
        return false;
    *opened = TAKE(archive);
    return true;
}

void archive_close(struct archive **archive)
{
    if (*archive)
        catalog_close(&(*archive)->catalog);
    free(TAKE(*archive));
}

const struct listing *archive_listing(struct archive *archive)
{
    return catalog_listing(archive->catalog);
}

bool archive_reload(struct archive *archive, struct error *err)
{
    return catalog_reload(archive->catalog, err);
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

bool archive_find(const struct archive *archive, const struct listing *listing,
                  const struct cluster_identity *cluster, struct wal_name name,
                  struct archive_file *file, struct error *err)
{
    const struct catalog_entry *entry = listing_find(listing, name);
    if (entry) {
        *file = archive_listed(archive, *entry);
        notice_growth(file);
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

bool archive_still_lists(struct archive *archive, const struct catalog_entry *entry)
{
    struct catalog_entry now;
    return catalog_find(archive->catalog, entry->name, &now) && now.codec == entry->codec &&
           now.stored_digest == entry->stored_digest;
}

bool unlist_file(struct archive *archive, struct catalog_entry entry, struct error *err)
{
    entry.flags |= ENTRY_REMOVED;
    return catalog_put(archive->catalog, &entry, 1, err);
}

static bool sync_path(const char *path, struct error *err)
{
    AUTO_CLOSE int fd = file_open(path, O_RDONLY, err);
    return fd >= 0 && file_sync(fd, path, err);
}

/* 1. name the file       a crash leaves it unlisted, or under the entry of the file that it
 *                        replaced: a damaged one, or a shorter one (see has_grown)
 * 2. write the catalog   a crash leaves the outdated file, unlisted
 * 3. remove that file */
bool place_file(struct archive *archive, struct archive_file *file,
                const struct archive_file *outdated, struct error *err)
{
    struct archive_file placed = archive_listed(archive, file->entry);
    struct catalog_entry changes[2] = {file->entry};
    size_t count = 1;
    if (outdated && outdated->listed) {
        changes[count] = outdated->entry;
        changes[count++].flags |= ENTRY_REMOVED;
    }
    if (file->temporary
            ? !file_rename(file->path.text, placed.path.text, err)
            : !sync_path(file->path.text, err) || !directory_sync(archive->directory.text, err))
        return false;
    if (!catalog_put(archive->catalog, changes, count, err))
        return false;
    *file = placed;
    return !outdated || file_remove(outdated->path.text, err);
}

bool archive_add(struct archive *archive, struct archive_file *file, struct error *err)
{
    struct catalog_entry listed;
    HOLD(&archive->lock);
    return catalog_find(archive->catalog, file->entry.name, &listed) ||
           place_file(archive, file, NULL, err);
}

bool archive_remove_provisional(struct archive *archive, struct wal_name segment, struct error *err)
{
    struct catalog_entry entry = {.name = wal_name_as(segment, WAL_PROVISIONAL)};
    HOLD(&archive->lock);
    return (!catalog_find(archive->catalog, entry.name, &entry) ||
            unlist_file(archive, entry, err)) &&
           file_remove(archive_listed(archive, entry).path.text, err);
}

bool archive_record_gap(struct archive *archive, struct wal_name first, uint32_t segments,
                        struct error *err)
{
    struct catalog_entry entry = {.name = wal_name_as(first, WAL_SKIPPED), .time = time(NULL)};
    entry.name.detail = segments;
    HOLD(&archive->lock);
    return catalog_put(archive->catalog, &entry, 1, err);
}

struct catalog_change {
    struct catalog *catalog;
    const struct catalog_entry *entries;
    size_t count;
};

static bool put_change(void *context, struct error *err)
{
    const struct catalog_change *change = context;
    return catalog_put(change->catalog, change->entries, change->count, err);
}

bool put_with_reserve(struct archive *archive, const struct catalog_entry *entries, size_t count,
                      struct error *err)
{
    struct catalog_change change = {archive->catalog, entries, count};
    return archive_with_reserve(archive, put_change, &change, err);
}

bool archive_mark_forwarded(struct archive *archive, const struct catalog_entry *entry,
                            struct error *err)
{
    struct catalog_entry now;
    HOLD(&archive->lock);
    if (!catalog_find(archive->catalog, entry->name, &now) || now.length != entry->length ||
        now.content_digest != entry->content_digest)
        return true;
    now.flags |= ENTRY_FORWARDED;
    return put_with_reserve(archive, &now, 1, err);
}
