/* The status: the state and positions of the store, the receiver and the consumers. */
#include "admin/status_report.h"
#include "base/space.h"
#include "base/text.h"
#include "config/conninfo.h"
#include "jobs/forwarder.h"
#include "jobs/primary_watch.h"
#include "quorum/promise.h"
#include "store/forward_queue.h"
#include "store/seen_rule.h"
#include "store/wal_reader.h"
#include "store/writer.h"

static void report_free(struct report **report)
{
    if (!*report)
        return;
    free((*report)->primary_conninfo);
    backup_report_free(&(*report)->backups);
    free((*report)->listed);
    free((*report)->losses);
    free((*report)->status.losses);
    free((*report)->consumers);
    free((*report)->status.consumers);
    free(*report);
}

static bool describe_settings(const struct call *call, struct report *report, struct error *err)
{
    const struct settings *settings = call->settings;
    Pmwal__Status *status = &report->status;
    status->version = PMWAL_VERSION;
    status->archive_dir = (char *)settings->archive_dir;
    status->start_time = call->daemon ? (uint64_t)call->daemon->started : 0;
    if (!settings->stream)
        return true;
    status->report_apply = settings->report_apply;
    status->slot = (char *)settings->slot;
    status->application_name = (char *)settings->application_name;
    status->primary_conninfo = report->primary_conninfo = conninfo_without_secrets(
        settings->primary_conninfo, call->daemon ? &call->daemon->settings->overrides : NULL);
    return report->primary_conninfo || fail_memory(err);
}

static void describe_fence(const struct call *call, struct report *report)
{
    struct control *control = &report->store.control;
    Pmwal__Status *status = &report->status;
    status->fenced_timeline = control->fenced_timeline;
    status->joined_timeline = max_u64(status->timeline, store_primary_timeline(call->store));
    status->still_new = call->settings->stream &&
                        (store_is_new(&report->store) || status->durable_lsn < control->first_end);
    status->met_diverged = control->diverged[0] != '\0';
    status->n_quorum_ends = list_quorum_ends(control, &report->quorum_ends);
    status->quorum_ends = report->quorum_ends.pointers;
    if (!promise_in_force(control))
        return;
    pmwal__promise__init(status->promise = &report->promise);
    report->promise.timeline = control->promise.timeline;
    report->promise.candidate = control->promise.candidate;
    report->promise.address = control->promise.address;
}

/* With stream = off, pushed WAL may have left the ring's run behind. */
static void describe_tail(struct report *report)
{
    const struct ring_view *ring = &report->store.ring;
    Pmwal__Status *status = &report->status;
    bool current = status->timeline == ring->timeline &&
                   (status->durable_lsn == ring->end || ring_has_tail(ring));
    report->store_id = control_store_id(&report->store.control);
    status->store_id = report->store_id.text;
    status->run = current ? ring->flushed.run : 0;
    status->flushed_lsn = status->run != 0 ? ring->flushed.lsn : status->durable_lsn;
}

static bool describe_store(const struct call *call, struct report *report, struct error *err)
{
    const struct store_status *store = &report->store;
    const struct ring_view *ring = &store->ring;
    Pmwal__Status *status = &report->status;
    if (!store_status(call->store, &report->store, err))
        return false;
    struct store_wal_end end = {ring->timeline, ring->end};
    if ((ring->timeline == 0 || !call->settings->stream) && !store_wal_end(call->store, &end, err))
        return false;
    if (store->control.owner.cluster.segment_size)
        report->system_id = format_number(store->control.owner.cluster.system_id);
    status->system_id = report->system_id.text;
    status->segment_size = store->control.owner.cluster.segment_size;
    status->end_unknown = store->end_unknown;
    status->first_timeline = store->control.first_timeline;
    status->timeline = end.timeline;
    status->durable_lsn = end.end;
    describe_fence(call, report);
    describe_tail(report);
    status->received_lsn = status->durable_lsn;
    if (!store->end_unknown && (!call->daemon || !call->daemon->primary_watch->rule_is_stale))
        status->synchronous_standby_names = (char *)seen_rule_at(&store->control.seen_rule, end);
    status->drained_lsn =
        ring_is_empty(ring->phase) ? status->durable_lsn : min_u64(ring->base.position, ring->end);

    status->persist =
        (char *)persist_names[store->persist ? store->persist : call->settings->persist];
    status->power_safe = !store->warning && call->settings->persist != PERSIST_EMULATE;
    for (size_t i = 0; i < store->ring_paths.count; i++)
        report->ring_paths[i] = report->store.ring_paths.copy[i].text;
    status->ring_paths = report->ring_paths;
    status->n_ring_paths = store->ring_paths.count;
    status->ring_bytes = store->ring_capacity;
    if (!ring_is_empty(ring->phase) && ring->stored > ring->base.position)
        status->ring_used_bytes = ring->stored - ring->base.position;
    status->archive_files = store->archive.files;
    status->archive_bytes = store->archive.bytes;
    struct disk_space space = disk_space_of(call->settings->archive_dir);
    status->archive_free_bytes = space.available;
    status->archive_capacity_bytes = space.capacity;
    return true;
}

static Pmwal__Latencies *describe_latencies(Pmwal__Latencies *message, struct latencies *latencies)
{
    pmwal__latencies__init(message);
    message->buckets = latencies->buckets;
    message->n_buckets = LATENCY_BUCKETS;
    message->total_ns = latencies->total_ns;
    return message;
}

static void describe_receiver(struct report *report)
{
    struct receiver_status *receiver = &report->receiver;
    Pmwal__Status *status = &report->status;
    Pmwal__Counters *counters = status->counters = &report->counters;
    status->state = (char *)receiver_state_names[receiver->state];
    status->primary = receiver->server;
    status->from_standby = receiver->state == RECEIVER_STREAMING && receiver->from_standby;
    status->primary_lsn = receiver->primary_lsn;
    status->received_lsn = max_u64(receiver->received_lsn, status->durable_lsn);
    status->acked_lsn = min_u64(receiver->acked_lsn, status->durable_lsn);
    pmwal__counters__init(counters);
    counters->received_bytes = receiver->received_bytes;
    counters->acks = receiver->acks;
    counters->connections = receiver->connections;
    counters->errors = receiver->errors;
    counters->tails_taken_back = receiver->tails_taken_back;
    counters->persist_latency = describe_latencies(&report->latencies[0], &receiver->persist);
    counters->ack_latency = describe_latencies(&report->latencies[1], &receiver->ack);
    if (receiver->state != RECEIVER_STREAMING || !receiver->direct.mode)
        return;
    pmwal__direct_commit__init(status->direct_commit = &report->direct_commit);
    status->direct_commit->mode = (char *)receiver->direct.mode;
    status->direct_commit->sender = (char *)receiver->direct.sender;
    status->direct_commit->reason = receiver->direct.reason;
}

static void describe_consumer(Pmwal__Consumer *message, struct consumer *state, lsn_t durable)
{
    pmwal__consumer__init(message);
    message->application_name = state->identity.application_name;
    message->user = state->identity.user;
    message->address = state->identity.address;
    message->slot = state->slot;
    message->state = state->caught_up ? "streaming" : "catchup";
    message->timeline = state->timeline;
    message->sent_lsn = state->sent;
    message->write_lsn = state->write;
    message->flush_lsn = state->flush;
    message->replay_lsn = state->replay;
    message->lag_bytes = durable - min_u64(durable, state->write ? state->write : state->sent);
}

static bool describe_consumers(struct walsender *walsender, struct report *report,
                               struct error *err)
{
    Pmwal__Status *status = &report->status;
    size_t count;
    if (!walsender_consumers(walsender, &report->listed, &count, err))
        return false;
    report->consumers = calloc(count + 1, sizeof(Pmwal__Consumer));
    status->consumers = calloc(count + 1, sizeof(Pmwal__Consumer *));
    if (!report->consumers || !status->consumers)
        return fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        status->consumers[i] = &report->consumers[i];
        describe_consumer(status->consumers[i], &report->listed[count - 1 - i],
                          min_u64(status->durable_lsn, status->flushed_lsn));
    }
    status->n_consumers = count;
    return true;
}

static void describe_devices(const struct call *call, struct report *report)
{
    device_report(call->daemon ? call->daemon->device_watch : NULL, call->store, &report->devices);
    report->status.devices = report->devices.pointers;
    report->status.n_devices = report->devices.count;
    report->status.end_in_doubt = report->store.control.end_in_doubt != 0;
}

static bool describe_forwarding(const struct call *call, Pmwal__Forwarding *forwarding,
                                struct error *err)
{
    struct forward_queue queue;
    if (!store_forward_queue(call->store, UINT64_MAX, &queue, err))
        return false;
    pmwal__forwarding__init(forwarding);
    forwarding->waiting_files = queue.files;
    forwarding->waiting_bytes = queue.bytes;
    forwarding->lag_bytes = queue.wal_bytes;
    int64_t since = queue.oldest_time || !call->daemon ? queue.oldest_time : call->daemon->started;
    if ((queue.files > 0 || queue.wal_bytes > 0) && since > 0 && time(NULL) > since)
        forwarding->lag_seconds = (uint64_t)(time(NULL) - since);
    if (call->daemon) {
        forwarding->forwarded_files = call->daemon->forwarder->forwarded;
        forwarding->failures = call->daemon->forwarder->failures;
    }
    return true;
}

bool handle_status(const struct call *call, struct error *err)
{
    const struct admin_env *daemon = call->daemon;
    struct error note;
    CLEANUP(report_free) struct report *report = calloc(1, sizeof(*report));
    if (!report)
        return fail_memory(err);
    Pmwal__Status *status = &report->status;
    pmwal__status__init(status);
    if (daemon && daemon->receiver)
        receiver_status(daemon->receiver, &report->receiver);
    if (!describe_settings(call, report, err) || !describe_store(call, report, err) ||
        (daemon && !describe_consumers(daemon->walsender, report, err)))
        return false;
    status->state = !daemon ? "stopped" : report->store.control.retired ? "retired" : "archiving";
    if (daemon && daemon->receiver)
        describe_receiver(report);
    describe_problems(daemon, report);
    if (daemon)
        describe_protection(daemon->primary_watch, report);
    describe_devices(call, report);
    if (*call->settings->forward_command && describe_forwarding(call, &report->forwarding, &note))
        status->forwarding = &report->forwarding;
    report_offsite(call, status, &report->offsite, &report->notes);
    if (daemon && *call->settings->peers) {
        report_healing(daemon->healing, daemon->problems, &report->healing);
        status->healing = &report->healing.message;
    }
    if (!report_slots(call, &report->slots, &note))
        add_problem(&report->notes, "slots", &note);
    if (!status->end_unknown && !describe_losses(call, report, &note))
        add_problem(&report->notes, "inventory", &note);
    if (report_backups(call, status->end_unknown, &report->backups, &report->notes, &note))
        status->backups = &report->backups.message;
    else
        add_warning(&report->notes, "backups", &note);

    status->slots = report->slots.pointers;
    status->n_slots = report->slots.count;
    notes_attach(&report->notes, status);
    return call_reply(call, REPLY(STATUS, status, status), err);
}
