#include "quorum/agreement.h"

#include "base/text.h"
#include "client/status.h"
#include "quorum/internal.h"

#define GRACE NS_PER_S

void agreement_init(struct agreement *agreement, const struct daemon_list *daemons,
                    const struct settings *settings, int64_t timeout)
{
    group_init(&agreement->group, daemons, settings, timeout);
    agreement->group.grace = GRACE;
    for (size_t i = 0; i < daemons->count; i++)
        agreement->holders[i] = (struct holder){.member = &agreement->group.members[i],
                                                .holding = &agreement->holdings[i]};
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
