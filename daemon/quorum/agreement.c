#include "quorum/agreement.h"

#include "base/text.h"
#include "client/status.h"

#define GRACE NS_PER_S
#define EVERY_DAEMON_HINT                                                                          \
    "See that each daemon is up, lets this user in, and is named once, by --server or in peers."

static uint32_t bit_of(const struct agreement *agreement, const struct holder *holder)
{
    return 1U << (holder - agreement->holders);
}

void agreement_init(struct agreement *agreement, const struct daemon_list *daemons,
                    const struct settings *settings, int64_t timeout)
{
    group_init(&agreement->group, daemons, settings, timeout);
    agreement->group.grace = GRACE;
    for (size_t i = 0; i < daemons->count; i++)
        agreement->holders[i] = (struct holder){.member = &agreement->group.members[i],
                                                .holding = &agreement->holdings[i]};
}

static void forget_wal(struct holder *holder)
{
    remote_wal_close(&holder->wal);
    free(TAKE(holder->last));
}

void agreement_close(struct agreement *agreement)
{
    FOR_EACH_HOLDER (holder, agreement) {
        forget_wal(holder);
        client_free_reply(&holder->reply);
    }
    group_close(&agreement->group);
}

struct holder *holder_of(struct agreement *agreement, const struct member *member)
{
    return &agreement->holders[member - agreement->group.members];
}

void holder_leave_out(struct holder *holder, const struct error *reason)
{
    holder->reason = *reason;
    holder->holding->counts = false;
    holder->member->left_out = true;
}

bool holder_backs_source(const struct agreement *agreement, const struct holder *holder)
{
    return agreement->backers & bit_of(agreement, holder);
}

bool holder_has_stale_tail(const struct agreement *agreement, const struct holder *holder)
{
    return holder_backs_source(agreement, holder) &&
           agreement->source->holding->supersedes & bit_of(agreement, holder);
}

void holder_say_stale(const struct holder *holder)
{
    say("The WAL of %s counts only up to " LSN_FORMAT ": its unflushed tail is stale.",
        holder->label, LSN_ARGS(holding_flushed(holder->holding)));
}

lsn_t holder_agreed_end(const struct agreement *agreement, const struct holder *holder)
{
    return holder_has_stale_tail(agreement, holder) ? holding_flushed(holder->holding)
                                                    : holder->holding->end;
}

uint32_t holder_newest_timeline(const struct holder *holder)
{
    return holder->status ? max_u64(holder->holding->timeline, holder->status->joined_timeline) : 0;
}

void holder_take_fence(struct holder *holder, const Pmwal__Fence *fence)
{
    holder->holding->timeline = fence->timeline;
    holder->holding->end = fence->final_lsn;
    holder->holding->run = fence->run;
    holder->holding->flushed = fence->flushed_lsn;
}

/* ---- The rules ---- */

static bool check_rule(const struct agreement *agreement, const char *text, uint32_t backers,
                       struct error *err)
{
    struct holding holdings[DAEMONS_MAX] = {0};
    struct quorum rule;
    if (!quorum_parse(text, &rule, err))
        return false;
    /* During a round, a pending member's thread may be writing its own. */
    for (size_t i = 0; i < agreement->group.count; i++)
        if (!agreement->group.members[i].pending)
            holdings[i] = agreement->holdings[i];
    size_t unaccounted =
        count_unaccounted(&rule, holdings, agreement->group.count, backers, agreement->candidate);
    if (unaccounted < rule.needed && backers != 0)
        return true;
    fail_as(err, ERROR_CONFLICT,
            "%zu of the old primary's synchronous standbys cannot be fenced, have no WAL or have "
            "other WAL, and a commit needs only %zu",
            unaccounted, rule.needed);
    if (agreement->rule)
        return with_hint(err, EVERY_DAEMON_HINT);
    if (!*text)
        return with_hint(err,
                         EVERY_DAEMON_HINT " The primary's synchronous_standby_names is unknown, "
                                           "so all are needed unless you give it with --quorum.");
    return with_hint(
        err,
        EVERY_DAEMON_HINT
        " If the old primary's synchronous_standby_names is not '%.200s', give it with --quorum.",
        text);
}

/* The primary cannot be asked, so every rule that a witness has seen must hold, whatever its
 * history. One on an older timeline knows only an older primary's. With no rule, every daemon is
 * needed. */
static bool check_rules(const struct agreement *agreement, uint32_t backers, uint32_t witnesses,
                        struct error *err)
{
    const char *also = agreement->also_rule ? agreement->also_rule : "";
    uint32_t newest = 0;
    bool seen = false;
    if (agreement->rule)
        return check_rule(agreement, agreement->rule, backers, err);
    FOR_EACH_HOLDER (holder, agreement)
        if (backers & bit_of(agreement, holder))
            newest = max_u64(newest, holder->holding->timeline);
    FOR_EACH_HOLDER (holder, agreement) {
        if (!(witnesses & bit_of(agreement, holder)) || !holder->status ||
            holder->holding->timeline < newest || !*holder->status->synchronous_standby_names)
            continue;
        seen |= holder->holding->timeline == newest;
        if (!check_rule(agreement, holder->status->synchronous_standby_names, backers, err))
            return false;
    }
    return (seen && !*also) || check_rule(agreement, also, backers, err);
}

bool daemon_suffices(const Pmwal__Status *status, struct error *why)
{
    struct holding holding = {.name = status->application_name};
    struct quorum rule;
    return !quorum_parse(status->synchronous_standby_names, &rule, why) ||
           count_unaccounted(&rule, &holding, 1, 1, NULL) < rule.needed ||
           fail(why, "under '%s', daemon \"%s\" alone may lack acknowledged commits",
                status->synchronous_standby_names, status->application_name);
}

bool agreement_would_do(const struct agreement *agreement, uint32_t daemons)
{
    struct error ignored;
    return check_rules(agreement, daemons, daemons, &ignored);
}

bool agreement_has_enough(const struct group *group, void *context)
{
    const struct agreement *agreement = context;
    uint32_t answered = 0;
    for (size_t i = 0; i < group->count; i++)
        if (!group->members[i].pending && group->members[i].answered &&
            agreement->holdings[i].counts)
            answered |= 1U << i;
    return !agreement->patient && agreement_would_do(agreement, answered);
}

/* ---- Asking ---- */

static bool has_certain_end(const Pmwal__Status *status, struct error *why)
{
    if (status->end_unknown) {
        fail(why, "its ring is not recovered, so its end is unknown");
        return with_hint(why, "\"pmwal status\" says why.");
    }
    if (status->end_in_doubt) {
        fail(why, "it may lack acknowledged commits, after an unsafe shutdown");
        return with_hint(why, "Go by other daemons, or accept that with \"pmwal skip-gap\".");
    }
    return status->timeline != 0 || fail(why, "it has no WAL, so it has acknowledged nothing");
}

bool daemon_knows_end(const Pmwal__Status *status, struct error *why)
{
    if (!has_certain_end(status, why))
        return false;
    for (size_t i = 0; i < status->n_losses; i++)
        if (strcmp(status->losses[i]->kind, loss_names[LOSS_RANGE]) == 0 &&
            status->losses[i]->timeline == status->timeline)
            return fail(why, "its last WAL is damaged");
    return true;
}

/* Whether its end covers all that was ever acknowledged under its name. */
static bool vouches_for_end(const Pmwal__Status *status, bool alone, struct error *why)
{
    if (alone)
        return has_certain_end(status, why);
    return daemon_knows_end(status, why) &&
           (!status->still_new || fail(why, "its store is new, and has never caught up"));
}

static bool fetch_status(struct member *member, void *context, struct error *err)
{
    struct agreement *agreement = context;
    struct holder *holder = holder_of(agreement, member);
    if (!client_status(&member->client, &holder->reply, err))
        return false;
    const Pmwal__Status *status = holder->status = holder->reply->status;
    if (*status->application_name)
        snprintf(holder->label, sizeof(holder->label), "daemon \"%s\"", status->application_name);
    *holder->holding = (struct holding){
        .counts = vouches_for_end(status, agreement->group.count == 1, &holder->reason),
        .name = status->application_name,
        .timeline = status->timeline,
        .end = status->durable_lsn,
        .run = status->run,
        .flushed = status->flushed_lsn,
        .met_diverged = status->met_diverged};
    return true;
}

static bool check_one_cluster(const struct agreement *agreement, struct error *err)
{
    const struct holder *first = NULL;
    FOR_EACH_HOLDER (holder, agreement) {
        if (!holder->status || !*holder->status->system_id)
            continue;
        first = first ? first : holder;
        if (strcmp(first->status->system_id, holder->status->system_id) == 0)
            continue;
        fail_as(err, ERROR_CONFLICT, "%s is of cluster %s, and %s of cluster %s", first->label,
                first->status->system_id, holder->label, holder->status->system_id);
        return with_hint(err, "Name only the daemons of one cluster.");
    }
    return true;
}

static bool poll_daemons(struct agreement *agreement, struct error *err)
{
    FOR_EACH_HOLDER (holder, agreement) {
        if (holder->member->client.conninfo)
            snprintf(holder->label, sizeof(holder->label), "server %td",
                     holder - agreement->holders + 1);
        else
            strcpy(holder->label, "pmwal");
        holder->status = NULL;
        holder->member->left_out = false;
        *holder->holding = (struct holding){0};
    }
    group_run(&agreement->group, fetch_status, agreement_has_enough, agreement);
    FOR_EACH_HOLDER (holder, agreement)
        if (!holder->holding->counts)
            holder_leave_out(holder, holder->status ? &holder->reason : &holder->member->error);
    return check_one_cluster(agreement, err);
}

/* ---- Comparing ---- */

static bool read_last_wal(struct member *member, void *context, struct error *err)
{
    struct agreement *agreement = context;
    struct holder *holder = holder_of(agreement, member);
    forget_wal(holder);
    if (!remote_wal_open(&member->client, holder->status->segment_size, holder->holding->timeline,
                         &holder->wal, err))
        return false;
    if (agreement->group.count == 1)
        return true;
    AUTO_FREE struct wal_sample *last = malloc(sizeof(*last));
    if (!last)
        return fail_memory(err);
    if (!remote_wal_last(&holder->wal, holder->holding->end, last, err))
        return with_context(err, "could not read its last WAL");
    holder->last = TAKE(last);
    return true;
}

/* Fails if that is unknown, as when the other's end has been pruned here. */
static bool has_last_wal_of(const struct holder *holder, const struct holder *other, bool *has,
                            struct error *err)
{
    const struct wal_sample *ours = holder->last;
    const struct wal_sample *theirs = other->last;
    *has = history_contains(&holder->wal.history, &other->wal.history, other->holding->end);
    if (!*has)
        return true;
    if (ours->lsn != theirs->lsn || ours->size != theirs->size)
        return remote_wal_matches(&holder->wal, theirs, has, err);
    *has = memcmp(ours->bytes, theirs->bytes, ours->size) == 0;
    return true;
}

static bool find_contained(struct member *member, void *context, struct error *err)
{
    struct agreement *agreement = context;
    struct holder *holder = holder_of(agreement, member);
    holder->holding->contains = holder->holding->differs = 0;
    FOR_EACH_HOLDER (other, agreement) {
        bool has;
        if (other == holder || !other->holding->counts ||
            other->holding->end > holder->holding->end)
            continue;
        if (has_last_wal_of(holder, other, &has, err))
            *(has ? &holder->holding->contains : &holder->holding->differs) |=
                bit_of(agreement, other);
        else if (err->kind == ERROR_UNREACHABLE)
            return false;
    }
    return true;
}

static void run_round(struct agreement *agreement, group_task *task)
{
    group_run(&agreement->group, task, agreement_has_enough, agreement);
    FOR_EACH_HOLDER (holder, agreement)
        if (holder->holding->counts && !holder->member->answered)
            holder_leave_out(holder, &holder->member->error);
}

/* False if that is unknown. */
static bool is_known_to(bool match, const struct holder *holder, const struct holder *other,
                        lsn_t end)
{
    AUTO_FREE struct wal_sample *sample = malloc(sizeof(*sample));
    struct error ignored;
    bool matches;
    return sample && remote_wal_last(&other->wal, end, sample, &ignored) &&
           remote_wal_matches(&holder->wal, sample, &matches, &ignored) && matches == match;
}

static bool supersedes(const struct agreement *agreement, const struct holder *witness,
                       const struct holder *holder)
{
    const struct holding *ours = witness->holding;
    const struct holding *theirs = holder->holding;
    if (!ours->counts || !theirs->counts || !may_supersede(ours, theirs) ||
        !(ours->differs & bit_of(agreement, holder) ||
          theirs->differs & bit_of(agreement, witness)))
        return false;
    /* A promotion takes nothing back: what it leaves behind may have been acknowledged. */
    lsn_t switchpoint = wal_history_switchpoint(&witness->wal.history, &holder->wal.history);
    if (switchpoint <= theirs->flushed || (switchpoint < min_u64(ours->end, theirs->end) &&
                                           !is_known_to(false, witness, holder, switchpoint)))
        return false;
    return is_known_to(true, witness, holder, theirs->flushed);
}

/* It asks only about daemons that differ, which is too rare to be worth a round. */
static void find_stale_tails(struct agreement *agreement)
{
    FOR_EACH_HOLDER (witness, agreement) {
        witness->holding->supersedes = 0;
        FOR_EACH_HOLDER (holder, agreement)
            if (supersedes(agreement, witness, holder))
                witness->holding->supersedes |= bit_of(agreement, holder);
    }
}

void agreement_compare(struct agreement *agreement)
{
    run_round(agreement, read_last_wal);
    run_round(agreement, find_contained);
    find_stale_tails(agreement);
}

/* ---- Choosing ---- */

bool holder_has_other_history(const struct agreement *agreement, const struct holder *holder)
{
    const struct holder *source = agreement->source;
    return source && holder->holding->counts && !holder_backs_source(agreement, holder) &&
           (holder->holding->end > source->holding->end ||
            source->holding->differs & bit_of(agreement, holder));
}

const char *holder_standing(const struct agreement *agreement, const struct holder *holder)
{
    if (!holder->holding->counts)
        return holder->reason.message;
    if (!agreement->source || holder_backs_source(agreement, holder))
        return "";
    return holder_has_other_history(agreement, holder) ? "it has another history"
                                                       : "it is too far behind to be compared";
}

static void hint_at_dissent(const struct agreement *agreement, struct error *err)
{
    FOR_EACH_HOLDER (holder, agreement) {
        if (!holder->holding->counts || holder_backs_source(agreement, holder))
            continue;
        if (holder_has_other_history(agreement, holder) || holder->status->met_diverged) {
            error_set_hint(err, "The daemons disagree, and either side may have acknowledged "
                                "commits. Start those that are down. Else restore from each side "
                                "alone, and see what it holds.");
            return;
        }
        error_set_hint(
            err,
            "Start those that are down. If the primary was never rolled back, %s has "
            "all that %s has: leave the latter out of --server and of the list in --quorum.",
            agreement->source->label, holder->label);
    }
}

bool with_holders(const struct agreement *agreement, struct error *err)
{
    /* Each gets an equal share of the message. */
    int room = (int)((sizeof(err->message) - strlen(err->message)) / agreement->group.count);
    FOR_EACH_HOLDER (holder, agreement) {
        const char *standing = holder_standing(agreement, holder);
        struct path place =
            holder->status ? path_format("is at " LSN_FORMAT " on timeline %u",
                                         LSN_ARGS(holder->holding->end), holder->holding->timeline)
                           : path_format("(%s) does not answer", holder->member->label.text);
        snprintf(err->message + strlen(err->message), (size_t)room, "; %s %s%s%s", holder->label,
                 place.text, *standing ? ": " : "", standing);
    }
    return false;
}

bool agreement_choose(struct agreement *agreement, struct error *err)
{
    size_t count = agreement->group.count;
    const struct holding *source = choose_source(agreement->holdings, count);
    agreement->source = source ? &agreement->holders[source - agreement->holdings] : NULL;
    agreement->backers = source_backers(agreement->holdings, count, source);
    uint32_t whole = agreement->backers;
    FOR_EACH_HOLDER (holder, agreement)
        if (source && holder_backs_source(agreement, holder) &&
            (status_has_loss(holder->status, LOSS_ABANDONED) ||
             holder->status->first_timeline >= source->timeline))
            whole &= ~bit_of(agreement, holder);
    agreement->nothing_abandoned = agreement_would_do(agreement, whole);
    if (check_rules(agreement, agreement->backers, UINT32_MAX, err))
        return true;
    if (err->kind != ERROR_CONFLICT)
        return false;
    if (count == 1 && !source) {
        *err = agreement->holders->reason;
        return with_context(err, "%s", agreement->holders->label);
    }
    /* A daemon that answers, and cannot be used, has a better hint than the general one. */
    FOR_EACH_HOLDER (holder, agreement)
        if (!holder->holding->counts && holder->status && holder->reason.kind != ERROR_UNREACHABLE)
            error_set_hint(err, "%s",
                           *holder->reason.hint ? holder->reason.hint
                                                : "Remove the cause that is given for each daemon, "
                                                  "and start those that are down.");
    hint_at_dissent(agreement, err);
    FOR_EACH_HOLDER (holder, agreement)
        if (!holder->holding->counts && holder->reason.kind == ERROR_UNREACHABLE)
            err->kind = ERROR_UNREACHABLE;
    return with_holders(agreement, err);
}

void agreement_tell_end(const struct agreement *agreement, uint32_t fenced, struct member *member)
{
    const struct holder *source = agreement->source;
    const struct wal_history *history = &source->wal.history;
    const struct wal_branch *branch = wal_history_last(history);
    Pmwal__QuorumEnd end = PMWAL__QUORUM_END__INIT;
    struct error ignored;
    /* That the source's parent ends where it does proves nothing if commits were left behind. */
    if (branch->timeline > fenced && agreement->nothing_abandoned && history->count > 1)
        branch--;
    end.timeline = branch->timeline;
    end.lsn = branch == wal_history_last(history)
                  ? max_u64(source->holding->end, agreement->candidate_end)
                  : branch->end;
    if (end.timeline <= fenced)
        client_call(&member->client, REQUEST(QUORUM_END, quorum_end, &end), NULL, &ignored);
}

bool daemon_release_tail(struct client *client, uint32_t timeline, lsn_t end, struct error *err)
{
    Pmwal__TailEnd tail = PMWAL__TAIL_END__INIT;
    tail.timeline = timeline;
    tail.lsn = end;
    return client_call(client, REQUEST(RELEASE_TAIL, release_tail, &tail), NULL, err);
}

bool agreement_release_tail(struct agreement *agreement, struct error *err)
{
    const struct holder *source = agreement->source;
    struct holding *holding = source->holding;
    if (holding_has_tail(holding) &&
        !daemon_release_tail(&source->member->client, holding->timeline, holding->end, err))
        return with_context(err, "%s could not release its unflushed WAL to standbys",
                            source->label);
    holding->flushed = holding->end;
    return true;
}

static bool try_to_reach(struct agreement *agreement, agreement_screen *screen, struct error *err)
{
    if (!poll_daemons(agreement, err) || (screen && !screen(agreement, err)))
        return false;
    agreement_compare(agreement);
    return agreement_choose(agreement, err);
}

bool agreement_reach(struct agreement *agreement, agreement_screen *screen, struct error *err)
{
    return try_to_reach(agreement, screen, err) ||
           (agreement_be_patient(agreement) && try_to_reach(agreement, screen, err));
}

bool agreement_be_patient(struct agreement *agreement)
{
    bool hurried = false;
    FOR_EACH_HOLDER (holder, agreement)
        hurried |= holder->member->cut_short;
    agreement->patient |= hurried;
    return hurried;
}
