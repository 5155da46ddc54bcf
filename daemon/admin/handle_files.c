/* What archive-push and archive-get ask. */
#include <poll.h>

#include "admin/handlers.h"
#include "store/writer.h"

#define FOLLOW_WAIT (3 * NS_PER_S)
#define FOLLOW_POLL_MS 20
/* libpq allocates each frame, and in a daemon that heals a whole chunk would cost a mapping. */
#define FRAME_SIZE (CHUNK_SIZE / 2)

bool handle_find_copy(const struct call *call, struct error *err)
{
    struct wal_name name;
    struct store_copy found;
    if (!wal_name_parse(call->request->find_copy->name, &name, err) ||
        !store_find_copy(call->store, name, &found, err))
        return false;
    Pmwal__Copy copy = PMWAL__COPY__INIT;
    copy.size = found.size;
    copy.length = found.length;
    copy.digest = found.digest;
    return call_reply(call, REPLY(COPY, copy, &copy), err);
}

/* A server that was just promoted may push before the receiver has seen its new timeline. */
static uint32_t live_timeline_for(struct receiver *receiver, uint32_t pushed)
{
    struct receiver_status status = {0};
    for (int64_t deadline = monotonic_ns() + FOLLOW_WAIT; receiver;) {
        receiver_status(receiver, &status);
        if (status.met_timeline == 0 || status.met_timeline >= pushed || monotonic_ns() > deadline)
            break;
        poll(NULL, 0, FOLLOW_POLL_MS);
    }
    return status.met_timeline;
}

/* The receiver may have met the primary while the file was on its way. */
static bool is_not_foreign(const struct call *call, struct wal_name name, struct error *err)
{
    struct receiver_status status = {0};
    size_t count;
    if (call->daemon->receiver)
        receiver_status(call->daemon->receiver, &status);
    if (status.met_timeline == 0 || name.timeline <= status.met_timeline)
        return true;
    return store_set_aside_foreign(call->store, status.met_timeline, &count, err) &&
           fail_as(err, ERROR_CONFLICT, "\"%s\" is set aside: the primary is on timeline %u",
                   wal_name_format(name).text, status.met_timeline);
}

bool handle_push(const struct call *call, struct error *err)
{
    const struct admin_env *daemon = call->daemon;
    struct wal_name name;
    if (!wal_name_parse(call->request->push->name, &name, err))
        return false;
    uint32_t live_timeline = live_timeline_for(daemon->receiver, name.timeline);
    if (!store_push(call->store, name, call->exchange->upload, live_timeline, err)) {
        if (err->kind == ERROR_CONFLICT && live_timeline != 0 && name.timeline > live_timeline)
            problem_set(daemon->problems, TOPIC_CLONE, err);
        return false;
    }
    if (!is_not_foreign(call, name, err))
        return false;
    daemon->file_archived(daemon->context);
    daemon->file_pushed(daemon->context);
    return true;
}

static bool send_part(const struct call *call, struct store_file *file, uint64_t from, uint64_t to,
                      struct error *err)
{
    AUTO_FREE char *chunk = malloc(FRAME_SIZE);
    if (!chunk)
        return fail_memory(err);
    if (!store_file_skip(file, from, err))
        return false;
    for (uint64_t offset = from; offset < to; offset += FRAME_SIZE) {
        size_t size = min_u64(FRAME_SIZE, to - offset);
        if (!store_file_read(file, chunk, size, err) || !call_send(call, chunk, size, err))
            return false;
    }
    return true;
}

static bool send_file(const struct call *call, struct store_file *file, struct error *err)
{
    const Pmwal__FileName *wanted = call->request->get;
    struct store_file_info info = store_file_info(file);
    Pmwal__File header = PMWAL__FILE__INIT;
    header.size = info.size;
    header.length = store_file_held(&info);
    header.finished = info.finished;
    header.time = store_file_time(file);
    header.digest = store_file_digest(file);
    header.offset = min_u64(wanted->offset, header.length);
    uint64_t rest = header.length - header.offset;
    uint64_t to = header.offset + (wanted->length ? min_u64(wanted->length, rest) : rest);
    if (call_reply(call, REPLY(FILE, file, &header), err) &&
        send_part(call, file, header.offset, to, err))
        return true;
    /* Once it has been found, nothing may make the file look absent. */
    err->kind = err->kind == ERROR_ABSENT ? ERROR_DAMAGE : err->kind;
    return false;
}

static bool send_digest(const struct call *call, struct wal_name name, struct error *err)
{
    Pmwal__File header = PMWAL__FILE__INIT;
    return store_get_digest(call->store, name, &header.digest, err) &&
           call_reply(call, REPLY(FILE, file, &header), err);
}

bool handle_get(const struct call *call, struct error *err)
{
    AUTO_STORE_FILE struct store_file *file = NULL;
    struct wal_name name;
    if (!wal_name_parse(call->request->get->name, &name, err))
        return false;
    if (call->request->get->digest_only)
        return send_digest(call, name, err);
    return (call->request->get->flushed_only ? store_get_flushed : store_get)(call->store, name,
                                                                              &file, err) &&
           send_file(call, file, err);
}
