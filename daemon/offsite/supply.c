#include "offsite/supply.h"

#include <fcntl.h>

#include "base/worker.h"

/* Two batches lie ahead of the reader: the one that it reads, and the one that is arriving. */
#define BATCH_BYTES (80 * MIB)
#define BATCH_FILES 64
#define KEPT_BEHIND 1
#define IDLE_TIME (600 * NS_PER_S)

enum presence {
    AWAY,
    COMING,
    HERE,    /* rclone has had its turn, and what it left is checked on opening */
    REFUSED, /* a batch with it failed, so it is left to the reader, who gets the cause */
};

struct supply {
    const struct remote *remote;
    const struct combination *combination;
    struct path directory;
    struct worker worker;
    bool started;

    pthread_mutex_t mutex; /* for the rest, and for the files of a copy that is not COMING */
    pthread_cond_t arrived;
    enum presence *presence; /* of each copy */
    size_t last;             /* the segment that was opened last, or SIZE_MAX */
    size_t next;             /* where fetching ahead begins, or SIZE_MAX */
    bool every_copy;         /* and not only the best of each name */
};

static const struct offsite_copy *copy_at(const struct supply *supply, size_t index)
{
    return &supply->combination->copies.items[index];
}

static bool is_spare(const struct supply *supply, size_t index)
{
    return index > 0 &&
           wal_name_compare(&copy_at(supply, index - 1)->name, &copy_at(supply, index)->name) == 0;
}

static bool is_wanted(const struct supply *supply, size_t index)
{
    return supply->every_copy || !is_spare(supply, index);
}

/* Just past a batch that begins here. */
static size_t batch_end(const struct supply *supply, size_t index)
{
    uint64_t bytes = 0;
    for (size_t files = 0;
         index < supply->combination->copies.count && files < BATCH_FILES && bytes < BATCH_BYTES;
         index++) {
        if (!is_wanted(supply, index))
            continue;
        bytes += offsite_file_size(copy_at(supply, index)->file);
        files++;
    }
    return index;
}

/* Unfinished segments stay: a running daemon deletes their pieces once it has sent the whole. */
static void remove_outside(struct supply *supply, size_t from, size_t to)
{
    for (size_t i = 0; i < supply->combination->copies.count; i++) {
        if ((i >= from && i < to) || supply->presence[i] != HERE ||
            copy_at(supply, i)->name.kind != WAL_SEGMENT)
            continue;
        offsite_remove_download(copy_at(supply, i), supply->directory.text);
        supply->presence[i] = AWAY;
    }
}

/* Claims nothing until the reader is within a batch of the first file that has not been fetched. */
static size_t claim_batch(struct supply *supply, const struct offsite_copy **batch)
{
    size_t count = 0;
    HOLD(&supply->mutex);
    size_t first = supply->next;
    size_t near = batch_end(supply, first);
    while (first < near && (supply->presence[first] != AWAY || !is_wanted(supply, first)))
        first++;
    for (size_t i = first, end = batch_end(supply, first); first < near && i < end; i++) {
        if (supply->presence[i] == AWAY && is_wanted(supply, i)) {
            supply->presence[i] = COMING;
            batch[count++] = copy_at(supply, i);
        }
    }
    return count;
}

static void fetch_batch(struct supply *supply, const struct offsite_copy **batch, size_t count)
{
    struct remote remote = *supply->remote;
    struct error ignored;
    remote.stop_fd = supply->worker.stop_fd;
    bool fetched = offsite_download_copies(&remote, batch, count, supply->directory.text, &ignored);
    HOLD(&supply->mutex);
    for (size_t i = 0; i < count; i++) {
        supply->presence[batch[i] - copy_at(supply, 0)] = fetched ? HERE : REFUSED;
        if (!fetched)
            offsite_remove_download(batch[i], supply->directory.text);
    }
    if (!fetched)
        supply->next = SIZE_MAX;
    pthread_cond_broadcast(&supply->arrived);
}

/* If the reader stays away for IDLE_TIME, what was fetched for it is removed. */
static void await_reader(struct supply *supply)
{
    int64_t began = monotonic_ns();
    worker_wait(&supply->worker, IDLE_TIME);
    HOLD(&supply->mutex);
    if (monotonic_ns() - began < IDLE_TIME)
        return;
    remove_outside(supply, 0, 0);
    supply->next = SIZE_MAX;
}

static void *fetch_ahead(void *context)
{
    struct supply *supply = context;
    while (!worker_is_stopping(&supply->worker)) {
        const struct offsite_copy *batch[BATCH_FILES];
        size_t count = claim_batch(supply, batch);
        if (count > 0)
            fetch_batch(supply, batch, count);
        else
            await_reader(supply);
    }
    return NULL;
}

/* Fetches ahead only while the reader goes in order. The caller holds the mutex. */
static void follow_reader(struct supply *supply, size_t index)
{
    size_t after = supply->last + 1;
    if (index == supply->last ||
        (!supply->every_copy && !wal_name_holds_wal(copy_at(supply, index)->name)))
        return;
    while (after < index && !is_wanted(supply, after))
        after++;
    bool in_order = supply->every_copy || (supply->last != SIZE_MAX && after == index) ||
                    (index >= supply->next && index < batch_end(supply, supply->next));
    supply->last = index;
    supply->next = in_order ? index : SIZE_MAX;
    remove_outside(supply, index - min_u64(index, KEPT_BEHIND),
                   batch_end(supply, batch_end(supply, batch_end(supply, index))));
    worker_wake(&supply->worker);
}

/* The caller holds the mutex. It is released during the wait and the download. */
static bool await_copy(struct supply *supply, size_t index, struct error *err)
{
    const struct offsite_copy *copy = copy_at(supply, index);
    while (supply->presence[index] == COMING)
        pthread_cond_wait(&supply->arrived, &supply->mutex);
    if (supply->presence[index] == HERE)
        return true;
    supply->presence[index] = COMING;
    pthread_mutex_unlock(&supply->mutex);
    bool fetched = offsite_download_copies(supply->remote, &copy, 1, supply->directory.text, err);
    pthread_mutex_lock(&supply->mutex);
    supply->presence[index] = fetched ? HERE : AWAY;
    pthread_cond_broadcast(&supply->arrived);
    return fetched;
}

/* With a descriptor of -1, it only checks the content. */
static bool assemble(const struct supply *supply, const struct offsite_copy *copy, int fd,
                     struct error *err)
{
    uint64_t digest;
    return offsite_assemble(offsite_copy_home(copy, supply->directory.text).text, copy->file, fd,
                            copy->file->length, &digest, err) &&
           (digest == offsite_file_digest(copy->file) ||
            fail_as(err, ERROR_DAMAGE, "the off-site objects do not make up the recorded content"));
}

static bool open_download(const struct supply *supply, const struct offsite_copy *copy,
                          struct archive_reader **reader, struct error *err)
{
    const Pmwal__OffsiteObject *part = copy->file->parts[0];
    struct path home = offsite_copy_home(copy, supply->directory.text);
    uint64_t size = wal_name_holds_wal(copy->name) ? supply->combination->leader->segment_size
                                                   : offsite_file_held(copy->file);
    struct archive_file file = {.entry.name = wal_name_as(copy->name, WAL_SEGMENT)};
    if (copy->file->n_parts == 1 && part->length == size) {
        file.path = path_format("%s/%s", home.text, part->name);
        file.entry.codec = offsite_object_codec(part->name);
        file.entry.stored_size = (uint32_t)part->size;
        file.entry.stored_digest = offsite_object_digest(part->name);
        /* If it does not open, check the object, so that the error names that. */
        return archive_reader_open(&file, reader, err) ||
               (offsite_check_object(home.text, part->name, part->size, err) && failed());
    }
    file.path = path_format("%s/assembled", supply->directory.text);
    file.entry.stored_size = (uint32_t)size;
    AUTO_CLOSE int fd = file_open(file.path.text, O_RDWR | O_CREAT | O_TRUNC, err);
    bool opened = fd >= 0 && assemble(supply, copy, fd, err) &&
                  (ftruncate(fd, (off_t)size) == 0 || fail_errno(err, "could not pad a segment")) &&
                  file_digest(fd, file.path.text, size, &file.entry.stored_digest, err) &&
                  archive_reader_open(&file, reader, err);
    unlink(file.path.text);
    return opened;
}

/* What is damaged is downloaded again by the next request, since it may have been put right. */
static bool take_copy(struct supply *supply, size_t index, struct archive_reader **reader,
                      struct error *err)
{
    const struct offsite_copy *copy = copy_at(supply, index);
    if (!await_copy(supply, index, err))
        return false;
    if (reader ? open_download(supply, copy, reader, err) : assemble(supply, copy, -1, err))
        return true;
    offsite_remove_download(copy, supply->directory.text);
    supply->presence[index] = AWAY;
    err->kind = err->kind == ERROR_ABSENT ? ERROR_OTHER : err->kind;
    return with_context(err, "could not read \"%s\" of store %s", copy->file->name, copy->store_id);
}

bool supply_open(void *context, const struct archive_file *file, struct archive_reader **reader,
                 struct error *err)
{
    struct supply *supply = context;
    const struct offsite_copy *best = combination_find(supply->combination, file->entry.name);
    struct error ignored;
    if (!best)
        return fail_as(err, ERROR_DAMAGE, "the off-site copy lacks \"%s\"",
                       wal_name_format(file->entry.name).text);
    size_t index = (size_t)(best - copy_at(supply, 0));
    HOLD(&supply->mutex);
    follow_reader(supply, index);
    if (take_copy(supply, index, reader, err))
        return true;
    while (err->kind == ERROR_DAMAGE && ++index < supply->combination->copies.count &&
           is_spare(supply, index))
        if (strcmp(copy_at(supply, index)->file->digest, best->file->digest) == 0 &&
            take_copy(supply, index, reader, &ignored))
            return true;
    return false;
}

bool supply_verify(struct supply *supply, const struct offsite_copy *copy, struct error *err)
{
    size_t index = (size_t)(copy - copy_at(supply, 0));
    HOLD(&supply->mutex);
    supply->every_copy = true;
    follow_reader(supply, index);
    return take_copy(supply, index, NULL, err);
}

void supply_expect(struct supply *supply, struct wal_name name)
{
    const struct offsite_copy *copy = combination_find(supply->combination, name);
    HOLD(&supply->mutex);
    if (copy)
        supply->next = (size_t)(copy - copy_at(supply, 0));
    worker_wake(&supply->worker);
}

bool supply_start(const struct remote *remote, const struct combination *combination,
                  const char *scratch, struct supply **started, struct error *err)
{
    CLEANUP(supply_stop) struct supply *supply = malloc(sizeof(*supply));
    if (!supply)
        return fail_memory(err);
    *supply =
        (struct supply){.remote = remote,
                        .combination = combination,
                        .directory = path_format("%s", scratch),
                        .mutex = PTHREAD_MUTEX_INITIALIZER,
                        .arrived = PTHREAD_COND_INITIALIZER,
                        .presence = calloc(combination->copies.count + 1, sizeof(enum presence)),
                        .last = SIZE_MAX,
                        .next = SIZE_MAX};
    if (!supply->presence)
        return fail_memory(err);
    supply->started = worker_start(&supply->worker, "supply", fetch_ahead, supply, err);
    if (!supply->started)
        return false;
    *started = TAKE(supply);
    return true;
}

void supply_stop(struct supply **supply)
{
    AUTO_FREE struct supply *stopped = TAKE(*supply);
    if (stopped && stopped->started)
        worker_stop(&stopped->worker);
    if (stopped)
        free(stopped->presence);
}
