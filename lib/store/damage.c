#include "store/damage.h"

#include <fcntl.h>

#include "store/internal.h"

/* Without memory the file goes unnoted, until it is next read. */
void store_note_damage(struct store *store, struct wal_name name)
{
    struct archive_file file;
    struct error ignored;
    if (name.kind == WAL_PROVISIONAL || !store_find_listed(store, name, &file))
        return;
    HOLD(&store->damage_mutex);
    struct damaged_files *noted = &store->damaged;
    size_t place = noted->count;
    while (place > 0 && wal_name_compare(&noted->items[place - 1].name, &name) >= 0)
        place--;
    if (place == noted->count || wal_name_compare(&noted->items[place].name, &name) != 0) {
        if (!array_add(noted, file.entry, &ignored))
            return;
        memmove(noted->items + place + 1, noted->items + place,
                (noted->count - 1 - place) * sizeof(file.entry));
        store->damage_count++;
    }
    noted->items[place] = file.entry;
}

void store_note_missing(struct store *store)
{
    AUTO_LISTING const struct listing *listing = archive_listing(store->archive);
    FOR_EACH (entry, listing) {
        if (entry->name.kind != WAL_SKIPPED &&
            path_is_missing(archive_listed(store->archive, *entry).path.text))
            store_note_damage(store, entry->name);
    }
}

uint64_t store_damage_count(const struct store *store)
{
    return store->damage_count;
}

static bool is_still_damaged(struct store *store, struct wal_name name, struct archive_file *file)
{
    AUTO_ARCHIVE_READER struct archive_reader *reader = NULL;
    struct error err;
    return store_find_listed(store, name, file) && !archive_reader_open(file, &reader, &err) &&
           err.kind == ERROR_DAMAGE;
}

static bool copy_noted(struct store *store, struct damaged_files *files, struct error *err)
{
    HOLD(&store->damage_mutex);
    FOR_EACH (entry, &store->damaged) {
        if (!array_add(files, *entry, err))
            return false;
    }
    return true;
}

static void forget(struct store *store, struct wal_name name)
{
    HOLD(&store->damage_mutex);
    struct damaged_files *noted = &store->damaged;
    for (size_t i = noted->count; i-- > 0;) {
        if (wal_name_compare(&noted->items[i].name, &name) != 0)
            continue;
        memmove(noted->items + i, noted->items + i + 1,
                (--noted->count - i) * sizeof(*noted->items));
        return;
    }
}

/* Readers take the mutex, so the files are read without it. */
bool store_damaged_files(struct store *store, struct damaged_files *files, struct error *err)
{
    AUTO_ARRAY struct damaged_files noted = {0};
    struct archive_file file;
    if (!copy_noted(store, &noted, err))
        return false;
    FOR_EACH (entry, &noted) {
        if (!is_still_damaged(store, entry->name, &file))
            forget(store, entry->name);
        else if (!array_add(files, file.entry, err))
            return false;
    }
    return true;
}

bool store_read_salvage(struct store *store, uint32_t timeline, lsn_t lsn, void *data, size_t size,
                        struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    struct path path;
    if (!archive_find_set_aside(store->archive, wal_name_at(&cluster, timeline, lsn, WAL_SEGMENT),
                                &path, err))
        return false;
    AUTO_CLOSE int fd = file_open(path.text, O_RDONLY, err);
    return fd >= 0 && file_read(fd, path.text, lsn % cluster.segment_size, data, size, err);
}
