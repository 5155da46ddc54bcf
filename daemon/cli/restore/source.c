/* Asks the daemons what they have, and fences them. */
#include <poll.h>
#include <sys/fsuid.h>

#include "base/log.h"
#include "base/text.h"
#include "cli/restore/restore.h"
#include "client/status.h"
#include "quorum/fence.h"

#define DAEMON_TIMEOUT (60 * NS_PER_S)
/* The slowest of a quorum may be the one with the backups. */
#define LAST_DAEMON_GRACE (5 * NS_PER_S)
/* A daemon needs a moment to notice that its primary has died. */
#define STREAMING_GRACE NS_PER_S
#define STREAMING_PAUSE_MS 100

bool source_call(struct client *client, const Pmwal__Request *request,
                 const struct exchange *exchange, struct error *err)
{
    uid_t user = (uid_t)setfsuid((uid_t)-1);
    gid_t group = (gid_t)setfsgid((gid_t)-1);
    user_switch(geteuid(), getegid());
    bool done = client_call(client, request, exchange, err);
    user_switch(user, group);
    return done;
}

static void set_timeout(struct restore *restore, int64_t timeout)
{
    FOR_EACH_MEMBER (member, &restore->agreement.group)
        member->client.timeout = timeout;
}

static const struct holder *find_streaming(const struct agreement *agreement)
{
    FOR_EACH_HOLDER (holder, agreement) {
        const Pmwal__Status *status = holder->status;
        if (status_streams_from_primary(status) ||
            (status && !status->from_standby && strcmp(status->state, "stalled") == 0))
            return holder;
    }
    return NULL;
}

/* A copy stops no primary, so a daemon that cannot speak for its quorum will do. */
static bool go_by_lone_daemon(struct restore *restore, struct error *err)
{
    struct holder *holder = restore->agreement.holders;
    const Pmwal__Status *status = holder->status;
    struct error why;
    if (restore->agreement.group.count > 1 || !status || status->timeline == 0 ||
        status->end_unknown)
        return false;
    if (holder->holding->counts && !restore->agreement.rule && !daemon_suffices(status, &why)) {
        *err = why;
        error_set_hint(err,
                       "Give --server for each daemon, or -c with a file that sets peers. To go by "
                       "this one alone, and give up any commit that only others have, give "
                       "--quorum '\"%s\"'.",
                       status->application_name);
    } else if (holder->holding->counts || restore->target.kind == TARGET_NONE) {
        return false;
    }
    if (!restore->copy)
        return false;
    log_message(LEVEL_WARNING, "%s", err->message);
    restore->source = holder;
    return true;
}

/* --quorum lets a restore go on, but makes no daemon have what the primary's own rule let it miss.
 */
static const char *find_doubt(struct restore *restore)
{
    struct agreement *agreement = &restore->agreement;
    const Pmwal__Status *status = restore->source->status;
    const char *given = agreement->rule;
    bool seen = false;
    if (restore->call->offsite)
        return "an off-site copy trails its store";
    if (!restore->source->holding->counts || status->still_new ||
        strcmp(status->state, "gap") == 0 || strcmp(status->state, "retired") == 0)
        return "the store is not known to have kept up with the primary";
    FOR_EACH_HOLDER (holder, agreement)
        seen |= holder_backs_source(agreement, holder) &&
                holder->holding->timeline == restore->source->holding->timeline &&
                *holder->status->synchronous_standby_names;
    if (!seen)
        return given ? NULL : "pmwal is not known to have been the primary's synchronous standby";
    agreement->rule = NULL;
    bool suffices = agreement_would_do(agreement, agreement->backers);
    agreement->rule = given;
    return suffices ? NULL : "the primary could commit without this daemon";
}

bool source_connect(struct restore *restore, struct error *err)
{
    const struct invocation *call = restore->call;
    struct agreement *agreement = &restore->agreement;
    bool may_stream = restore->copy || option_given(call, "fence");
    int64_t deadline = monotonic_ns() + STREAMING_GRACE;
    const struct holder *streaming;
    agreement->rule = option_value(call, "quorum");
    agreement_init(agreement, &call->daemons, &call->settings, DAEMON_TIMEOUT);
    agreement->group.grace = LAST_DAEMON_GRACE;
    do {
        if (agreement_reach(agreement, NULL, err)) {
            restore->source = agreement->source;
        } else if (call->daemons.count == 1 && !agreement->holders->status) {
            *err = agreement->holders->reason;
            return err->kind == ERROR_UNREACHABLE && !err->hint[0] &&
                   agreement->holders->member->client.conninfo &&
                   with_hint(err, "Check --server and the password. If the daemon is down, start "
                                  "it, or restore on its host with -c or -D.");
        } else if (!go_by_lone_daemon(restore, err)) {
            return false;
        }
        streaming = may_stream ? NULL : find_streaming(agreement);
    } while (streaming && monotonic_ns() < deadline && poll(NULL, 0, STREAMING_PAUSE_MS) == 0);
    set_timeout(restore, 0);
    if (call->offsite)
        strcpy(restore->source->label, "the off-site copy");
    if (!streaming)
        return true;
    fail(err, "a primary, %s, is streaming to %s", streaming->status->primary, streaming->label);
    return with_hint(err, "To replace that primary, give --fence, which stops its commits. For a "
                          "copy beside it, give --copy.");
}

bool source_fence(struct restore *restore, struct error *err)
{
    struct agreement *agreement = &restore->agreement;
    Pmwal__FenceOrder order = PMWAL__FENCE_ORDER__INIT;
    uint32_t newest = 0;
    uint32_t fenced = UINT32_MAX;
    FOR_EACH_HOLDER (holder, agreement) {
        newest = max_u64(newest, holder_newest_timeline(holder));
        fenced = min_u64(fenced, holder->status ? holder->status->fenced_timeline : fenced);
    }
    /* So an account that may only read can restore, once another has fenced. */
    if (fenced >= newest) {
        say_to(restore->out, "Timeline %u is fenced already.", fenced);
        return true;
    }
    order.hold_tail = true;
    set_timeout(restore, DAEMON_TIMEOUT);
    if (!agreement_fence(agreement, &order, NULL, NULL, err)) {
        if (agreement->group.count == 1 && !agreement->holders->holding->counts)
            *err = agreement->holders->reason;
        return with_context(err, "could not fence");
    }
    set_timeout(restore, 0);
    restore->fenced = true;
    restore->source = agreement->source;
    restore->newest_timeline = max_u64(restore->newest_timeline, order.timeline);
    say_to(restore->out, "Fenced timeline %u. The final position is " LSN_FORMAT ".",
           order.timeline, LSN_ARGS(restore->source->holding->end));
    return true;
}

/* ---- Lists ---- */

struct listing_of {
    struct restore *restore;
    struct holder *holder;
};

static bool note_end(struct restore *restore, uint32_t id, lsn_t end, struct error *err)
{
    FOR_EACH (timeline, &restore->timelines) {
        if (timeline->id == id) {
            timeline->end = max_u64(timeline->end, end);
            return true;
        }
    }
    return array_add(&restore->timelines, ((struct stored_timeline){.id = id, .end = end}), err);
}

/* Another daemon's WAL counts as far as it is known to be the source's. */
static bool take_range(const struct listing_of *listing, const Pmwal__Range *listed,
                       struct error *err)
{
    struct restore *restore = listing->restore;
    struct holder *holder = listing->holder;
    struct stored_range range = {&holder->member->client, listed->timeline, listed->from_lsn,
                                 listed->to_lsn};
    if (holder == restore->source)
        return array_add(&restore->ranges, range, err) &&
               note_end(restore, range.timeline, range.to, err);
    const struct wal_branch *branch = wal_history_find(&holder->wal.history, range.timeline);
    range.to = min_u64(min_u64(range.to, branch ? branch->end : 0),
                       holder_agreed_end(&restore->agreement, holder));
    return range.from >= range.to || array_add(&restore->ranges, range, err);
}

static bool take_listed(void *context, const Pmwal__Reply *reply, struct error *err)
{
    const struct listing_of *listing = context;
    struct restore *restore = listing->restore;
    if (reply->kind_case == PMWAL__REPLY__KIND_TIMELINE)
        restore->newest_timeline = max_u64(restore->newest_timeline, reply->timeline->timeline);
    if (reply->kind_case == PMWAL__REPLY__KIND_MISSING_RANGE && listing->holder == restore->source)
        return note_end(restore, reply->missing_range->timeline, reply->missing_range->to_lsn, err);
    return reply->kind_case != PMWAL__REPLY__KIND_RANGE || take_range(listing, reply->range, err);
}

/* Only the source must answer. */
static bool ask_for_list(struct restore *restore, struct holder *holder,
                         const Pmwal__Request *request,
                         bool (*take)(void *, const Pmwal__Reply *, struct error *),
                         struct error *err)
{
    struct exchange exchange = {.on_reply = take, .context = &(struct listing_of){restore, holder}};
    if (source_call(&holder->member->client, request, &exchange, err))
        return true;
    if (holder == restore->source)
        return false;
    log_message(LEVEL_WARNING, "going on without %s: %s", holder->label, err->message);
    return true;
}

static int newest_timeline_first(const void *left, const void *right)
{
    const struct stored_timeline *a = left, *b = right;
    return (a->id < b->id) - (a->id > b->id);
}

static void forget_wal(struct restore *restore)
{
    FOR_EACH (timeline, &restore->timelines)
        wal_history_free(&timeline->history);
    restore->timelines.count = restore->ranges.count = 0;
    restore->timeline = NULL;
}

bool source_list_wal(struct restore *restore, struct error *err)
{
    struct holder *source = restore->source;
    forget_wal(restore);
    restore->doubt = find_doubt(restore);
    restore->cluster.segment_size = source->status->segment_size;
    FOR_EACH_HOLDER (holder, &restore->agreement) {
        if (holder->status)
            restore->newest_timeline =
                max_u64(max_u64(restore->newest_timeline, holder_newest_timeline(holder)),
                        holder->status->fenced_timeline);
        if ((holder == source || holder_backs_source(&restore->agreement, holder)) &&
            !ask_for_list(restore, holder, reading_through(EMPTY_REQUEST(LIST, list)), take_listed,
                          err))
            return false;
    }
    if (!note_end(restore, source->holding->timeline, source->holding->end, err))
        return false;
    array_sort(&restore->timelines, newest_timeline_first);
    FOR_EACH (timeline, &restore->timelines) {
        struct remote_wal wal;
        if (!remote_wal_open(&source->member->client, restore->cluster.segment_size, timeline->id,
                             &wal, err))
            return false;
        timeline->history = wal.history;
    }
    return true;
}

static bool take_backup(void *context, const Pmwal__Reply *reply, struct error *err)
{
    const struct listing_of *listing = context;
    warn_of_finding(reply);
    if (reply->kind_case != PMWAL__REPLY__KIND_BACKUP)
        return true;
    AUTO_FREE uint8_t *packed = malloc(pmwal__backup__get_packed_size(reply->backup) + 1);
    struct stored_backup backup = {.client = &listing->holder->member->client};
    if (packed)
        backup.facts =
            pmwal__backup__unpack(NULL, pmwal__backup__pack(reply->backup, packed), packed);
    if (backup.facts && array_add(&listing->restore->backups, backup, err))
        return true;
    pmwal__backup__free_unpacked(backup.facts, NULL);
    return fail_memory(err);
}

static int newest_backup_first(const void *left, const void *right)
{
    const Pmwal__Backup *a = ((const struct stored_backup *)left)->facts;
    const Pmwal__Backup *b = ((const struct stored_backup *)right)->facts;
    if (a->start_lsn != b->start_lsn)
        return a->start_lsn < b->start_lsn ? 1 : -1;
    return strcmp(b->id, a->id);
}

bool source_list_backups(struct restore *restore, struct error *err)
{
    FOR_EACH_HOLDER (holder, &restore->agreement) {
        if (holder->status && !holder_has_other_history(&restore->agreement, holder) &&
            !ask_for_list(restore, holder, reading_through(EMPTY_REQUEST(BACKUP_LIST, backup_list)),
                          take_backup, err))
            return false;
    }
    array_sort(&restore->backups, newest_backup_first);
    return true;
}

void source_close(struct restore *restore)
{
    forget_wal(restore);
    FOR_EACH (backup, &restore->backups)
        pmwal__backup__free_unpacked(backup->facts, NULL);
    free(restore->backups.items);
    free(restore->timelines.items);
    free(restore->ranges.items);
    agreement_close(&restore->agreement);
}
