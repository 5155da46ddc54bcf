/* The file is a header and then entries, 64 bytes each. A name's last entry is the one in force.
 * An entry of zeros, or a short one at the end, is an append that a crash cut off,
 * or padding. */
#include "archive/catalog.h"

#include <fcntl.h>

#include "archive/codec.h"
#include "util/digest.h"

#define CATALOG_MAGIC "pmwalcat"
#define CATALOG_VERSION 1
#define ENTRY_SIZE sizeof(struct catalog_entry)
#define ENTRIES_A_SECTOR (512 / ENTRY_SIZE)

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

    pthread_mutex_t mutex; /* whoever changes the catalog may read the listing without it */
    struct listing *listing;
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

static void tally(struct archive_totals *totals, const struct catalog_entry *entry, uint64_t sign)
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
static size_t sift(struct catalog_entry *entries, size_t count, struct archive_totals *totals)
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

static struct listing *new_listing(size_t room)
{
    struct listing *listing = malloc(sizeof(*listing) + room * ENTRY_SIZE);
    if (listing)
        *listing = (struct listing){.items = listing->storage, .holders = 1, .room = room};
    return listing;
}

static void skip_forwarded(struct listing *listing)
{
    while (listing->forwarded < listing->count &&
           ((listing->items[listing->forwarded].flags & ENTRY_FORWARDED) ||
            listing->items[listing->forwarded].name.kind == WAL_SKIPPED))
        listing->forwarded++;
}

/* The caller holds the mutex. */
static void publish(struct catalog *catalog, struct listing *listing)
{
    listing_release((const struct listing **)&catalog->listing);
    catalog->listing = listing;
}

bool catalog_reload(struct catalog *catalog, struct error *err)
{
    const char *path = catalog->path.text;
    struct catalog_header header = {0};
    uint64_t size = 0;
    AUTO_CLOSE int fd = file_open(path, O_RDONLY, err);
    if (fd < 0 ? err->kind != ERROR_ABSENT : !file_size(fd, path, &size, err))
        return false;
    catalog->recorded = max_u64(size / ENTRY_SIZE, 1) - 1;
    AUTO_FREE struct listing *listing = new_listing(catalog->recorded);
    if (!listing)
        return fail_memory(err);
    if (size >= sizeof(header) && (!file_read(fd, path, 0, &header, sizeof(header), err) ||
                                   !file_read(fd, path, sizeof(header), listing->storage,
                                              catalog->recorded * ENTRY_SIZE, err)))
        return false;
    bool sound =
        CHECKSUM_MATCHES(&header) && !memcmp(header.magic, CATALOG_MAGIC, sizeof(header.magic));
    if (sound && header.version != CATALOG_VERSION) {
        fail(err, "\"%s\" has format version %u", path, header.version);
        return with_hint(err, "A later pmwal wrote it. Use that version.");
    }
    listing->totals.damaged = !sound || header.damaged;
    listing->count = sift(listing->storage, catalog->recorded, &listing->totals);
    skip_forwarded(listing);
    HOLD(&catalog->mutex);
    publish(catalog, TAKE(listing));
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
    publish(*catalog, NULL);
    pthread_mutex_destroy(&(*catalog)->mutex);
    free(TAKE(*catalog));
}

const struct listing *catalog_listing(struct catalog *catalog)
{
    HOLD(&catalog->mutex);
    catalog->listing->holders++;
    return catalog->listing;
}

bool catalog_find(struct catalog *catalog, struct wal_name name, struct catalog_entry *entry)
{
    HOLD(&catalog->mutex);
    const struct catalog_entry *found = listing_find(catalog->listing, name);
    if (found)
        *entry = *found;
    return found;
}

/* Copies the listing if a reader holds it or it is full. The caller holds the mutex. */
static bool make_changeable(struct catalog *catalog, size_t more, struct error *err)
{
    const struct listing *old = catalog->listing;
    if (old->holders == 1 && old->count + more <= old->room)
        return true;
    struct listing *copy = new_listing(old->count + old->count / 4 + more + 64);
    if (!copy)
        return fail_memory(err);
    copy->count = old->count;
    copy->forwarded = old->forwarded;
    copy->totals = old->totals;
    memcpy(copy->storage, old->items, old->count * ENTRY_SIZE);
    publish(catalog, copy);
    return true;
}

/* A removal only marks its entry, so that a batch of them costs one pass. */
static bool apply(struct catalog *catalog, const struct catalog_entry *changes, size_t count,
                  struct error *err)
{
    HOLD(&catalog->mutex);
    if (!make_changeable(catalog, count, err))
        return false;
    struct listing *listing = catalog->listing;
    size_t kept = SIZE_MAX; /* the entries before the first removal */
    for (const struct catalog_entry *change = changes; change < changes + count; change++) {
        size_t index = (size_t)(listing_from(listing, change->name) - listing->items);
        struct catalog_entry *entry = &listing->storage[index];
        if (!listing_find(listing, change->name))
            memmove(entry + 1, entry, (listing->count++ - index) * ENTRY_SIZE);
        else if (!(entry->flags & ENTRY_REMOVED))
            tally(&listing->totals, entry, UINT64_MAX);
        *entry = *change;
        listing->forwarded = min_u64(listing->forwarded, index);
        if (change->flags & ENTRY_REMOVED)
            kept = min_u64(kept, index);
        else
            tally(&listing->totals, entry, 1);
    }
    for (size_t i = kept; i < listing->count; i++) {
        if (!(listing->items[i].flags & ENTRY_REMOVED))
            listing->storage[kept++] = listing->items[i];
    }
    listing->count = min_u64(listing->count, kept);
    skip_forwarded(listing);
    return true;
}

static bool rewrite(struct catalog *catalog, bool damaged, struct error *err)
{
    const struct listing *listing = catalog->listing;
    struct catalog_header header = new_header(damaged);
    struct iovec parts[] = {{&header, sizeof(header)},
                            {(void *)listing->items, listing->count * ENTRY_SIZE}};
    catalog->unsure = !file_replace(catalog->path.text, FILE_MODE, parts, COUNT_OF(parts), err);
    catalog->recorded = listing->count;
    return !catalog->unsure;
}

bool catalog_settle(struct catalog *catalog, struct error *err)
{
    return !catalog->unsure || rewrite(catalog, catalog->listing->totals.damaged, err);
}

bool catalog_put(struct catalog *catalog, const struct catalog_entry *entries, size_t count,
                 struct error *err)
{
    const char *path = catalog->path.text;
    AUTO_FREE struct catalog_entry *changes = calloc(count + 1, ENTRY_SIZE);
    if (!changes)
        return fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        changes[i] = entries[i];
        SET_CHECKSUM(&changes[i]);
    }
    if (catalog->recorded > 3 * catalog->listing->count + 1024)
        catalog->unsure = true;
    if (!catalog_settle(catalog, err))
        return false;

    /* A pair goes into one sector. The slot that it skips reads as zeros. */
    uint64_t slot = 1 + catalog->recorded;
    slot += count == 2 && (slot + 1) % ENTRIES_A_SECTOR == 0;
    AUTO_CLOSE int fd = file_open(path, O_WRONLY, err);
    if (fd < 0 || !file_write(fd, path, slot * ENTRY_SIZE, changes, count * ENTRY_SIZE, err) ||
        !file_sync(fd, path, err) || !apply(catalog, changes, count, err)) {
        catalog->unsure = true;
        err->kind = err->kind == ERROR_FULL ? ERROR_FULL : ERROR_OTHER;
        return false;
    }
    catalog->recorded = slot - 1 + count;
    return true;
}

bool catalog_repair(struct catalog *catalog, struct error *err)
{
    if (!rewrite(catalog, false, err))
        return false;
    HOLD(&catalog->mutex);
    if (!make_changeable(catalog, 0, err))
        return false;
    catalog->listing->totals.damaged = false;
    return true;
}
