/* pmwal/set-aside, where files go that lost a conflict or were found damaged. */
#include <fcntl.h>
#include <sys/stat.h>

#include "archive/internal.h"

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
        return err->kind == ERROR_ABSENT &&
               (!file->listed || unlist_file(archive, file->entry, err));
    if (!file_size(fd, file->path.text, &size, err) ||
        !file_digest(fd, file->path.text, size, &digest, err))
        return false;
    archive->set_aside++;
    struct path path = set_aside_path(archive, &file->entry, digest);
    if (!directory_create(path_parent(path.text).text, err) ||
        (file->listed && !unlist_file(archive, file->entry, err)) ||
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
