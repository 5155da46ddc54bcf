/* Waits for the standby's replay. While it receives nothing, it is pointed in turn at each daemon
 * that has the WAL that it needs next, and then at its own source again. */
#include "cli/failover/internal.h"
#include "config/conninfo.h"

#define FIRST_PATIENCE NS_PER_S
/* Longer than the default wal_retrieve_retry_interval. */
#define TURN_PATIENCE (7 * NS_PER_S)
#define REPORT_INTERVAL NS_PER_S

/* The caller frees it. */
static char *source_of(const struct failover *failover, const struct holder *holder)
{
    const struct settings *settings = failover->options->settings;
    const char *given = failover->options->sources[holder - failover->agreement.holders];
    given = given ? given : holder->member->client.conninfo;
    if (!given)
        return conninfo_moved("", settings->socket_dir, format_number(settings->port).text);
    return conninfo_of_daemon(given);
}

/* No daemon serves an unflushed tail. */
static lsn_t target_of(const struct failover *failover)
{
    return holding_flushed(final_position(failover));
}

static lsn_t next_needed(const struct failover *failover)
{
    const struct standby *standby = &failover->standby;
    const struct holding *final = final_position(failover);
    /* What it has received of an older timeline may lie beyond the switchpoint. */
    lsn_t held = standby->timeline < final->timeline
                     ? standby->replayed
                     : max_u64(standby->received, standby->replayed);
    return min_u64(held, target_of(failover) - 1);
}

static bool has_next_wal(struct failover *failover, const struct holder *holder)
{
    AUTO_FREE struct wal_sample *probe = malloc(sizeof(*probe));
    struct error ignored;
    if (!probe || !holder_backs_source(&failover->agreement, holder) ||
        holding_flushed(holder->holding) <= next_needed(failover))
        return false;
    probe->lsn = next_needed(failover);
    probe->size = 1;
    holder->member->client.timeout = min_u64(TURN_PATIENCE, failover->options->timeout);
    bool has = remote_wal_read(&holder->wal, probe, &ignored);
    holder->member->client.timeout = failover->options->timeout;
    return has;
}

/* The source comes first. NULL after the last. */
static const struct holder *next_supplier(struct failover *failover, const struct holder *after)
{
    const struct agreement *agreement = &failover->agreement;
    size_t count = agreement->group.count;
    size_t first = (size_t)(agreement->source - agreement->holders);
    size_t turn = after ? ((size_t)(after - agreement->holders) + count - first) % count + 1 : 0;
    for (; turn < count; turn++)
        if (has_next_wal(failover, &agreement->holders[(first + turn) % count]))
            return &agreement->holders[(first + turn) % count];
    return NULL;
}

static bool point_at(struct failover *failover, const struct holder *supplier, struct error *err)
{
    failover->supplier = supplier;
    if (!supplier)
        return standby_restore_source(&failover->standby, err);
    AUTO_FREE char *source = source_of(failover, supplier);
    if (!source)
        return fail_memory(err);
    say("The standby is receiving nothing. Pointing it at %s until it has caught up.",
        supplier->label);
    return standby_override_source(&failover->standby, source, err);
}

static bool lacks_wal(const struct failover *failover)
{
    const struct standby *standby = &failover->standby;
    const struct holding *final = final_position(failover);
    return standby->received < target_of(failover) || standby->timeline < final->timeline;
}

static bool give_up(struct failover *failover, struct error *err)
{
    const struct standby *standby = &failover->standby;
    const struct holder *source = failover->agreement.source;
    fail(err,
         "promotion would lose commits: the standby has stopped at " LSN_FORMAT
         " on timeline %u, and pmwal has " LSN_FORMAT " on timeline %u",
         LSN_ARGS(standby->replayed), standby->timeline, LSN_ARGS(source->holding->end),
         source->holding->timeline);
    if (!lacks_wal(failover))
        return with_hint(err, "See the standby's log, and its recovery_min_apply_delay.");
    if (next_supplier(failover, NULL))
        return with_hint(err, "See the standby's log. If it cannot connect to pmwal, give --source "
                              "an address, an account and a password that work from its host.");
    return with_hint(
        err,
        "No daemon has a sound \"%s\". Give the standby a restore_command that has it, "
        "promote another standby, or restore a base backup.",
        wal_name_format(remote_wal_name(&source->wal, next_needed(failover))).text);
}

/* If enough daemons lack what the standby cannot get, no quorum has acknowledged it, and the others
 * can count as absent. Only before the fence, since nobody would lift theirs. */
static bool do_without_daemons_ahead(struct failover *failover)
{
    struct agreement *agreement = &failover->agreement;
    const struct standby *standby = &failover->standby;
    struct error reason;
    uint32_t rest = agreement->backers;
    if (failover->timeline != 0 || !lacks_wal(failover) ||
        standby->timeline != final_position(failover)->timeline)
        return false;
    FOR_EACH_HOLDER (holder, agreement)
        if (holder->holding->timeline == standby->timeline &&
            holder->holding->end > standby->replayed)
            rest &= ~(1U << (holder - agreement->holders));
    if (rest == 0 || !agreement_would_do(agreement, rest))
        return false;

    fail(&reason, "the standby cannot get its last WAL, which no quorum has");
    FOR_EACH_HOLDER (holder, agreement) {
        if (holder_backs_source(agreement, holder) &&
            !(rest >> (holder - agreement->holders) & 1)) {
            say("Leaving out %s: %s.", holder->label, reason.message);
            holder_leave_out(holder, &reason);
        }
    }
    return true;
}

struct progress {
    int64_t moved;  /* when the standby last received or replayed something */
    int64_t turned; /* when it was last pointed elsewhere; 0 if it has moved since */
    int64_t reported;
    lsn_t short_at; /* a replay position that a whole flushed record is known to follow */
};

/* A supplier that has run out of WAL loses its turn at once. */
static bool find_supply(struct failover *failover, struct progress *progress, struct error *err)
{
    int64_t now = monotonic_ns();
    const struct holder *current = failover->supplier;
    if (progress->turned ? now - progress->turned < TURN_PATIENCE
                         : now - progress->moved < FIRST_PATIENCE)
        return true;
    bool first_look = progress->turned == 0;
    progress->turned = now;
    if (first_look && current && has_next_wal(failover, current))
        return true;
    return point_at(failover, next_supplier(failover, first_look ? NULL : current), err);
}

static void report(const struct failover *failover, struct progress *progress)
{
    lsn_t replayed = failover->standby.replayed;
    lsn_t end = target_of(failover);
    if (monotonic_ns() - progress->reported < REPORT_INTERVAL ||
        progress->moved <= progress->reported)
        return;
    progress->reported = monotonic_ns();
    say("The standby has replayed " LSN_FORMAT ", with %s to go.", LSN_ARGS(replayed),
        format_size(end - min_u64(end, replayed)).text);
}

static bool has_reached(const struct failover *failover, lsn_t lsn)
{
    const struct standby *standby = &failover->standby;
    const struct holding *final = final_position(failover);
    return standby->timeline > final->timeline ||
           (standby->timeline == final->timeline && standby->replayed >= lsn);
}

bool failover_has_replayed(const struct failover *failover)
{
    return has_reached(failover, final_position(failover)->end);
}

/* A tail may begin inside a record, which replay then cannot begin. */
static bool has_reached_tail(const struct failover *failover, struct progress *progress)
{
    const struct standby *standby = &failover->standby;
    const struct holder *source = failover->agreement.source;
    struct error ignored;
    bool more;
    if (has_reached(failover, target_of(failover)))
        return true;
    if (standby->timeline != source->holding->timeline || progress->short_at == standby->replayed ||
        !remote_wal_has_record(&source->wal, standby->replayed, target_of(failover), &more,
                               &ignored))
        return false;
    progress->short_at = more ? standby->replayed : 0;
    return !more;
}

/* Replay may be waiting although there is more: when its walreceiver has died, it first sleeps. */
static bool has_replayed_received(struct failover *failover, bool *has, struct error *err)
{
    struct standby *standby = &failover->standby;
    struct wal_checker checker;
    bool more = false;
    if (standby->received > standby->replayed && !failover_has_replayed(failover) &&
        (!remote_wal_checker(&failover->agreement.source->wal, standby->replayed, &checker, err) ||
         !standby_has_record(standby, checker, &more, err)))
        return false;
    *has = !more;
    return true;
}

bool failover_catch_up(struct failover *failover, struct error *err)
{
    struct standby *standby = &failover->standby;
    const struct holding *final = final_position(failover);
    int64_t began = monotonic_ns();
    struct progress progress = {.moved = began, .reported = began};
    if (!has_reached(failover, target_of(failover)))
        say("Waiting for the standby to replay " LSN_FORMAT " on timeline %u.",
            LSN_ARGS(target_of(failover)), final->timeline);
    while (!failover_has_replayed(failover)) {
        struct standby before = *standby;
        /* WAL that it has yet to replay may show the tail to be stale. */
        bool idle = false;
        if (!failover_pause(began, err) ||
            (holding_has_tail(final) && !standby_awaits_wal(standby, &idle, err)) ||
            !standby_refresh(standby, err))
            return false;
        bool settled = idle && has_reached_tail(failover, &progress);
        if (settled && !has_replayed_received(failover, &settled, err))
            return false;
        if (settled)
            break;
        /* A primary that lives keeps sending, which says nothing of a replay that is stuck. */
        bool receiving = before.received < final->end && standby->received > before.received;
        if (receiving || standby->replayed != before.replayed)
            progress = (struct progress){.moved = monotonic_ns(), .reported = progress.reported};
        else if (monotonic_ns() - progress.moved > failover->options->timeout)
            return do_without_daemons_ahead(failover) ? agreement_choose(&failover->agreement, err)
                                                      : give_up(failover, err);
        else if (lacks_wal(failover) && !find_supply(failover, &progress, err))
            return false;
        report(failover, &progress);
    }
    /* Whether a tail beyond its switchpoint is stale is for failover_recheck to find. */
    return standby_descends(standby, final->timeline, holding_flushed(final), err);
}

/* Neither sign is enough alone: servers may share a port's number, and standbys a name. */
static bool streams_from_source(const struct failover *failover, const char *sender_port)
{
    const struct holder *source = failover->agreement.source;
    const char *name = *failover->standby_name ? failover->standby_name : "walreceiver";
    AUTO_FREE char *conninfo = source_of(failover, source);
    AUTO_FREE char *port = conninfo ? conninfo_value(conninfo, "port") : NULL;
    bool listed = false;
    for (size_t i = 0; i < source->status->n_consumers; i++)
        listed |= strcmp(source->status->consumers[i]->application_name, name) == 0;
    return listed && port && strcmp(port, sender_port) == 0;
}

bool failover_detach(struct failover *failover, bool *was_detached, struct error *err)
{
    struct standby *standby = &failover->standby;
    AUTO_FREE char *own_source = NULL;
    struct short_text port;
    if (!standby_setting(standby, "primary_conninfo", &own_source, err) ||
        !standby_sender_port(standby, &port, err))
        return false;
    *was_detached = failover->supplier || !*own_source || streams_from_source(failover, port.text);
    if (*was_detached)
        return true;
    /* A primary that lives is about to flush the tail, and to send it. */
    for (int64_t began = monotonic_ns(); *port.text && monotonic_ns() - began < FIRST_PATIENCE;) {
        if (!failover_pause(began, err) || !standby_refresh(standby, err))
            return false;
        if (failover_has_replayed(failover))
            return true;
    }
    return point_at(failover, failover->agreement.source, err);
}
