#include "archive/unlisted.h"

#include <fcntl.h>
#include <sys/stat.h>

struct search {
    struct archive *archive;
    struct unlisted_files *files;
};

static bool note_name(void *context, const char *text, struct error *err)
{
    struct search *search = context;
    struct catalog_entry listed;
    struct wal_name name;
    enum codec codec;
    if (!archive_parse_name(text, &name, &codec) ||
        catalog_find(search->archive->catalog, name, &listed))
        return true;
    struct unlisted_file file = {.entry = {.name = name, .codec = codec}};
    return array_add(search->files, file, err);
}

static int by_name_and_codec(const void *left, const void *right)
{
    const struct catalog_entry *a = &((const struct unlisted_file *)left)->entry;
    const struct catalog_entry *b = &((const struct unlisted_file *)right)->entry;
    int order = wal_name_compare(&a->name, &b->name);
    return order != 0 ? order : a->codec - b->codec;
}

bool archive_unlisted(struct archive *archive, struct unlisted_files *files, struct error *err)
{
    struct search search = {archive, files};
    if (!directory_each(archive->directory.text, note_name, &search, err))
        return false;
    array_sort(files, by_name_and_codec);
    return true;
}

static uint64_t inode_of(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 ? status.st_ino : 0;
}

bool unlisted_examine(const struct archive *archive, const struct cluster_identity *cluster,
                      struct unlisted_file *unlisted, struct error *err)
{
    struct archive_file file = archive_listed(archive, unlisted->entry);
    unlisted->inode = inode_of(file.path.text);
    AUTO_CLOSE int fd = file_open(file.path.text, O_RDONLY | O_NONBLOCK, err);
    unlisted->sound =
        fd >= 0 && archive_examine(cluster, &file, err) && file_sync(fd, file.path.text, err);
    unlisted->entry = file.entry;
    return unlisted->sound;
}

bool archive_adopt(struct archive *archive, const struct unlisted_file *files, size_t count,
                   uint64_t *adopted, struct error *err)
{
    AUTO_ARRAY ARRAY_OF(struct catalog_entry) entries = {0};
    struct catalog_entry listed;
    HOLD(&archive->changing);
    for (const struct unlisted_file *file = files; file < files + count; file++) {
        const struct wal_name *name = &file->entry.name;
        if (!file->sound || catalog_find(archive->catalog, *name, &listed) ||
            (entries.count && !wal_name_compare(&entries.items[entries.count - 1].name, name)) ||
            inode_of(archive_listed(archive, file->entry).path.text) != file->inode)
            continue;
        if (!array_add(&entries, file->entry, err))
            return false;
    }
    if (entries.count > 0 && (!directory_sync(archive->directory.text, err) ||
                              !catalog_put(archive->catalog, entries.items, entries.count, err)))
        return false;
    *adopted += entries.count;
    return true;
}
