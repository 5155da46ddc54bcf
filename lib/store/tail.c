#include "store/tail.h"

#include "store/read_ahead.h"

struct tail {
    struct store *store;
    struct wal_geometry geometry;
    uint32_t timeline;
    struct wal_history history; /* of the tip */
    struct tail_state state;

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

static bool find_tip(struct store *store, struct ring_view *view, struct store_tip *tip,
                     struct error *err)
{
    struct catalog_entry last;
    bool trusted = false;
    if (!store_view(store, view, err))
        return false;
    *tip = (struct store_tip){view->timeline, view->timeline ? view->end : 0};
    for (uint32_t timeline = UINT32_MAX; !trusted; timeline = last.name.timeline - 1) {
        if (!store_last_archived(store, timeline, &last) || last.name.timeline < view->timeline)
            return true;
        if (!is_trusted(store, view, last.name.timeline, &trusted, err))
            return false;
    }
    struct wal_geometry geometry = store_geometry(store);
    lsn_t end = wal_name_start(&geometry, last.name) +
                (last.name.kind == WAL_SEGMENT ? geometry.segment_size : last.length);
    tip->end = last.name.timeline > tip->timeline ? end : max_u64(end, tip->end);
    tip->timeline = last.name.timeline;
    return true;
}

bool store_tip(struct store *store, struct store_tip *tip, struct error *err)
{
    struct ring_view view;
    return find_tip(store, &view, tip, err);
}

static bool look(struct tail *tail, struct ring_view *view, struct error *err)
{
    struct store_tip tip;
    if (!find_tip(tail->store, view, &tip, err))
        return false;
    if (tail->history.count == 0 || wal_history_tip(&tail->history)->timeline != tip.timeline) {
        wal_history_free(&tail->history);
        if (!store_history(tail->store, tip.timeline, &tail->history, err))
            return false;
    }
    const struct wal_branch *own = wal_history_find(&tail->history, tail->timeline);
    if (!own)
        return fail_as(err, ERROR_CONFLICT, "requested timeline %u is not in this server's history",
                       tail->timeline);
    tail->state.switch_point = own->end;
    tail->state.next_timeline = own->timeline == tip.timeline ? 0 : own[1].timeline;
    tail->state.available = min_u64(tip.end, own->end);
    return true;
}

bool tail_open(struct store *store, uint32_t timeline, lsn_t position, struct tail **tail,
               struct error *err)
{
    struct ring_view view;
    AUTO_TAIL struct tail *fresh = calloc(1, sizeof(*fresh));
    if (!fresh)
        return fail_memory(err);
    *fresh = (struct tail){.store = store,
                           .geometry = store_geometry(store),
                           .timeline = timeline,
                           .state.position = position};
    if (!look(fresh, &view, err))
        return false;
    *tail = TAKE(fresh);
    return true;
}

/* How far the ring can serve from the position; no further than that if it cannot. */
static lsn_t ring_reach(const struct tail *tail, const struct ring_view *view)
{
    lsn_t position = tail->state.position;
    const struct wal_branch *branch = wal_history_find(&tail->history, view->timeline);
    if (view->vacant || !branch || position < view->base.position)
        return position;
    return max_u64(position, min_u64(view->end, branch->end));
}

static bool read_and_check(struct tail *tail, const struct ring_view *view, void *data, size_t size,
                           struct error *err)
{
    if (!ring_read(tail->store->ring, view, tail->checker.cursor.position, data, size, err))
        return false;
    if (wal_check(&tail->checker, data, size, err))
        return true;
    tail->checker.timeline = 0;
    store_suspect_ring(tail->store);
    err->kind = ERROR_DAMAGE;
    return with_context(err, "the ring is damaged");
}

static bool read_ring(struct tail *tail, const struct ring_view *view, void *data, size_t room,
                      size_t size, struct error *err)
{
    lsn_t position = tail->state.position;
    struct wal_checker *checker = &tail->checker;
    if (checker->timeline != view->timeline || tail->checked_epoch != view->epoch ||
        checker->cursor.position != position) {
        *checker = wal_checker_at(&tail->geometry, view->timeline,
                                  wal_cursor_at_segment(segment_start(&tail->geometry, position)));
        tail->checked_epoch = view->epoch;
    }
    while (checker->cursor.position < position)
        if (!read_and_check(tail, view, data, min_u64(room, position - checker->cursor.position),
                            err))
            return false;
    return read_and_check(tail, view, data, size, err);
}

/* A timeline's first segment begins with its parent's bytes, so any file of this segment from the
 * position's own timeline on will do. It leaves no file open if none reaches past the position. */
static bool open_file(struct tail *tail, struct error *err)
{
    lsn_t position = tail->state.position;
    lsn_t start = segment_start(&tail->geometry, position);
    const struct wal_branch *first = wal_history_at(&tail->history, position);
    const struct wal_branch *last =
        wal_history_at(&tail->history, segment_end(&tail->geometry, position) - 1);
    for (size_t back = 0; back <= (size_t)(last - first); back++) {
        const struct wal_branch *branch = last - back;
        struct wal_name name =
            wal_name_at(&tail->geometry, branch->timeline, position, WAL_SEGMENT);
        struct store_place place;
        if (!store_locate(tail->store, name, &place, err)) {
            if (err->kind != ERROR_ABSENT)
                return false;
            continue;
        }
        uint64_t length = store_file_held(&place.info);
        tail->file_end = min_u64(start + length, branch->end);
        if (tail->file_end <= position)
            continue;
        if (!read_ahead_open(&tail->ahead, tail->store, &place, &tail->file, err))
            return false;
        read_ahead_start(&tail->ahead, tail->store,
                         wal_name_at(&tail->geometry, branch->timeline,
                                     start + tail->geometry.segment_size, WAL_SEGMENT));
        return store_file_skip(tail->file, position - start, err);
    }
    return true;
}

static bool explain_missing(const struct tail *tail, const struct ring_view *view,
                            struct error *err)
{
    lsn_t position = tail->state.position;
    /* Later segments were pushed, and the stream is on its way there. */
    if (tail->store->options.stream && view->timeline != 0 && position >= view->end)
        return true;
    struct wal_name name = wal_name_at(
        &tail->geometry, wal_history_at(&tail->history, position)->timeline, position, WAL_SEGMENT);
    fail_as(err, ERROR_GAP, "requested WAL segment %s has already been removed",
            wal_name_format(name).text);
    return with_hint(err, "It was pruned, or pmwal never had it. See \"pmwal list\".");
}

static bool read_once(struct tail *tail, void *data, size_t room, size_t *got, struct error *err)
{
    struct ring_view view;
    lsn_t position = tail->state.position;
    if (!look(tail, &view, err))
        return false;
    if (position >= tail->state.available)
        return true;
    lsn_t limit =
        min_u64(tail->state.available, align_down(position + room, tail->geometry.page_size));

    lsn_t reach = ring_reach(tail, &view);
    if (!tail->file && reach > position) {
        read_ahead_close(&tail->ahead);
        *got = min_u64(limit, reach) - position;
        return read_ring(tail, &view, data, room, *got, err);
    }
    if (!tail->file && !open_file(tail, err))
        return false;
    if (!tail->file)
        return explain_missing(tail, &view, err);
    *got = min_u64(limit, tail->file_end) - position;
    return store_file_read(tail->file, data, *got, err);
}

bool tail_read(struct tail *tail, void *data, size_t size, size_t *got, struct error *err)
{
    for (int tries = 1; *got = 0, !read_once(tail, data, size, got, err); tries++) {
        store_file_close(&tail->file);
        if (err->kind != ERROR_MOVED || tries == STORE_TRIES)
            return false;
    }
    tail->state.position += *got;
    if (tail->state.position >= tail->file_end)
        store_file_close(&tail->file);
    return true;
}

struct tail_state tail_state(const struct tail *tail)
{
    return tail->state;
}

void tail_close(struct tail **tail)
{
    if (!*tail)
        return;
    store_file_close(&(*tail)->file);
    read_ahead_close(&(*tail)->ahead);
    wal_history_free(&(*tail)->history);
    free(TAKE(*tail));
}
