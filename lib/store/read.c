/* Reads a file's content from wherever it lies. Nothing unchecked is ever handed out. */
#include "store/internal.h"
#include "util/digest.h"

struct store_file {
    struct store *store;
    struct store_place place;
    struct store_file_info info; /* as promised when it was opened */
    struct archive_reader *reader;
    uint64_t offset;
};

/* Also checks the record that runs on into the next segment: PostgreSQL would take a fault in that
 * for the end of WAL. */
static bool check_in_ring(struct store *store, const struct store_place *place, struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    lsn_t start = wal_name_start(&cluster, place->name);
    lsn_t end = start + place->info.length;
    struct decoder_state decoder = decoder_at_segment(start);
    if (start > place->view.base.position &&
        ring_check(store->ring, &place->view, &decoder, end, err))
        return true;
    /* A segment that holds only the last bytes of a switch record is not valid by itself. */
    decoder = place->view.base;
    if ((start == decoder.position || err->kind == ERROR_DAMAGE) &&
        ring_check(store->ring, &place->view, &decoder, end, err))
        return true;
    if (err->kind == ERROR_DAMAGE)
        store_suspect_ring(store);
    return false;
}

/* Leaves the view on a copy that has passed, so that a restore need not wait for the repair. */
static bool choose_sound_copy(struct store *store, struct store_place *place, struct error *err)
{
    if (check_in_ring(store, place, err))
        return true;
    if (err->kind != ERROR_DAMAGE || !ring_medium(store->ring, 1))
        return false;
    place->view.copy = 1 - place->view.copy;
    return check_in_ring(store, place, err);
}

/* A file that seems damaged may only have been replaced or pruned since it was looked up. */
static bool open_archived(struct store_file *file, struct error *err)
{
    const struct archive_file *archived = &file->place.file;
    struct catalog_entry entry;
    struct error ignored;
    if (archive_reader_open(archived, &file->reader, err))
        return true;
    if (err->kind != ERROR_DAMAGE || archived->temporary || !store_refresh(file->store, &ignored))
        return false;
    if (!catalog_find(file->store->archive.catalog, archived->entry.name, &entry) ||
        entry.stored_digest != archived->entry.stored_digest)
        err->kind = ERROR_MOVED;
    return false;
}

static bool open_source(struct store_file *file, struct error *err)
{
    archive_reader_close(&file->reader);
    if (file->place.in_ring)
        return choose_sound_copy(file->store, &file->place, err);
    return (store_file_held(&file->place.info) == 0) || open_archived(file, err);
}

bool store_open_place(struct store *store, const struct store_place *place,
                      struct store_file **opened, struct error *err)
{
    AUTO_STORE_FILE struct store_file *file = calloc(1, sizeof(*file));
    if (!file)
        return fail_memory(err);
    *file = (struct store_file){.store = store, .place = *place, .info = place->info};
    if (!open_source(file, err))
        return false;
    *opened = TAKE(file);
    return true;
}

bool store_should_retry(struct store *store, int *tries, struct error *err)
{
    return err->kind == ERROR_MOVED && ++*tries < STORE_TRIES && store_refresh(store, err);
}

bool store_open_file(struct store *store, struct wal_name name, struct store_file **file,
                     struct error *err)
{
    struct store_place place;
    int tries = 0;
    while (!store_locate(store, name, &place, err) || !store_open_place(store, &place, file, err)) {
        if (!store_should_retry(store, &tries, err))
            return false;
    }
    return true;
}

static bool skip_archived(struct archive_reader *reader, uint64_t size, struct error *err)
{
    AUTO_FREE void *chunk = malloc(CHUNK_SIZE);
    if (!chunk)
        return fail_memory(err);
    for (uint64_t done = 0; done < size; done += CHUNK_SIZE) {
        if (!archive_reader_read(reader, chunk, min_u64(CHUNK_SIZE, size - done), err))
            return false;
    }
    return true;
}

static bool follow_move(struct store_file *file, struct error *err)
{
    struct wal_name name = file->place.name;
    AUTO_STORE_FILE struct store_file *moved = NULL;
    if (!store_open_file(file->store, name, &moved, err) && err->kind != ERROR_ABSENT)
        return false;
    if (!moved || store_file_held(&moved->info) < store_file_held(&file->info))
        return fail(err, "\"%s\" was cut short while it was being read",
                    wal_name_format(name).text);
    file->place = moved->place;
    file->reader = TAKE(moved->reader);
    return !file->reader || skip_archived(file->reader, file->offset, err);
}

static bool read_stored(struct store_file *file, void *data, size_t size, struct error *err)
{
    struct cluster_identity cluster = store_cluster(file->store);
    int tries = 0;
    while (file->place.in_ring) {
        lsn_t lsn = wal_name_start(&cluster, file->place.name) + file->offset;
        if (ring_read(file->store->ring, &file->place.view, lsn, data, size, err))
            return true;
        if (!store_should_retry(file->store, &tries, err) || !follow_move(file, err))
            return false;
    }
    return archive_reader_read(file->reader, data, size, err);
}

static uint64_t stored_within(const struct store_file *file, uint64_t size)
{
    return min_u64(size, max_u64(store_file_held(&file->info), file->offset) - file->offset);
}

bool store_file_read(struct store_file *file, void *data, size_t size, struct error *err)
{
    size_t stored = stored_within(file, size);
    if (stored > 0 && !read_stored(file, data, stored, err))
        return false;
    memset((char *)data + stored, 0, size - stored);
    file->offset += size;
    return true;
}

bool store_file_skip(struct store_file *file, uint64_t size, struct error *err)
{
    if (file->reader && !skip_archived(file->reader, stored_within(file, size), err))
        return false;
    file->offset += size;
    return true;
}

struct store_file_info store_file_info(const struct store_file *file)
{
    return file->info;
}

static bool read_as_source(void *file, void *data, size_t size, struct error *err)
{
    return store_file_read(file, data, size, err);
}

struct byte_source store_file_source(struct store_file *file)
{
    return (struct byte_source){read_as_source, file, file->info.size};
}

void store_file_close(struct store_file **file)
{
    if (!*file)
        return;
    archive_reader_close(&(*file)->reader);
    free(TAKE(*file));
}

static bool prefix_digest(struct store *store, const struct store_place *place, uint64_t length,
                          uint64_t *digest, struct error *err)
{
    *digest = 0;
    if (!place->in_ring && length == place->file.entry.length) {
        *digest = place->file.entry.content_digest;
        return true;
    }
    AUTO_STORE_FILE struct store_file *file = NULL;
    AUTO_FREE void *chunk = malloc(CHUNK_SIZE);
    if (!chunk)
        return fail_memory(err);
    if (!store_open_place(store, place, &file, err))
        return false;
    for (uint64_t done = 0; done < length; done += CHUNK_SIZE) {
        size_t size = min_u64(CHUNK_SIZE, length - done);
        if (!store_file_read(file, chunk, size, err))
            return false;
        *digest = digest_add(*digest, chunk, size);
    }
    return true;
}

bool store_places_agree(struct store *store, const struct store_place *a,
                        const struct store_place *b, bool *agree, struct error *err)
{
    uint64_t length = min_u64(a->info.length, b->info.length);
    uint64_t digests[2];
    *agree = false;
    if (a->info.size != b->info.size)
        return true;
    if (!prefix_digest(store, a, length, &digests[0], err) ||
        !prefix_digest(store, b, length, &digests[1], err))
        return false;
    *agree = digests[0] == digests[1];
    return true;
}
