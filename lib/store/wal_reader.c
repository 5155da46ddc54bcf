#include "store/wal_reader.h"

#include "store/read_ahead.h"

struct wal_reader {
    struct store *store;
    uint32_t timeline;
    struct wal_history history; /* of the newest timeline */
    struct wal_reader_state state;

    struct store_file *file; /* open at the position, or NULL */
    lsn_t file_end;
    struct read_ahead ahead;

    /* A file is checked as it is opened. The ring's bytes are checked again as they leave. */
    struct wal_checker checker;
    uint32_t checked_epoch;
};

static bool find_available(struct wal_reader *reader, struct snapshot *snapshot, struct error *err)
{
    struct store_wal_end end;
    if (!snapshot_wal_end(snapshot, &end, err))
        return false;
    if (reader->history.count == 0 ||
        wal_history_last(&reader->history)->timeline != end.timeline) {
        wal_history_free(&reader->history);
        if (!snapshot_history(snapshot, end.timeline, &reader->history, err))
            return false;
    }
    const struct wal_branch *own = wal_history_find(&reader->history, reader->timeline);
    if (!own)
        return fail_as(err, ERROR_CONFLICT, "requested timeline %u is not in this server's history",
                       reader->timeline);
    reader->state.switch_point = own->end;
    reader->state.next_timeline = own->timeline == end.timeline ? 0 : own[1].timeline;
    reader->state.available = min_u64(end.end, own->end);
    return true;
}

bool wal_reader_open(struct store *store, uint32_t timeline, lsn_t position,
                     struct wal_reader **opened, struct error *err)
{
    AUTO_WAL_READER struct wal_reader *reader = malloc(sizeof(*reader));
    if (!reader)
        return fail_memory(err);
    *reader = (struct wal_reader){.store = store, .timeline = timeline, .state.position = position};
    if (!ON_SNAPSHOT(store, snapshot, find_available(reader, without_tail(snapshot), err), err))
        return false;
    *opened = TAKE(reader);
    return true;
}

/* How far the ring can serve from the position; no further than that if it cannot. */
static lsn_t ring_reach(const struct wal_reader *reader, const struct snapshot *snapshot)
{
    const struct ring_view *view = &snapshot->ring;
    lsn_t position = reader->state.position;
    const struct wal_branch *branch = wal_history_find(&reader->history, view->timeline);
    if (ring_is_empty(view->phase) || !branch || position < view->base.position)
        return position;
    return max_u64(position, min_u64(snapshot_ring_end(snapshot), branch->end));
}

static bool read_and_check(struct wal_reader *reader, const struct ring_view *view, void *data,
                           size_t size, struct error *err)
{
    if (!ring_read(reader->store->ring, view, reader->checker.decoder.position, data, size, err))
        return false;
    if (wal_check(&reader->checker, data, size, err))
        return true;
    reader->checker.timeline = 0;
    err->kind = ERROR_DAMAGE;
    error_add_context(err, "the ring is damaged");
    return store_blame_ring(reader->store, err);
}

static bool read_ring(struct wal_reader *reader, const struct snapshot *snapshot, void *data,
                      size_t room, size_t size, struct error *err)
{
    const struct ring_view *view = &snapshot->ring;
    lsn_t position = reader->state.position;
    struct wal_checker *checker = &reader->checker;
    struct decoder_state decoder;
    if (checker->timeline != view->timeline || reader->checked_epoch != view->epoch ||
        checker->decoder.position != position) {
        if (!ring_decoder_for(reader->store->ring, view,
                              segment_start(&snapshot->cluster, position), &decoder, err))
            return false;
        *checker = wal_checker_at(&snapshot->cluster, view->timeline, decoder);
        reader->checked_epoch = view->epoch;
    }
    while (checker->decoder.position < position) {
        if (!read_and_check(reader, view, data, min_u64(room, position - checker->decoder.position),
                            err))
            return false;
    }
    return read_and_check(reader, view, data, size, err);
}

/* It leaves no file open if none reaches past the position. */
static bool open_file(struct wal_reader *reader, struct snapshot *snapshot, struct error *err)
{
    const struct cluster_identity *cluster = &snapshot->cluster;
    lsn_t position = reader->state.position;
    lsn_t end = segment_end(cluster, position);
    struct stored_copy copy;
    if (!find_wal(snapshot, &reader->history, end, &copy, err))
        return false;
    reader->file_end = segment_start(cluster, position) + store_file_held(&copy.info);
    if (reader->file_end <= position)
        return true;
    if (!read_ahead_open(&reader->ahead, reader->store, &copy, &reader->file, err))
        return false;
    read_ahead_start(&reader->ahead, snapshot,
                     wal_name_at(cluster, copy.name.timeline, end, WAL_SEGMENT));
    return store_file_skip(reader->file, position % cluster->segment_size, err);
}

static bool explain_missing(const struct wal_reader *reader, const struct snapshot *snapshot,
                            struct error *err)
{
    lsn_t position = reader->state.position;
    /* Later segments were pushed, and the stream is on its way there. */
    if (reader->store->options.stream && snapshot->ring.timeline != 0 &&
        position >= snapshot_ring_end(snapshot))
        return true;
    uint32_t timeline = wal_history_at(&reader->history, position)->timeline;
    fail_as(err, ERROR_GAP, "requested WAL segment %s has already been removed",
            wal_name_format(wal_name_at(&snapshot->cluster, timeline, position, WAL_SEGMENT)).text);
    return with_hint(err, "It was pruned, or pmwal never had it. See \"pmwal list\".");
}

static bool read_next(struct wal_reader *reader, struct snapshot *snapshot, void *data, size_t room,
                      size_t *got, struct error *err)
{
    lsn_t position = reader->state.position;
    *got = 0;
    if (!find_available(reader, snapshot, err))
        return false;
    if (position >= reader->state.available)
        return true;
    lsn_t limit =
        min_u64(reader->state.available, align_down(position + room, snapshot->cluster.page_size));

    lsn_t reach = ring_reach(reader, snapshot);
    if (!reader->file && reach > position) {
        read_ahead_close(&reader->ahead);
        *got = min_u64(limit, reach) - position;
        return read_ring(reader, snapshot, data, room, *got, err);
    }
    if (!reader->file && !open_file(reader, snapshot, err))
        return false;
    if (!reader->file)
        return explain_missing(reader, snapshot, err);
    *got = min_u64(limit, reader->file_end) - position;
    return store_file_read(reader->file, data, *got, err);
}

bool wal_reader_read(struct wal_reader *reader, void *data, size_t size, size_t *got,
                     struct error *err)
{
    bool read = ON_SNAPSHOT(reader->store, snapshot,
                            read_next(reader, without_tail(snapshot), data, size, got, err), err);
    if (read)
        reader->state.position += *got;
    if (!read || reader->state.position >= reader->file_end)
        store_file_close(&reader->file);
    return read;
}

struct wal_reader_state wal_reader_state(const struct wal_reader *reader)
{
    return reader->state;
}

void wal_reader_close(struct wal_reader **reader)
{
    if (!*reader)
        return;
    store_file_close(&(*reader)->file);
    read_ahead_close(&(*reader)->ahead);
    wal_history_free(&(*reader)->history);
    free(TAKE(*reader));
}
