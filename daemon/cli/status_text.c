#include "cli/status_text.h"

#include <stdarg.h>

#include "base/text.h"
#include "client/status.h"

static PRINTF_LIKE(3) void print_row(const char *label, const char *colour, const char *format, ...)
{
    char text[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    bool coloured = colour && wants_colour(stdout);
    printf("%-14s%s", label, coloured ? colour : "");
    print_escaped(stdout, text);
    puts(coloured ? COLOUR_OFF : "");
}

static bool is_healthy(const Pmwal__Status *status)
{
    return status->n_problems == 0 && status_is_working(status);
}

static void print_identity(const Pmwal__Status *status)
{
    print_row("State", is_healthy(status) ? COLOUR_GREEN : COLOUR_RED, "%s", status->state);
    if (status->primary[0])
        print_row("Primary", status->from_standby ? COLOUR_YELLOW : NULL,
                  "%s%s, as \"%s\" on slot \"%s\"", status->primary,
                  status->from_standby ? " (a standby)" : "", status->application_name,
                  status->slot);
    if (status->system_id[0])
        print_row("Cluster", NULL, "%s, timeline %u", status->system_id, status->timeline);
    if (status->fenced_timeline)
        print_row("Fenced", NULL, "timeline %u and older", status->fenced_timeline);
    if (status->promise && status->promise->timeline >= status->timeline)
        print_row("Promised", COLOUR_YELLOW, "timeline %u, to the standby at %s",
                  status->promise->timeline, status->promise->address);
}

static void print_protection(const Pmwal__Protection *protection)
{
    if (!protection)
        return;
    const Pmwal__QuorumCount *quorum = protection->quorum;
    struct path count = {""};
    if (quorum && (quorum->listed > 1 || quorum->needed > 1))
        count =
            path_format("; standbys: %u needed, %u streaming", quorum->needed, quorum->streaming);
    print_row("Synchronous", protection->synchronous ? NULL : COLOUR_YELLOW, "%s%s",
              protection->synchronous ? "yes"
              : protection->potential ? "only if another standby leaves"
                                      : "no",
              count.text);
}

static void print_direct_commit(const Pmwal__DirectCommit *path)
{
    if (path)
        print_row("Direct commit", *path->reason ? COLOUR_YELLOW : NULL, "%s",
                  direct_commit_summary(path).text);
}

static void print_positions(const Pmwal__Status *status)
{
    if (status->received_lsn)
        print_row("Received", NULL, LSN_FORMAT, LSN_ARGS(status->received_lsn));
    if (status->durable_lsn)
        print_row("Durable", NULL, LSN_FORMAT, LSN_ARGS(status->durable_lsn));
    if (status_flushed(status) < status->durable_lsn)
        print_row("Unflushed", NULL, "%s after " LSN_FORMAT ", which the primary may not have",
                  format_size(status->durable_lsn - status->flushed_lsn).text,
                  LSN_ARGS(status->flushed_lsn));
    if (status->acked_lsn && status->primary_lsn > status->acked_lsn)
        print_row("Acknowledged", NULL, LSN_FORMAT ", %s behind the primary",
                  LSN_ARGS(status->acked_lsn),
                  format_size(status->primary_lsn - status->acked_lsn).text);
    else if (status->acked_lsn)
        print_row("Acknowledged", NULL, LSN_FORMAT, LSN_ARGS(status->acked_lsn));
}

static void print_lag(const char *copy, uint64_t bytes, uint64_t seconds, uint32_t backups)
{
    struct path waiting = path_format("; %u backup%s to send", backups, plural(backups));
    if (bytes > 0)
        print_row(copy, NULL, "%s and %s behind%s", format_size(bytes).text,
                  seconds ? format_duration((int64_t)seconds * NS_PER_S).text : "under 1 s",
                  backups ? waiting.text : "");
    else
        print_row(copy, NULL, "%s%s", backups ? "has all WAL" : "up to date",
                  backups ? waiting.text : "");
}

static void print_storage(const Pmwal__Status *status)
{
    if (status->n_ring_paths > 0 && !status_is_stopped(status))
        print_row("Medium", status->power_safe ? NULL : COLOUR_YELLOW, "%s, which %s a power cut",
                  status->persist, status->power_safe ? "survives" : "does not survive");
    for (size_t i = 0; i < status->n_ring_paths; i++)
        if (status->ring_bytes && i == 0)
            print_row("Ring", NULL, "%s of %s used, in %s",
                      format_size(status->ring_used_bytes).text,
                      format_size(status->ring_bytes).text, status->ring_paths[i]);
        else
            print_row(i ? "Mirror" : "Ring", NULL, "%s", status->ring_paths[i]);
    print_row("Archive", NULL, "%" PRIu64 " file%s, %s, in %s", status->archive_files,
              plural(status->archive_files), format_size(status->archive_bytes).text,
              status->archive_dir);
    const Pmwal__Forwarding *forwarding = status->forwarding;
    const Pmwal__Offsite *offsite = status->offsite;
    if (forwarding)
        print_lag("Forwarding",
                  forwarding->lag_bytes ? forwarding->lag_bytes : forwarding->waiting_bytes,
                  forwarding->lag_seconds, 0);
    if (offsite && offsite->timeline == 0 && offsite->lag_bytes == 0)
        print_row("Off-site", NULL, "nothing has been sent yet");
    else if (offsite)
        print_lag("Off-site", offsite->lag_bytes, offsite->lag_seconds, offsite->waiting_backups);
}

static void print_backups(const Pmwal__Backups *backups)
{
    const Pmwal__Rehearsal *rehearsal = backups ? backups->last_rehearsal : NULL;
    if (backups && (backups->count > 0 || backups->running))
        print_row(
            "Backups", NULL, "%u, %s%s%s", backups->count, format_size(backups->stored_bytes).text,
            backups->last_time
                ? path_format("; the last is %s old", format_age(backups->last_time).text).text
                : "",
            backups->running ? "; one is being taken" : "");
    if (rehearsal)
        print_row("Rehearsal", rehearsal->succeeded ? NULL : COLOUR_YELLOW, "%s %s ago",
                  rehearsal->succeeded ? "succeeded" : "failed", format_age(rehearsal->time).text);
}

static void print_healing(const Pmwal__Healing *healing)
{
    if (!healing)
        return;
    if (healing->fetching[0])
        print_row("Healing", NULL, "fetching %s; %s to go", healing->fetching,
                  format_size(healing->remaining_bytes).text);
    else if (healing->blocked || healing->usable_peers == 0)
        print_row("Healing", COLOUR_YELLOW, healing->blocked ? "blocked" : "no usable peer");
    else
        print_row("Healing", NULL, healing->looking ? "asking the peers" : "nothing to fetch");
    for (size_t i = 0; i < healing->n_peer_faults; i++)
        print_row("Peer", COLOUR_YELLOW, "%s", healing->peer_faults[i]);
}

static struct short_text count_or_unknown(int64_t count)
{
    return count < 0 ? (struct short_text){"unknown"} : format_number((uint64_t)count);
}

static void print_devices(const Pmwal__Status *status)
{
    for (size_t i = 0; i < status->n_devices; i++) {
        const Pmwal__Device *device = status->devices[i];
        print_row("Device", device->bad_blocks > 0 ? COLOUR_RED : NULL,
                  "%s: bad blocks %s, cleared %" PRId64 ", unsafe shutdowns %s, NUMA node %s",
                  device->path, count_or_unknown(device->bad_blocks).text, device->cleared_blocks,
                  count_or_unknown(device->unsafe_shutdowns).text,
                  count_or_unknown(device->numa_node).text);
    }
}

static void print_consumers(const Pmwal__Status *status)
{
    for (size_t i = 0; i < status->n_consumers; i++) {
        const Pmwal__Consumer *consumer = status->consumers[i];
        print_row("Consumer", NULL, "\"%s\" at %s: %s, %s behind", consumer->application_name,
                  consumer->address, consumer->state, format_size(consumer->lag_bytes).text);
    }
    for (size_t i = 0; i < status->n_slots; i++)
        print_row("Slot", NULL, "\"%s\", %s, at " LSN_FORMAT, status->slots[i]->name,
                  status->slots[i]->active ? "in use" : "idle",
                  LSN_ARGS(status->slots[i]->restart_lsn));
}

/* Of the times since the earlier counts, which may be NULL. */
static void print_latency(const char *label, const Pmwal__Latencies *now,
                          const Pmwal__Latencies *before)
{
    if (!now || (before && before->n_buckets != now->n_buckets))
        return;
    uint64_t count = 0;
    for (size_t i = 0; i < now->n_buckets; i++)
        count += now->buckets[i] - (before ? before->buckets[i] : 0);
    if (count == 0)
        return;
    size_t bucket = 0;
    for (uint64_t seen = 0;; bucket++) {
        seen += now->buckets[bucket] - (before ? before->buckets[bucket] : 0);
        if (seen >= count - count / 100)
            break;
    }
    uint64_t mean = (now->total_ns - (before ? before->total_ns : 0)) / count;
    bool last = bucket + 1 == now->n_buckets;
    print_row(label, NULL, "%s on average, p99 %s %s", format_duration((int64_t)mean).text,
              last ? "above" : "within",
              format_duration(NS_PER_US << min_u64(bucket, 40) >> last).text);
}

static void print_activity(struct sample sample, struct sample earlier)
{
    const Pmwal__Counters *now = sample.status->counters;
    const Pmwal__Counters *before = earlier.status ? earlier.status->counters : NULL;
    if (!now)
        return;
    if (before && (before->acks > now->acks || before->received_bytes > now->received_bytes))
        before = NULL; /* the daemon has restarted */
    if (before) {
        double seconds = (double)(sample.time - earlier.time) / NS_PER_S;
        double bytes = (double)(now->received_bytes - before->received_bytes);
        print_row("Rate", NULL, "%.0f acknowledgements/s, %s/s",
                  (double)(now->acks - before->acks) / seconds,
                  format_size((uint64_t)(bytes / seconds)).text);
    }
    if (now->tails_taken_back > 0)
        print_row("Taken back", NULL, "%" PRIu64 " unflushed tail%s since the daemon started",
                  now->tails_taken_back, plural(now->tails_taken_back));
    print_latency("Persist time", now->persist_latency, before ? before->persist_latency : NULL);
    print_latency("Ack time", now->ack_latency, before ? before->ack_latency : NULL);
}

static void print_problems(const Pmwal__Status *status, const char *indent)
{
    for (size_t i = 0; i < status->n_warnings; i++)
        print_row(path_format("%sWarning", indent).text, COLOUR_YELLOW, "%s", status->warnings[i]);
    for (size_t i = 0; i < status->n_problems; i++)
        print_row(path_format("%sProblem", indent).text, COLOUR_RED, "%s", status->problems[i]);
}

void print_status(struct sample sample, struct sample earlier)
{
    const Pmwal__Status *status = sample.status;
    print_identity(status);
    print_protection(status->protection);
    print_direct_commit(status->direct_commit);
    print_positions(status);
    print_activity(sample, earlier);
    print_storage(status);
    print_backups(status->backups);
    print_healing(status->healing);
    print_devices(status);
    print_consumers(status);
    print_problems(status, "");
}

static void print_member(const struct member *member)
{
    const Pmwal__Status *status = member_status(member);
    if (!status) {
        print_row("Daemon", COLOUR_RED, "at %s: %s", member->label.text, member->error.message);
        return;
    }
    struct path tail = {""};
    if (status_flushed(status) < status->durable_lsn)
        tail = path_format(", unflushed after " LSN_FORMAT, LSN_ARGS(status->flushed_lsn));
    print_row("Daemon", is_healthy(status) ? NULL : COLOUR_RED,
              "\"%s\" %s%s: %s%s, timeline %u, durable to " LSN_FORMAT "%s",
              status->application_name, member->client.conninfo ? "at " : "here",
              member->client.conninfo ? member->label.text : "", status->state,
              status->from_standby ? " from a standby" : "", status->timeline,
              LSN_ARGS(status->durable_lsn), tail.text);
}

void print_quorum(const struct overview *overview, const Pmwal__Status *shown)
{
    int spare = *overview->rule_text ? overview_may_fail(overview) : 0;
    print_row("Quorum",
              spare > 0    ? COLOUR_GREEN
              : spare == 0 ? COLOUR_YELLOW
                           : COLOUR_RED,
              "%s", overview_summary(overview).text);
    FOR_EACH_MEMBER (member, &overview->group) {
        const Pmwal__Status *status = member_status(member);
        print_member(member);
        if (status && status != shown)
            print_problems(status, "  ");
    }
}
