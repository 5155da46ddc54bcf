/* Reads a file's content from wherever it lies. Nothing unchecked is ever handed out. */
#include "store/internal.h"

struct store_file {
    struct store *store;
    struct stored_copy copy;
    struct store_file_info info; /* as promised when it was opened */
    struct archive_reader *reader;
    uint64_t offset;
};

/* Also checks the record that runs on into the next segment: PostgreSQL would take a fault in that
 * for the end of WAL. */
static bool check_in_ring(struct store *store, const struct stored_copy *copy, struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    lsn_t start = wal_name_start(&cluster, copy->name);
    struct decoder_state decoder;
    return (ring_decoder_for(store->ring, &copy->view, start, &decoder, err) &&
            ring_check(store->ring, &copy->view, &decoder, start + copy->info.length, err)) ||
           store_blame_ring(store, err);
}

/* Leaves the view on a medium that has passed, so that a restore need not wait for the repair. */
static bool choose_sound_medium(struct store *store, struct stored_copy *copy, struct error *err)
{
    if (check_in_ring(store, copy, err))
        return true;
    if (err->kind != ERROR_DAMAGE || !ring_medium(store->ring, 1))
        return false;
    copy->view.copy = 1 - copy->view.copy;
    return check_in_ring(store, copy, err);
}

bool store_blame_file(struct store *store, const struct archive_file *file, struct error *err)
{
    struct error ignored;
    if (err->kind == ERROR_DAMAGE && !file->temporary && store_reload_listing(store, &ignored) &&
        !archive_still_lists(store->archive, &file->entry))
        err->kind = ERROR_MOVED;
    if (err->kind == ERROR_DAMAGE && !file->temporary)
        store_note_damage(store, file->entry.name);
    return false;
}

static bool open_archived(struct store *store, const struct archive_file *file,
                          struct archive_reader **reader, struct error *err)
{
    const struct file_supply *supply = store->options.supply;
    return supply ? supply->open(supply->context, file, reader, err)
                  : archive_reader_open(file, reader, err) || store_blame_file(store, file, err);
}

bool open_copy(struct store *store, const struct stored_copy *copy, struct store_file **opened,
               struct error *err)
{
    if (!copy->exists)
        return fail_as(err, ERROR_ABSENT, "\"%s\" is not in the store",
                       wal_name_format(copy->name).text);
    AUTO_STORE_FILE struct store_file *file = malloc(sizeof(*file));
    if (!file)
        return fail_memory(err);
    *file = (struct store_file){.store = store, .copy = *copy, .info = copy->info};
    if (copy->in_ring && !choose_sound_medium(store, &file->copy, err))
        return false;
    if (!copy->in_ring && store_file_held(&copy->info) > 0 &&
        !open_archived(store, &copy->file, &file->reader, err))
        return false;
    *opened = TAKE(file);
    return true;
}

static bool skip_archived(struct archive_reader *reader, uint64_t size, struct error *err)
{
    struct byte_source skipped = archive_reader_source(reader, size);
    return !reader || source_each(&skipped, NULL, NULL, err);
}

static bool read_copy(struct store_file *file, void *data, size_t size, struct error *err)
{
    if (!file->copy.in_ring)
        return archive_reader_read(file->reader, data, size, err);
    struct cluster_identity cluster = store_cluster(file->store);
    lsn_t lsn = wal_name_start(&cluster, file->copy.name) + file->offset;
    return ring_read(file->store->ring, &file->copy.view, lsn, data, size, err);
}

/* Other WAL may then be in its place, and the file must not be made of both. */
static bool may_be_taken_back(const struct snapshot *snapshot, const struct store_file *file)
{
    const struct stored_copy *copy = &file->copy;
    lsn_t end = wal_name_start(&snapshot->cluster, copy->name) + file->info.length;
    return end > flushed_limit(copy->view.flushed) && snapshot->ring.epoch != copy->view.epoch;
}

static bool reopen(struct snapshot *snapshot, struct store_file *file, struct error *err)
{
    AUTO_STORE_FILE struct store_file *moved = NULL;
    struct stored_copy copy;
    if (!find_copy(snapshot, file->copy.name, &copy, err))
        return false;
    if (store_file_held(&copy.info) < store_file_held(&file->info) ||
        may_be_taken_back(snapshot, file))
        return fail(err, "\"%s\" was cut short while it was being read",
                    wal_name_format(copy.name).text);
    if (!open_copy(file->store, &copy, &moved, err))
        return false;
    file->copy = moved->copy;
    file->reader = TAKE(moved->reader);
    return skip_archived(file->reader, file->offset, err);
}

static uint64_t held_within(const struct store_file *file, uint64_t size)
{
    return min_u64(size, max_u64(store_file_held(&file->info), file->offset) - file->offset);
}

bool store_file_read(struct store_file *file, void *data, size_t size, struct error *err)
{
    size_t held = held_within(file, size);
    if (held > 0 && !read_copy(file, data, held, err) &&
        (err->kind != ERROR_MOVED ||
         !ON_SNAPSHOT(file->store, snapshot,
                      reopen(snapshot, file, err) && read_copy(file, data, held, err), err)))
        return false;
    memset((char *)data + held, 0, size - held);
    file->offset += size;
    return true;
}

bool store_file_skip(struct store_file *file, uint64_t size, struct error *err)
{
    if (!skip_archived(file->reader, held_within(file, size), err))
        return false;
    file->offset += size;
    return true;
}

int64_t store_file_time(const struct store_file *file)
{
    return file->copy.in_ring ? 0 : file->copy.file.entry.time;
}

uint64_t store_file_digest(const struct store_file *file)
{
    return copy_archived_digest(&file->copy);
}

struct store_file_info store_file_info(const struct store_file *file)
{
    return file->info;
}

static bool read_as_source(void *file, void *data, size_t size, struct error *err)
{
    return store_file_read(file, data, size, err);
}

struct byte_source store_file_source(struct store_file *file, uint64_t size)
{
    return (struct byte_source){read_as_source, file, size};
}

void store_file_close(struct store_file **file)
{
    if (*file)
        archive_reader_close(&(*file)->reader);
    free(TAKE(*file));
}

static bool prefix_digest(struct store *store, const struct stored_copy *copy, uint64_t length,
                          uint64_t *digest, struct error *err)
{
    AUTO_STORE_FILE struct store_file *file = NULL;
    if (!copy->in_ring && !store_is_supplied(store))
        return archive_prefix_digest(&copy->file, length, digest, err) ||
               store_blame_file(store, &copy->file, err);
    if (!open_copy(store, copy, &file, err))
        return false;
    struct byte_source prefix = store_file_source(file, length);
    return source_digest(&prefix, digest, err);
}

bool copies_agree(struct store *store, const struct stored_copy *a, const struct stored_copy *b,
                  bool *agree, struct error *err)
{
    uint64_t length = min_u64(a->info.length, b->info.length);
    uint64_t digests[2];
    if (!prefix_digest(store, a, length, &digests[0], err) ||
        !prefix_digest(store, b, length, &digests[1], err))
        return false;
    *agree = digests[0] == digests[1];
    return true;
}
