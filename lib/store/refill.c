#include "store/refill.h"

#include <fcntl.h>

#include "store/internal.h"

/* Nearly always enough for the end of the open record, and for the next one. */
#define HEAD_SIZE (128 * KIB)
#define PRUNE_WAIT_S 1

struct refill {
    struct store *store;
    struct archive_writer *writer;
    struct archive_file staged;
    bool is_wal;
    struct wal_scan scan;
    uint64_t limit;
    uint64_t received;
    char head[HEAD_SIZE];
};

bool refill_open(struct store *store, struct wal_name name, uint64_t limit, struct refill **opened,
                 struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    struct compression compression = {.codec = CODEC_NONE};
    AUTO_REFILL struct refill *refill = calloc(1, sizeof(*refill));
    if (!refill)
        return fail_memory(err);
    refill->store = store;
    refill->is_wal = wal_name_holds_wal(name);
    refill->limit = limit;
    if (refill->is_wal) {
        compression = store_compression(store);
        wal_scan_begin(&refill->scan, &cluster, name.timeline,
                       decoder_at_segment(wal_name_start(&cluster, name)));
    }
    if (!archive_writer_open(store->archive, name, compression,
                             refill->is_wal ? &refill->scan : NULL, &refill->writer, err))
        return false;
    *opened = TAKE(refill);
    return true;
}

bool refill_add(struct refill *refill, const void *data, size_t size, struct error *err)
{
    size = min_u64(size, refill->limit - refill->received);
    if (refill->received < HEAD_SIZE)
        memcpy(refill->head + refill->received, data, min_u64(size, HEAD_SIZE - refill->received));
    refill->received += size;
    return archive_writer_add(
        refill->writer, &(struct byte_source){span_read, &(struct byte_span){data}, size}, err);
}

static bool read_zeros(void *context, void *data, size_t size, struct error *err)
{
    (void)context, (void)err;
    memset(data, 0, size);
    return true;
}

bool refill_finish(struct refill *refill, int64_t time, struct error *err)
{
    AUTO_ARCHIVE_WRITER struct archive_writer *writer = TAKE(refill->writer);
    AUTO_CLOSE int fd = -1;
    uint64_t padding =
        refill->is_wal ? refill->scan.checker.cluster.segment_size - refill->limit : 0;
    if (refill->received < refill->limit)
        return fail_as(err, ERROR_ABSENT, "it ends after %" PRIu64 " bytes", refill->received);
    if (!archive_writer_add(writer, &(struct byte_source){read_zeros, NULL, padding}, err) ||
        !archive_writer_finish(writer, &refill->staged, &fd, err))
        return false;
    if (time > 0 && time < refill->staged.entry.time)
        refill->staged.entry.time = time;
    if (!file_sync(fd, refill->staged.path.text, err))
        return false;
    /* As for a backlog: the next segments reuse its memory. */
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    return true;
}

void refill_close(struct refill **refill)
{
    if (!*refill)
        return;
    archive_writer_close(&(*refill)->writer);
    archive_discard(&(*refill)->staged);
    free(TAKE(*refill));
}

const struct catalog_entry *refill_entry(const struct refill *refill)
{
    return &refill->staged.entry;
}

struct last_record refill_last_record(const struct refill *refill)
{
    return refill->scan.checker.decoder.last;
}

/* ---- The records that cross from one segment into the next ---- */

static bool is_whole(const struct refill *refill, struct error *err)
{
    if (refill->scan.stopped)
        *err = refill->scan.stop;
    return !refill->scan.stopped;
}

/* From a record that began after the boundary on, the later segment's own scan knows all. */
static bool has_crossed(const struct wal_checker *checker, lsn_t boundary)
{
    return checker->decoder.last.record_start >= boundary;
}

static bool check_until_crossed(struct wal_checker *checker, lsn_t boundary,
                                const struct byte_source *wal, struct error *err)
{
    char page[8 * KIB];
    for (uint64_t left = wal->size; left > 0 && !has_crossed(checker, boundary);) {
        size_t size = min_u64(sizeof(page), left);
        if (!source_read(wal, page, size, err) || !wal_check(checker, page, size, err))
            return false;
        left -= size;
    }
    return true;
}

static bool check_head(struct wal_checker *checker, lsn_t boundary, const struct refill *refill,
                       struct error *err)
{
    struct byte_source head = {span_read, &(struct byte_span){refill->head},
                               min_u64(HEAD_SIZE, refill->limit)};
    return check_until_crossed(checker, boundary, &head, err);
}

static bool check_into(struct wal_checker *checker, lsn_t boundary, const struct refill *refill,
                       struct error *err)
{
    AUTO_ARCHIVE_READER struct archive_reader *reader = NULL;
    struct wal_checker before = *checker;
    if (!check_head(checker, boundary, refill, err))
        return false;
    if (has_crossed(checker, boundary) || refill->limit <= HEAD_SIZE)
        return true;
    *checker = before;
    if (!archive_reader_open(&refill->staged, &reader, err))
        return false;
    struct byte_source whole = archive_reader_source(reader, refill->limit);
    return check_until_crossed(checker, boundary, &whole, err);
}

bool refill_check_start(struct refill *refill, const struct refill *previous,
                        const struct wal_history *history, struct error *err)
{
    lsn_t start = refill->scan.start;
    struct wal_checker checker = refill->scan.checker;
    if (previous)
        checker.decoder = previous->scan.checker.decoder;
    if (!(previous ? is_whole(previous, err)
                   : store_decoder_before(refill->store, history, start, &checker.decoder, err)) ||
        !check_into(&checker, start, refill, err))
        return false;
    /* A record that fills the segment is checked where it ends, by a decoder that saw it begin. */
    if (!has_crossed(&checker, start) && !refill->scan.stopped &&
        checker.decoder.position == refill->scan.checker.decoder.position)
        refill->scan.checker.decoder = checker.decoder;
    return true;
}

static bool open_following(struct snapshot *snapshot, const struct wal_history *history,
                           lsn_t start, struct store_file **file, struct error *err)
{
    struct stored_copy copy;
    return find_wal(snapshot, history, segment_end(&snapshot->cluster, start), &copy, err) &&
           open_copy(snapshot->store, &copy, file, err);
}

static bool check_into_stored(struct store *store, struct wal_checker *checker, lsn_t boundary,
                              const struct wal_history *history, struct error *err)
{
    for (bool more = true; more && !has_crossed(checker, boundary);) {
        AUTO_STORE_FILE struct store_file *file = NULL;
        lsn_t start = checker->decoder.position;
        if (!ON_SNAPSHOT(store, snapshot, open_following(snapshot, history, start, &file, err),
                         err))
            return start > boundary && err->kind == ERROR_ABSENT;
        struct store_file_info info = store_file_info(file);
        struct byte_source wal = store_file_source(file, store_file_held(&info));
        if (!check_until_crossed(checker, boundary, &wal, err))
            return false;
        more = info.finished && checker->decoder.phase == WAL_IN_RECORD;
    }
    return true;
}

bool refill_check_end(const struct refill *refill, struct refill *const *later, size_t count,
                      const struct wal_history *history, struct error *err)
{
    struct wal_checker checker = refill->scan.checker;
    lsn_t boundary = refill->scan.start + checker.cluster.segment_size;
    checker.timeline = wal_history_last(history)->timeline;
    if (!is_whole(refill, err))
        return false;
    /* The middle of a long record has nothing more to check, until its start has come. */
    if (count > 0 && checker.decoder.phase == WAL_SKIPPING)
        return check_head(&checker, boundary, later[count - 1], err);
    while (count > 0 && !has_crossed(&checker, boundary)) {
        if (!check_into(&checker, boundary, later[--count], err))
            return false;
    }
    return check_into_stored(refill->store, &checker, boundary, history, err);
}

bool refill_is_inside_record(const struct refill *refill)
{
    return decoder_record_end(&refill->scan.checker.decoder) <= refill->scan.start;
}

/* ---- Installing ---- */

static bool accept_content(struct refill *refill, const struct wal_history *history,
                           struct error *err)
{
    const struct wal_scan *scan = &refill->scan;
    uint32_t timeline = scan->checker.decoder.page_timeline;
    if (refill->limit < scan->checker.cluster.segment_size && wal_scan_is_padded(scan))
        refill->staged.entry.name.kind = WAL_PARTIAL;
    else if (!is_whole(refill, err))
        return false;
    return timeline >= wal_history_at(history, scan->start)->timeline ||
           fail_as(err, ERROR_CONFLICT, "its WAL is of timeline %u", timeline);
}

/* Installing compares files of one timeline. This also sees the ring, and a parent's last bytes. */
static bool agrees_with_stored(struct snapshot *snapshot, const struct refill *refill,
                               const struct wal_history *history, struct error *err)
{
    struct stored_copy fetched = copy_of_file(&snapshot->cluster, &refill->staged);
    struct stored_copy stored;
    bool agree = true;
    if (!find_wal(snapshot, history, segment_end(&snapshot->cluster, refill->scan.start), &stored,
                  err) ||
        (stored.exists && !copies_agree(snapshot->store, &stored, &fetched, &agree, err)))
        return err->kind == ERROR_DAMAGE;
    return agree || fail_as(err, ERROR_CONFLICT, "it differs from the WAL that is stored");
}

bool refill_install(struct refill *refill, const struct wal_history *history, struct error *err)
{
    struct store *store = refill->store;
    return store_is_open_to_wal(store, err) && accept_content(refill, history, err) &&
           ON_SNAPSHOT(store, snapshot, agrees_with_stored(snapshot, refill, history, err), err) &&
           store_install(store, &refill->staged, err);
}

static bool is_followed(struct snapshot *snapshot, const struct refill *refill,
                        const struct wal_history *history, struct error *err)
{
    struct stored_copy copy;
    lsn_t end = refill->scan.start + 2 * (lsn_t)snapshot->cluster.segment_size;
    return find_wal(snapshot, history, end, &copy, err) &&
           (copy.exists || fail_as(err, ERROR_ABSENT, "the WAL after it has been pruned"));
}

bool refill_prepend(struct refill *refill, const struct wal_history *history, struct error *err)
{
    struct store *store = refill->store;
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += PRUNE_WAIT_S;
    if (pthread_rwlock_timedwrlock(&store->pruning, &deadline) != 0)
        return fail_as(err, ERROR_ABSENT, "the archive is being pruned");
    bool installed =
        ON_SNAPSHOT(store, snapshot, is_followed(snapshot, refill, history, err), err) &&
        refill_install(refill, history, err);
    pthread_rwlock_unlock(&store->pruning);
    return installed;
}

bool refill_repair(struct refill *refill, const struct catalog_entry *damaged, struct error *err)
{
    struct catalog_entry *entry = &refill->staged.entry;
    if (entry->length != damaged->length || entry->content_digest != damaged->content_digest)
        return fail_as(err, ERROR_CONFLICT, "its copy is not the one that was stored here");
    entry->flags = damaged->flags;
    entry->time = damaged->time;
    /* Pruning may have passed it, and it would come back with a gap after it. */
    return !archive_still_lists(refill->store->archive, damaged) ||
           store_install(refill->store, &refill->staged, err);
}
