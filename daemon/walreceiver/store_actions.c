#include "walreceiver/store_actions.h"

#include "quorum/promise.h"

#include <stdio.h>

#include "store/abandoned.h"
#include "store/tail.h"

bool bytes_allocate(struct bytes *bytes, size_t size, struct error *err)
{
    free(bytes->data);
    *bytes = (struct bytes){malloc(size + 1), size};
    return bytes->data || fail_memory(err);
}

void facts_free(struct facts *facts)
{
    server_facts_free(&facts->server);
    wal_history_free(&facts->history);
    free(TAKE(facts->stored.data));
    free(TAKE(facts->fetched.data));
}

void observe_ring(const struct store *store, struct ring_facts *ring)
{
    ring->phase = store_ring_phase(store);
    if (ring->phase == RING_ABSENT)
        return;
    ring->last = store_last_record(store);
    ring->position = store_insert_position(store);
    ring->room = store_ring_room(store);
    ring->capacity = store_ring_capacity(store);
    ring->flushed = store_flushed(store);
}

static bool read_status(struct store *store, struct store_facts *facts, struct error *err)
{
    struct store_status status;
    if (!store_status(store, &status, err))
        return false;
    *facts = (struct store_facts){.id = control_store_id(&status.control),
                                  .cluster = status.control.owner.cluster,
                                  .retired = status.control.retired,
                                  .fenced_timeline = status.control.fenced_timeline,
                                  .lost_from = status.ring.end,
                                  .lost_end = status.ring.lost_end};
    memcpy(facts->diverged, status.control.diverged, sizeof(facts->diverged));
    return true;
}

static bool read_history(struct store *store, uint32_t timeline, struct facts *facts)
{
    wal_history_free(&facts->history);
    return store_history(store, timeline, &facts->history, &facts->err);
}

static bool has_history(struct store *store, uint32_t timeline)
{
    AUTO_STORE_FILE struct store_file *file = NULL;
    struct error ignored;
    return store_get(store, wal_history_name(timeline), &file, &ignored);
}

static bool lend_history(struct store *store, uint32_t timeline, struct server_facts *server,
                         struct error *err)
{
    AUTO_STORE_FILE struct store_file *file = NULL;
    if (!store_get(store, wal_history_name(timeline), &file, err))
        return false;
    size_t size = store_file_info(file).size;
    free(server->history_text);
    if (!(server->history_text = calloc(size + 1, 1)))
        return fail_memory(err);
    wal_history_free(&server->history);
    return store_file_read(file, server->history_text, size, err) &&
           wal_history_parse(timeline, server->history_text, size, &server->history, err);
}

static bool record_diverged(struct store *store, const char *evidence, struct error *err)
{
    struct store_facts record = {0};
    snprintf(record.diverged, sizeof(record.diverged), "%s", evidence);
    return store_record(store, diverged, record.diverged, err);
}

static bool set_beginning(struct control *control, void *context, struct error *err)
{
    const struct server_facts *server = context;
    (void)err;
    control->first_end = server->standby ? UINT64_MAX : server->end;
    control->first_timeline = wal_history_last(&server->history)->timeline;
    return true;
}

/* A new store may have replaced one that had acknowledged all of the primary's WAL. A standby may
 * lag, so it does not show how much that is. */
static bool record_beginning(struct store *store, struct server_facts *server, struct error *err)
{
    struct store_status status;
    if (!store_status(store, &status, err))
        return false;
    bool due =
        store_is_new(&status) || (status.control.first_end == UINT64_MAX && !server->standby);
    return !due || store_change_control(store, set_beginning, server, err);
}

static bool set_fence(struct control *control, void *context, struct error *err)
{
    struct fence *fence = context;
    uint32_t timeline =
        fence->requested_timeline ? fence->requested_timeline : fence->followed_timeline;
    if (timeline == 0) {
        fail(err, "the store has no WAL, so it has no timeline to fence");
        return with_hint(err, "Name the primary's timeline with --timeline.");
    }
    if (fence->promise.timeline == 0)
        fence_raise(control, timeline);
    else if (!promise_make(control, &fence->promise, fence->followed_timeline, fence->promoted,
                           err))
        return false;
    fence->fenced_timeline = control->fenced_timeline;
    fence->end_in_doubt = control->end_in_doubt != 0;
    return true;
}

bool fence_store(struct store *store, struct fence *fence, struct error *err)
{
    struct store_end end;
    if (!store_end(store, &end, err))
        return false;
    fence->followed_timeline = max_u64(end.timeline, store_primary_timeline(store));
    fence->final_timeline = end.timeline;
    fence->final_lsn = max_u64(end.last.end, end.lost_end);
    if (!store_change_control(store, set_fence, fence, err))
        return false;
    if (end.timeline <= fence->fenced_timeline &&
        !store_release_tail(store, fence->release_to, err))
        return with_context(err, "timeline %u is fenced, but standbys cannot have its last WAL",
                            end.timeline);
    fence->flushed = store_flushed(store);
    return true;
}

bool find_fenced_tail(struct store *store, uint32_t timeline, bool *has_tail, struct error *err)
{
    struct store_status status;
    if (!store_status(store, &status, err))
        return false;
    if (timeline > status.control.fenced_timeline) {
        fail(err, "timeline %u is not fenced, so its primary may still take WAL back", timeline);
        return with_hint(err, "Fence it with \"pmwal fence\".");
    }
    if (status.end_unknown)
        return fail(err, "the ring has yet to be recovered");
    *has_tail = status.ring.timeline == timeline && ring_has_tail(&status.ring);
    return true;
}

bool release_fenced_tail(struct store *store, uint32_t timeline, lsn_t lsn, struct error *err)
{
    bool has_tail;
    return find_fenced_tail(store, timeline, &has_tail, err) &&
           (!has_tail || store_release_tail(store, lsn, err));
}

/* A ring that needs recovery stays where it is, and what was archived lies ahead of it. */
static bool end_backlog(struct store *store, struct backlog *backlog, struct error *err)
{
    if (!backlog->store)
        return true;
    backlog_end(backlog);
    bool moved = store_ring_phase(store) != RING_ACTIVE || backlog_move_ring(backlog, err);
    backlog->store = NULL;
    return moved;
}

static bool hand_over(struct backlog *backlog, struct error *err)
{
    bool handed_over = backlog_hand_over(backlog, err);
    backlog_end(backlog);
    backlog->store = NULL;
    return handed_over;
}

/* Found is false for EVENT_NOTHING. */
static bool perform(struct store *store, struct backlog *backlog, const struct action *action,
                    struct facts *facts, bool *found)
{
    struct error *err = &facts->err;
    uint32_t timeline = action->timeline;
    switch (action->type) {
    case ACTION_APPEND:
        return store_append(store, action->data, action->size, err);
    case ACTION_COMMIT:
        store_note_flushed(store, action->lsn);
        return store_commit(store, err);
    case ACTION_RECORD_END:
        store_note_flushed(store, action->lsn);
        return store_record_end(store, err);
    case ACTION_DISCONNECT:
        return end_backlog(store, backlog, err) && store_record_end(store, err);

    case ACTION_READ_STATUS:
        return read_status(store, &facts->store, err);
    case ACTION_READ_END:
        return store_end(store, &facts->end, err);
    case ACTION_READ_LAST_RECORD:
        return store_last_record_before(store, timeline, action->lsn, &facts->last_record, err);
    case ACTION_READ_WAL:
        return bytes_allocate(&facts->stored, action->size, err) &&
               store_read_wal(store, &facts->history, action->lsn, facts->stored.data, action->size,
                              err);
    case ACTION_RECORD_DIVERGED:
        return record_diverged(store, action->data, err);
    case ACTION_CLEAR_DIVERGED:
        return record_diverged(store, "", err);
    case ACTION_RECORD_ABANDONED:
        return store_record_abandoned(store, timeline, action->lsn, action->end, err);

    case ACTION_BEGIN_RUN:
        return store_begin_run(store, (struct flush_point){facts->server.run, action->lsn}, err);
    case ACTION_FIND_PADDING:
        return store_find_padding(store, &facts->history, action->lsn, &facts->lsn, err);
    case ACTION_TAKE_BACK:
        return store_take_back(store, action->lsn, action->end, err);
    case ACTION_RELEASE_TAIL:
        return store_release_tail(store, action->lsn, err);

    case ACTION_READ_HISTORY:
        return read_history(store, timeline, facts);
    case ACTION_FIND_HISTORY:
        *found = has_history(store, timeline);
        return true;
    case ACTION_PUT_HISTORY:
        return store_put_history(store, timeline, action->data, action->size, err);
    case ACTION_FILL_HISTORY:
        return has_history(store, timeline) ||
               store_fill_history(store, timeline, action->data, action->size, err);
    case ACTION_REPAIR_HISTORY:
        return store_repair_history(store, timeline, action->data, action->size, err) &&
               read_history(store, timeline, facts);
    case ACTION_LEND_HISTORY:
        return lend_history(store, timeline, &facts->server, err);
    case ACTION_SET_ASIDE_FOREIGN:
        return store_set_aside_foreign(store, timeline, &facts->set_aside, err);

    case ACTION_RECOVER_RING:
        return store_attach(store, &facts->store.cluster, err) && store_release_pushed(store, err);
    case ACTION_ATTACH:
        return store_attach(store, &facts->server.cluster, err) &&
               store_record(store, server_version, facts->server.version, err);
    case ACTION_PLACE_RING:
        return record_beginning(store, &facts->server, err) &&
               store_resume(store, timeline, action->lsn, action->end, err);
    case ACTION_SKIP_ARCHIVED:
        return store_skip_archived(store, &facts->server.history, found, err);

    case ACTION_BEGIN_BACKLOG:
        return backlog_begin(store, backlog, err);
    case ACTION_ADD_TO_BACKLOG:
        return backlog_add(
            backlog,
            &(struct byte_source){span_read, &(struct byte_span){action->data}, action->size}, err);
    case ACTION_MOVE_RING:
        return backlog_move_ring(backlog, err);
    case ACTION_HAND_OVER:
        return hand_over(backlog, err);
    case ACTION_END_BACKLOG:
        return end_backlog(store, backlog, err);

    case ACTION_SKIP_GAP:
        return store_skip_gap(store, timeline, action->lsn, err);
    case ACTION_FENCE:
        return fence_store(store, &facts->fence, err);
    case ACTION_RELEASE_FENCED:
        return release_fenced_tail(store, facts->fence.requested_timeline, facts->fence.release_to,
                                   err);
    case ACTION_RETIRE:
        return store_retire(store, err);
    default:
        abort();
    }
}

enum event perform_on_store(struct store *store, struct backlog *backlog,
                            const struct action *action, struct facts *facts)
{
    bool found = true;
    bool done = perform(store, backlog, action, facts, &found);
    observe_ring(store, &facts->ring);
    facts->backlog.position = backlog->position;
    facts->backlog.archived = backlog->archived;
    return !done ? EVENT_STORE_FAILED : found ? EVENT_DONE : EVENT_NOTHING;
}
