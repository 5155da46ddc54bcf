#include "store/wal_reader.h"

#include "store/read_ahead.h"

struct wal_reader {
    struct store *store;
    struct cluster_identity cluster;
    uint32_t timeline;
    struct wal_history history; /* of the tip */
    struct wal_reader_state state;

    struct store_file *file; /* open at the position, or NULL */
    lsn_t file_end;
    struct read_ahead ahead;

    /* A file is checked as it is opened. The ring's bytes are checked again as they leave. */
    struct wal_checker checker;
    uint32_t checked_epoch;
};

/* A pushed timeline that drops streamed WAL may be a stray clone's, and a standby that follows it
 * cannot come back. So it is not served until the stream has gone there. */
static bool is_trusted(struct store *store, const struct ring_view *view, uint32_t timeline,
                       bool *trusted, struct error *err)
{
    AUTO_HISTORY struct wal_history history = {0};
    *trusted = !store->options.stream || view->timeline == 0 || view->timeline == timeline;
    if (*trusted)
        return true;
    if (!store_history(store, timeline, &history, err))
        return false;
    const struct wal_branch *streamed = wal_history_find(&history, view->timeline);
    *trusted = streamed && streamed->end >= view->end;
    return true;
}

static bool find_tip(struct store *store, struct ring_view *view, struct store_wal_end *wal_end,
                     struct error *err)
{
    struct catalog_entry last;
    bool trusted = false;
    if (!store_view(store, view, err))
        return false;
    *wal_end = (struct store_wal_end){view->timeline, view->timeline ? view->end : 0};
    for (uint32_t timeline = UINT32_MAX; !trusted; timeline = last.name.timeline - 1) {
        if (!store_last_archived(store, timeline, &last) || last.name.timeline < view->timeline)
            return true;
        if (!is_trusted(store, view, last.name.timeline, &trusted, err))
            return false;
    }
    struct cluster_identity cluster = store_cluster(store);
    lsn_t end = wal_name_start(&cluster, last.name) +
                (last.name.kind == WAL_SEGMENT ? cluster.segment_size : last.length);
    wal_end->end = last.name.timeline > wal_end->timeline ? end : max_u64(end, wal_end->end);
    wal_end->timeline = last.name.timeline;
    return true;
}

bool store_wal_end(struct store *store, struct store_wal_end *wal_end, struct error *err)
{
    struct ring_view view;
    return find_tip(store, &view, wal_end, err);
}

static bool look(struct wal_reader *wal_reader, struct ring_view *view, struct error *err)
{
    struct store_wal_end wal_end;
    if (!find_tip(wal_reader->store, view, &wal_end, err))
        return false;
    if (wal_reader->history.count == 0 ||
        wal_history_last(&wal_reader->history)->timeline != wal_end.timeline) {
        wal_history_free(&wal_reader->history);
        if (!store_history(wal_reader->store, wal_end.timeline, &wal_reader->history, err))
            return false;
    }
    const struct wal_branch *own = wal_history_find(&wal_reader->history, wal_reader->timeline);
    if (!own)
        return fail_as(err, ERROR_CONFLICT, "requested timeline %u is not in this server's history",
                       wal_reader->timeline);
    wal_reader->state.switch_point = own->end;
    wal_reader->state.next_timeline = own->timeline == wal_end.timeline ? 0 : own[1].timeline;
    wal_reader->state.available = min_u64(wal_end.end, own->end);
    return true;
}

bool wal_reader_open(struct store *store, uint32_t timeline, lsn_t position,
                     struct wal_reader **wal_reader, struct error *err)
{
    struct ring_view view;
    AUTO_WAL_READER struct wal_reader *fresh = calloc(1, sizeof(*fresh));
    if (!fresh)
        return fail_memory(err);
    *fresh = (struct wal_reader){.store = store,
                                 .cluster = store_cluster(store),
                                 .timeline = timeline,
                                 .state.position = position};
    if (!look(fresh, &view, err))
        return false;
    *wal_reader = TAKE(fresh);
    return true;
}

/* How far the ring can serve from the position; no further than that if it cannot. */
static lsn_t ring_reach(const struct wal_reader *wal_reader, const struct ring_view *view)
{
    lsn_t position = wal_reader->state.position;
    const struct wal_branch *branch = wal_history_find(&wal_reader->history, view->timeline);
    if (ring_is_empty(view->phase) || !branch || position < view->base.position)
        return position;
    return max_u64(position, min_u64(view->end, branch->end));
}

static bool read_and_check(struct wal_reader *wal_reader, const struct ring_view *view, void *data,
                           size_t size, struct error *err)
{
    if (!ring_read(wal_reader->store->ring, view, wal_reader->checker.decoder.position, data, size,
                   err))
        return false;
    if (wal_check(&wal_reader->checker, data, size, err))
        return true;
    wal_reader->checker.timeline = 0;
    store_suspect_ring(wal_reader->store);
    err->kind = ERROR_DAMAGE;
    return with_context(err, "the ring is damaged");
}

static bool read_ring(struct wal_reader *wal_reader, const struct ring_view *view, void *data,
                      size_t room, size_t size, struct error *err)
{
    lsn_t position = wal_reader->state.position;
    struct wal_checker *checker = &wal_reader->checker;
    if (checker->timeline != view->timeline || wal_reader->checked_epoch != view->epoch ||
        checker->decoder.position != position) {
        *checker =
            wal_checker_at(&wal_reader->cluster, view->timeline,
                           decoder_at_segment(segment_start(&wal_reader->cluster, position)));
        wal_reader->checked_epoch = view->epoch;
    }
    while (checker->decoder.position < position)
        if (!read_and_check(wal_reader, view, data,
                            min_u64(room, position - checker->decoder.position), err))
            return false;
    return read_and_check(wal_reader, view, data, size, err);
}

/* A timeline's first segment begins with its parent's bytes, so any file of this segment from the
 * position's own timeline on will do. It leaves no file open if none reaches past the position. */
static bool open_file(struct wal_reader *wal_reader, struct error *err)
{
    lsn_t position = wal_reader->state.position;
    lsn_t start = segment_start(&wal_reader->cluster, position);
    const struct wal_branch *first = wal_history_at(&wal_reader->history, position);
    const struct wal_branch *last =
        wal_history_at(&wal_reader->history, segment_end(&wal_reader->cluster, position) - 1);
    for (size_t back = 0; back <= (size_t)(last - first); back++) {
        const struct wal_branch *branch = last - back;
        struct wal_name name =
            wal_name_at(&wal_reader->cluster, branch->timeline, position, WAL_SEGMENT);
        struct store_place place;
        if (!store_locate(wal_reader->store, name, &place, err)) {
            if (err->kind != ERROR_ABSENT)
                return false;
            continue;
        }
        uint64_t length = store_file_held(&place.info);
        wal_reader->file_end = min_u64(start + length, branch->end);
        if (wal_reader->file_end <= position)
            continue;
        if (!read_ahead_open(&wal_reader->ahead, wal_reader->store, &place, &wal_reader->file, err))
            return false;
        read_ahead_start(&wal_reader->ahead, wal_reader->store,
                         wal_name_at(&wal_reader->cluster, branch->timeline,
                                     start + wal_reader->cluster.segment_size, WAL_SEGMENT));
        return store_file_skip(wal_reader->file, position - start, err);
    }
    return true;
}

static bool explain_missing(const struct wal_reader *wal_reader, const struct ring_view *view,
                            struct error *err)
{
    lsn_t position = wal_reader->state.position;
    /* Later segments were pushed, and the stream is on its way there. */
    if (wal_reader->store->options.stream && view->timeline != 0 && position >= view->end)
        return true;
    struct wal_name name =
        wal_name_at(&wal_reader->cluster, wal_history_at(&wal_reader->history, position)->timeline,
                    position, WAL_SEGMENT);
    fail_as(err, ERROR_GAP, "requested WAL segment %s has already been removed",
            wal_name_format(name).text);
    return with_hint(err, "It was pruned, or pmwal never had it. See \"pmwal list\".");
}

static bool read_once(struct wal_reader *wal_reader, void *data, size_t room, size_t *got,
                      struct error *err)
{
    struct ring_view view;
    lsn_t position = wal_reader->state.position;
    if (!look(wal_reader, &view, err))
        return false;
    if (position >= wal_reader->state.available)
        return true;
    lsn_t limit = min_u64(wal_reader->state.available,
                          align_down(position + room, wal_reader->cluster.page_size));

    lsn_t reach = ring_reach(wal_reader, &view);
    if (!wal_reader->file && reach > position) {
        read_ahead_close(&wal_reader->ahead);
        *got = min_u64(limit, reach) - position;
        return read_ring(wal_reader, &view, data, room, *got, err);
    }
    if (!wal_reader->file && !open_file(wal_reader, err))
        return false;
    if (!wal_reader->file)
        return explain_missing(wal_reader, &view, err);
    *got = min_u64(limit, wal_reader->file_end) - position;
    return store_file_read(wal_reader->file, data, *got, err);
}

bool wal_reader_read(struct wal_reader *wal_reader, void *data, size_t size, size_t *got,
                     struct error *err)
{
    for (int tries = 1; *got = 0, !read_once(wal_reader, data, size, got, err); tries++) {
        store_file_close(&wal_reader->file);
        if (err->kind != ERROR_MOVED || tries == STORE_TRIES)
            return false;
    }
    wal_reader->state.position += *got;
    if (wal_reader->state.position >= wal_reader->file_end)
        store_file_close(&wal_reader->file);
    return true;
}

struct wal_reader_state wal_reader_state(const struct wal_reader *wal_reader)
{
    return wal_reader->state;
}

void wal_reader_close(struct wal_reader **wal_reader)
{
    if (!*wal_reader)
        return;
    store_file_close(&(*wal_reader)->file);
    read_ahead_close(&(*wal_reader)->ahead);
    wal_history_free(&(*wal_reader)->history);
    free(TAKE(*wal_reader));
}
