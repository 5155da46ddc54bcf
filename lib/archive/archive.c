/* Names, finds, places and removes the archive's files.
 *
 * A listed file always exists: a file is named before it is listed, and unlisted before it is
 * removed. A crash in between leaves an unlisted file, which is checked by its records. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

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

/* 1. name the file       a crash leaves it unlisted; or, if it takes a listed file's path, under
 * that entry, which had failed if it was damaged; else see has_grown
 * 2. write the catalog   a crash leaves what it replaces, unlisted
 * 3. remove that */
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
    return (!catalog_find(archive->catalog, entry.name, &entry) || unlist(archive, entry, err)) &&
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

struct set_aside_search {
    struct path like; /* the path with a digest of 0 */
    struct path found;
    int64_t time;
};

static bool keep_if_later(void *context, const char *name, struct error *err)
{
    struct set_aside_search *search = context;
    struct path path = path_format("%s/%s", path_parent(search->like.text).text, name);
    size_t stem = (size_t)(strrchr(search->like.text, '.') - search->like.text) + 1;
    struct stat status;
    (void)err;
    if (strlen(path.text) != strlen(search->like.text) ||
        strncmp(path.text, search->like.text, stem) != 0 || stat(path.text, &status) != 0)
        return true;
    int64_t time = status.st_mtim.tv_sec * NS_PER_S + status.st_mtim.tv_nsec;
    if (time >= search->time)
        *search = (struct set_aside_search){search->like, path, time};
    return true;
}

bool archive_find_set_aside(const struct archive *archive, struct wal_name name, struct path *path,
                            struct error *err)
{
    struct set_aside_search search = {
        .like = set_aside_path(archive, &(struct catalog_entry){.name = name}, 0)};
    struct path directory = path_parent(search.like.text);
    if (!path_is_missing(directory.text) &&
        !directory_each(directory.text, keep_if_later, &search, err))
        return false;
    *path = search.found;
    return path->text[0] ||
           fail_as(err, ERROR_ABSENT, "pmwal/set-aside has no \"%s\"", wal_name_format(name).text);
}

uint64_t archive_set_aside_count(const struct archive *archive)
{
    return archive->set_aside;
}

bool move_aside(struct archive *archive, struct archive_file *file, struct error *err)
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

bool archive_set_aside(struct archive *archive, struct archive_file *file, struct error *err)
{
    struct catalog_entry now;
    HOLD(&archive->lock);
    if (file->listed && (!catalog_find(archive->catalog, file->entry.name, &now) ||
                         now.checksum != file->entry.checksum))
        return fail_as(err, ERROR_MOVED, "\"%s\" has changed", file->path.text);
    return move_aside(archive, file, err);
}
