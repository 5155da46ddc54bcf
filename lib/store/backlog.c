#include "store/backlog.h"

#include <assert.h>
#include <fcntl.h>

#include "store/internal.h"
#include "store/writer.h"

bool backlog_begin(struct store *store, struct backlog *backlog, struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    struct decoder_state decoder = ring_decoder(store->ring);
    lsn_t start = segment_start(&cluster, decoder.position);
    /* This leaves the end of a record unchecked. The ring has it, and installing compares them. */
    if (start < decoder.position)
        decoder = decoder_at_segment(start);
    *backlog = (struct backlog){.store = store,
                                .timeline = ring_view(store->ring).timeline,
                                .position = start,
                                .decoder = decoder};
    return store_drain_all(store, err);
}

static bool may_skip_ring(const struct wal_scan *scan, struct error *err)
{
    if (!wal_scan_is_whole(scan)) {
        *err = scan->stop;
        return false;
    }
    /* The ring can check an open record only if that began in the last segment before it. */
    if (scan->checker.decoder.last.end <= scan->start)
        return fail(err, "a record is longer than a segment");
    return scan->used <= wal_scan_length(scan) || fail(err, "a switch's padding is not zero");
}

static void discard(struct backlog_file *file)
{
    if (file->staged.temporary)
        cleanup_close(&file->fd);
    archive_discard(&file->staged);
}

static void *install(void *context)
{
    struct backlog *backlog = context;
    struct archive_file *staged = &backlog->checked.staged;
    AUTO_CLOSE int fd = backlog->checked.fd;
    backlog->failed = !file_sync(fd, staged->path.text, &backlog->failure) ||
                      !store_install(backlog->store, staged, &backlog->failure);
    /* The next segments reuse its memory, so a backlog pushes nothing else out of the cache. */
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    archive_discard(staged);
    return NULL;
}

static void await_installer(struct backlog *backlog)
{
    if (!backlog->installing)
        return;
    struct cluster_identity cluster = store_cluster(backlog->store);
    pthread_join(backlog->installer, NULL);
    backlog->installing = false;
    if (!backlog->failed)
        backlog->archived =
            wal_name_start(&cluster, backlog->checked.staged.entry.name) + cluster.segment_size;
}

static bool all_is_installed(struct backlog *backlog, struct error *err)
{
    await_installer(backlog);
    if (backlog->failed)
        *err = backlog->failure;
    return !backlog->failed;
}

static bool start_installer(struct backlog *backlog, struct error *err)
{
    backlog->checked = backlog->waiting;
    if ((errno = pthread_create(&backlog->installer, NULL, install, backlog)) != 0)
        return fail_errno(err, "could not start a thread to install a segment");
    backlog->installing = true;
    return true;
}

static bool begin_segment(struct backlog *backlog, struct error *err)
{
    struct store *store = backlog->store;
    struct cluster_identity cluster = store_cluster(store);
    struct wal_name name = wal_name_at(&cluster, backlog->timeline, backlog->position, WAL_SEGMENT);
    wal_scan_begin(&backlog->scan, &cluster, backlog->timeline, backlog->decoder);
    return archive_writer_open(store->archive, name, store_compression(store), &backlog->scan,
                               &backlog->writer, err);
}

static bool finish_segment(struct backlog *backlog, struct error *err)
{
    AUTO_ARCHIVE_WRITER struct archive_writer *writer = TAKE(backlog->writer);
    CLEANUP(discard) struct backlog_file next = {.fd = -1};
    if (!archive_writer_finish(writer, &next.staged, &next.fd, err) ||
        !may_skip_ring(&backlog->scan, err) || !all_is_installed(backlog, err) ||
        (backlog->waiting.staged.temporary && !start_installer(backlog, err)))
        return false;
    backlog->decoder = backlog->scan.checker.decoder;
    backlog->waiting = next;
    next.staged.temporary = false;
    return true;
}

bool backlog_add(struct backlog *backlog, const struct byte_source *wal, struct error *err)
{
    if ((!backlog->writer && !begin_segment(backlog, err)) ||
        !archive_writer_add(backlog->writer, wal, err))
        return false;
    lsn_t end = segment_end(&backlog->scan.checker.cluster, backlog->position);
    backlog->position += wal->size;
    assert(backlog->position <= end);
    return backlog->position < end || finish_segment(backlog, err);
}

bool backlog_move_ring(struct backlog *backlog, struct error *err)
{
    await_installer(backlog);
    return backlog->archived <= ring_decoder(backlog->store->ring).position ||
           store_resume(backlog->store, backlog->timeline, backlog->archived, 0, err);
}

bool backlog_hand_over(struct backlog *backlog, struct error *err)
{
    struct ring *ring = backlog->store->ring;
    AUTO_ARCHIVE_READER struct archive_reader *reader = NULL;
    AUTO_FREE void *chunk = malloc(CHUNK_SIZE);
    if (!chunk)
        return fail_memory(err);
    if (!all_is_installed(backlog, err) || !backlog_move_ring(backlog, err) ||
        !archive_reader_open(&backlog->waiting.staged, &reader, err))
        return false;
    assert(ring_decoder(ring).position == backlog->archived);
    while (ring_decoder(ring).position < backlog->decoder.position) {
        if (!archive_reader_read(reader, chunk, CHUNK_SIZE, err) ||
            !ring_append(ring, chunk, CHUNK_SIZE, err))
            return false;
    }
    return ring_commit(ring, err);
}

void backlog_end(struct backlog *backlog)
{
    await_installer(backlog);
    archive_writer_close(&backlog->writer);
    discard(&backlog->waiting);
}
