/* What archive-push asks. */
#include <poll.h>

#include "admin/handlers.h"
#include "store/writer.h"

#define FOLLOW_WAIT (3 * NS_PER_S)
#define FOLLOW_POLL_MS 20
/* PostgreSQL's archiver tries again at least once a minute, and does not say when it gives up. */
#define REFUSAL_LASTS (180 * NS_PER_S)

/* The client compares a stored copy by itself, and the daemon never hears the result. So after a
 * refusal it has the next file sent, unless that would fail for lack of space. */
static bool must_see_file(struct problems *problems)
{
    struct error refusal;
    if (!problem_get(problems, TOPIC_PUSH, &refusal))
        return false;
    if (refusal.kind == ERROR_FULL)
        problem_clear(problems, TOPIC_PUSH);
    return refusal.kind != ERROR_FULL;
}

bool handle_find_copy(const struct call *call, struct error *err)
{
    struct wal_name name;
    struct store_copy found;
    if (!wal_name_parse(call->request->find_copy->name, &name, err) ||
        !store_find_copy(call->store, name, &found, err))
        return false;
    if (found.size != 0 && must_see_file(call->daemon->problems))
        found = (struct store_copy){0};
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
    if (!store_set_aside_foreign(call->store, status.met_timeline, &count, err))
        return false;
    fail_as(err, ERROR_CONFLICT, "\"%s\" is set aside: the primary is on timeline %u",
            wal_name_format(name).text, status.met_timeline);
    return with_hint(err, "Turn archiving off on a promoted copy.");
}

static void add_hint(struct store *store, struct wal_name name, struct error *err)
{
    struct wal_name_text file = wal_name_format(name);
    if (err->kind == ERROR_FULL)
        error_set_hint(err, FULL_ARCHIVE_HINT);
    else if (err->kind != ERROR_DAMAGE || *err->hint)
        return;
    else if (store_has_finished(store, name))
        error_set_hint(err,
                       "The store has a good copy. In the server's data directory, run \"pmwal "
                       "archive-get %s pg_wal/%s\".",
                       file.text, file.text);
    else
        error_set_hint(err,
                       "Put a good copy in its place. Without one, rename \"%s.ready\" in "
                       "pg_wal/archive_status to end in \".done\", so that the archiver goes on, "
                       "and take a new base backup.",
                       file.text);
}

/* A refusal holds an archiver up, and its server keeps all WAL from that file on. */
static bool report_refusal(const struct call *call, struct wal_name name, struct error *err)
{
    if (err->kind == ERROR_UNREACHABLE)
        return false;
    add_hint(call->store, name, err);
    struct error problem = *err;
    error_add_context(&problem, "the last archive-push failed");
    problem_set_for(call->daemon->problems, TOPIC_PUSH, REFUSAL_LASTS, &problem);
    return false;
}

bool handle_push(const struct call *call, struct error *err)
{
    const struct admin_env *daemon = call->daemon;
    struct wal_name name;
    if (!wal_name_parse(call->request->push->name, &name, err))
        return false;
    uint32_t live_timeline = live_timeline_for(daemon->receiver, name.timeline);
    if (!store_push(call->store, name, call->exchange->upload, live_timeline, err)) {
        if (err->kind != ERROR_CONFLICT || live_timeline == 0 || name.timeline <= live_timeline)
            return report_refusal(call, name, err);
        problem_set(daemon->problems, TOPIC_CLONE, err);
        return false;
    }
    if (!is_not_foreign(call, name, err))
        return false;
    problem_clear(daemon->problems, TOPIC_PUSH);
    daemon->file_archived(daemon->context);
    daemon->file_pushed(daemon->context);
    return true;
}
