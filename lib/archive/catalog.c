/* The file is a header and then entries, 64 bytes each. A name's last entry is the one in force.
 * An entry of zeros, or a short one at the end, is an append that a crash cut off. */
#include "archive/catalog.h"

#include <fcntl.h>

#include "archive/codec.h"
#include "util/digest.h"

#define CATALOG_MAGIC "pmwalcat"
#define CATALOG_VERSION 1
#define ENTRY_SIZE sizeof(struct catalog_entry)

struct catalog_header {
    char magic[8];
    uint32_t version;
    uint32_t damaged; /* keeps the doubt when a damaged file is rewritten */
    uint8_t spare[40];
    uint64_t checksum;
};
_Static_assert(sizeof(struct catalog_header) == ENTRY_SIZE, "a stored format");

struct catalog {
    struct path path;
    uint64_t recorded; /* entries in the file, cancelled ones included */
    bool unsure;       /* the file may differ from memory, so the next change rewrites it */

    pthread_mutex_t mutex;
    struct catalog_entry *entries;
    size_t count;
    size_t room;
    struct catalog_totals totals;
};

static struct catalog_header new_header(bool damaged)
{
    struct catalog_header header = {.version = CATALOG_VERSION, .damaged = damaged};
    memcpy(header.magic, CATALOG_MAGIC, sizeof(header.magic));
    SET_CHECKSUM(&header);
    return header;
}

bool catalog_create(const char *path, struct error *err)
{
    struct catalog_header header = new_header(false);
    return file_replace(path, FILE_MODE, &(struct iovec){&header, sizeof(header)}, 1, err);
}

static void tally(struct catalog_totals *totals, const struct catalog_entry *entry, uint64_t sign)
{
    totals->files += sign * (entry->name.kind != WAL_SKIPPED);
    totals->provisional += sign * (entry->name.kind == WAL_PROVISIONAL);
    totals->bytes += sign * entry->stored_size;
}

/* While loading, the checksum field holds the entry's place in the file. */
static int by_name_then_age(const void *left, const void *right)
{
    const struct catalog_entry *a = left;
    const struct catalog_entry *b = right;
    int order = wal_name_compare(&a->name, &b->name);
    return order != 0 ? order : (a->checksum > b->checksum) - (a->checksum < b->checksum);
}

/* Leaves the entries that are in force, sorted, and returns their number. */
static size_t sift(struct catalog_entry *entries, size_t count, struct catalog_totals *totals)
{
    size_t sound = 0;
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        struct catalog_entry entry = entries[i];
        if (CHECKSUM_MATCHES(&entry) && entry.codec < CODEC_COUNT && entry.name.timeline != 0 &&
            entry.name.kind >= WAL_HISTORY && entry.name.kind <= WAL_SKIPPED) {
            entry.checksum = i;
            entries[sound++] = entry;
        } else if (!all_zero(&entry, sizeof(entry))) {
            totals->damaged = true;
        }
    }
    qsort(entries, sound, ENTRY_SIZE, by_name_then_age);
    for (size_t i = 0; i < sound; i++) {
        if ((i + 1 < sound && wal_name_compare(&entries[i].name, &entries[i + 1].name) == 0) ||
            (entries[i].flags & ENTRY_REMOVED))
            continue;
        entries[kept] = entries[i];
        SET_CHECKSUM(&entries[kept]);
        tally(totals, &entries[kept++], 1);
    }
    return kept;
}

static bool read_file(struct catalog *catalog, struct catalog_header *header,
                      struct catalog_entry **entries, struct error *err)
{
    const char *path = catalog->path.text;
    uint64_t size = 0;
    AUTO_CLOSE int fd = file_open(path, O_RDONLY, err);
    if (fd < 0 ? err->kind != ERROR_ABSENT : !file_size(fd, path, &size, err))
        return false;
    catalog->recorded = max_u64(size / ENTRY_SIZE, 1) - 1;
    *entries = calloc(catalog->recorded + 1, ENTRY_SIZE);
    if (!*entries)
        return fail_memory(err);
    return size < sizeof(*header) ||
           (file_read(fd, path, 0, header, sizeof(*header), err) &&
            file_read(fd, path, sizeof(*header), *entries, catalog->recorded * ENTRY_SIZE, err));
}

bool catalog_reload(struct catalog *catalog, struct error *err)
{
    struct catalog_header header = {0};
    AUTO_FREE struct catalog_entry *entries = NULL;
    if (!read_file(catalog, &header, &entries, err))
        return false;
    bool sound =
        CHECKSUM_MATCHES(&header) && !memcmp(header.magic, CATALOG_MAGIC, sizeof(header.magic));
    if (sound && header.version != CATALOG_VERSION) {
        fail(err, "\"%s\" has format version %u", catalog->path.text, header.version);
        return with_hint(err, "A later pmwal wrote it. Use that version.");
    }
    struct catalog_totals totals = {.damaged = !sound || header.damaged};
    size_t count = sift(entries, catalog->recorded, &totals);

    HOLD(&catalog->mutex);
    totals.changes = catalog->totals.changes + 1;
    free(catalog->entries);
    catalog->entries = TAKE(entries);
    catalog->count = count;
    catalog->room = catalog->recorded + 1;
    catalog->totals = totals;
    return true;
}

/* Only the one thread that changes entries calls this, so it reads them without the mutex. */
static bool rewrite(struct catalog *catalog, bool damaged, struct error *err)
{
    struct catalog_header header = new_header(damaged);
    struct path draft = path_format("%s.new", catalog->path.text);
    AUTO_CLOSE int fd = file_open(draft.text, O_WRONLY | O_CREAT | O_TRUNC, err);
    catalog->unsure = true;
    if (fd < 0 || !file_write(fd, draft.text, 0, &header, sizeof(header), err) ||
        !file_write(fd, draft.text, sizeof(header), catalog->entries, catalog->count * ENTRY_SIZE,
                    err) ||
        !file_sync(fd, draft.text, err) || !file_rename(draft.text, catalog->path.text, err))
        return false;
    catalog->unsure = false;
    catalog->recorded = catalog->count;
    return true;
}

bool catalog_open(const char *path, struct catalog **opened, struct error *err)
{
    CLEANUP(catalog_close) struct catalog *catalog = calloc(1, sizeof(*catalog));
    if (!catalog)
        return fail_memory(err);
    pthread_mutex_init(&catalog->mutex, NULL);
    catalog->path = path_format("%s", path);
    /* What a killed process wrote last, or failed to sync, may be only in the page cache. */
    catalog->unsure = true;
    if (!catalog_reload(catalog, err))
        return false;
    *opened = TAKE(catalog);
    return true;
}

void catalog_close(struct catalog **catalog)
{
    if (!*catalog)
        return;
    pthread_mutex_destroy(&(*catalog)->mutex);
    free((*catalog)->entries);
    free(TAKE(*catalog));
}

/* The index of the first entry that is not before the name. */
static size_t search(const struct catalog *catalog, const struct wal_name *name, bool *found)
{
    size_t low = 0;
    size_t high = catalog->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (wal_name_compare(&catalog->entries[middle].name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    *found = low < catalog->count && wal_name_compare(&catalog->entries[low].name, name) == 0;
    return low;
}

static bool make_room(struct catalog *catalog, size_t more, struct error *err)
{
    HOLD(&catalog->mutex);
    if (catalog->count + more <= catalog->room)
        return true;
    size_t room = catalog->count + catalog->count / 4 + more + 64;
    struct catalog_entry *entries = realloc(catalog->entries, room * ENTRY_SIZE);
    if (!entries)
        return fail_memory(err);
    catalog->entries = entries;
    catalog->room = room;
    return true;
}

/* A removal only marks its entry, so that a batch of them costs one pass. */
static void apply(struct catalog *catalog, const struct catalog_entry *changes, size_t count)
{
    HOLD(&catalog->mutex);
    bool removals = false;
    for (const struct catalog_entry *change = changes; change < changes + count; change++) {
        bool found;
        size_t index = search(catalog, &change->name, &found);
        struct catalog_entry *entry = &catalog->entries[index];
        if (!found)
            memmove(entry + 1, entry, (catalog->count++ - index) * ENTRY_SIZE);
        else if (!(entry->flags & ENTRY_REMOVED))
            tally(&catalog->totals, entry, UINT64_MAX);
        *entry = *change;
        if (change->flags & ENTRY_REMOVED)
            removals = true;
        else
            tally(&catalog->totals, entry, 1);
    }
    catalog->totals.changes++;
    if (!removals)
        return;
    size_t kept = 0;
    for (size_t i = 0; i < catalog->count; i++) {
        if (!(catalog->entries[i].flags & ENTRY_REMOVED))
            catalog->entries[kept++] = catalog->entries[i];
    }
    catalog->count = kept;
}

bool catalog_settle(struct catalog *catalog, struct error *err)
{
    return !catalog->unsure || rewrite(catalog, catalog->totals.damaged, err);
}

bool catalog_put(struct catalog *catalog, const struct catalog_entry *entries, size_t count,
                 struct error *err)
{
    const char *path = catalog->path.text;
    AUTO_FREE struct catalog_entry *intact = calloc(count + 1, ENTRY_SIZE);
    if (!intact)
        return fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        intact[i] = entries[i];
        SET_CHECKSUM(&intact[i]);
    }
    if (catalog->recorded > 3 * catalog->count + 1024)
        catalog->unsure = true;
    if (!make_room(catalog, count, err) || !catalog_settle(catalog, err))
        return false;

    AUTO_CLOSE int fd = file_open(path, O_WRONLY, err);
    if (fd < 0 ||
        !file_write(fd, path, (1 + catalog->recorded) * ENTRY_SIZE, intact, count * ENTRY_SIZE,
                    err) ||
        !file_sync(fd, path, err)) {
        catalog->unsure = true;
        err->kind = ERROR_OTHER;
        return false;
    }
    catalog->recorded += count;
    apply(catalog, intact, count);
    return true;
}

bool catalog_heal(struct catalog *catalog, struct error *err)
{
    if (!rewrite(catalog, false, err))
        return false;
    HOLD(&catalog->mutex);
    catalog->totals.damaged = false;
    return true;
}

static bool take(const struct catalog *catalog, size_t index, struct catalog_entry *entry)
{
    if (index < catalog->count)
        *entry = catalog->entries[index];
    return index < catalog->count;
}

bool catalog_find(struct catalog *catalog, struct wal_name name, struct catalog_entry *entry)
{
    bool found;
    HOLD(&catalog->mutex);
    size_t index = search(catalog, &name, &found);
    return found && take(catalog, index, entry);
}

bool catalog_after(struct catalog *catalog, struct wal_name name, struct catalog_entry *entry)
{
    bool found;
    HOLD(&catalog->mutex);
    size_t index = search(catalog, &name, &found);
    return take(catalog, index + found, entry);
}

bool catalog_before(struct catalog *catalog, struct wal_name name, struct catalog_entry *entry)
{
    bool found;
    HOLD(&catalog->mutex);
    size_t index = search(catalog, &name, &found);
    return index > 0 && take(catalog, index - 1, entry);
}

struct catalog_totals catalog_totals(struct catalog *catalog)
{
    HOLD(&catalog->mutex);
    return catalog->totals;
}
