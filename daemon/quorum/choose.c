/* Chooses the source, and checks by the primary's rule that enough daemons back it. */
#include "client/status.h"
#include "quorum/internal.h"

#define EVERY_DAEMON_HINT                                                                          \
    "See that each daemon is up, lets this user in, and is named once, by --server or in peers."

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
