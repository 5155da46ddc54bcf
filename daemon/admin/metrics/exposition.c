#include "admin/metrics/exposition.h"

#include <assert.h>

#include "base/json.h"
#include "store/losses.h"
#include "walreceiver/receiver.h"

struct metric {
    const char *name; /* without the prefix pmwal_ */
    const char *type;
    const char *help;
    /* A path of fields of the status. A metric is left out while a message on it is absent. */
    const char *field;
    /* Writes the samples, if the field is not simply the value. */
    void (*write)(FILE *out, const struct metric *metric, const Pmwal__Status *status);
};

static const void *find_field(const ProtobufCMessage *message, const char *path,
                              const ProtobufCFieldDescriptor **field)
{
    char name[64];
    size_t length = strcspn(path, ".");
    snprintf(name, sizeof(name), "%.*s", (int)length, path);
    *field = protobuf_c_message_descriptor_get_field_by_name(message->descriptor, name);
    assert(*field);
    const void *value = (const char *)message + (*field)->offset;
    if ((*field)->type == PROTOBUF_C_TYPE_MESSAGE)
        value = *(const ProtobufCMessage *const *)value;
    return path[length] && value ? find_field(value, path + length + 1, field) : value;
}

static bool find_number(const ProtobufCMessage *message, const char *path, uint64_t *number)
{
    const ProtobufCFieldDescriptor *field;
    const void *value = find_field(message, path, &field);
    if (!value)
        return false;
    bool narrow = field->type == PROTOBUF_C_TYPE_UINT32 || field->type == PROTOBUF_C_TYPE_BOOL;
    *number = narrow ? *(const uint32_t *)value : *(const uint64_t *)value;
    return true;
}

static void write_label_value(FILE *out, const char *text)
{
    json_auto_t *utf8 = json_text(text);
    for (const char *c = json_string_value(utf8); c && *c; c++)
        if (*c == '\n')
            fputs("\\n", out);
        else
            fprintf(out, "%s%c", *c == '"' || *c == '\\' ? "\\" : "", *c);
}

#define LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* The labels are names and values in turn, or NULL. */
static void write_sample(FILE *out, const struct metric *metric, const char *const *labels,
                         uint64_t value)
{
    fprintf(out, "pmwal_%s", metric->name);
    for (size_t i = 0; labels && labels[i]; i += 2) {
        fprintf(out, "%c%s=\"", i ? ',' : '{', labels[i]);
        write_label_value(out, labels[i + 1]);
        fputs(labels[i + 2] ? "\"" : "\"}", out);
    }
    fprintf(out, " %" PRIu64 "\n", value);
}

static void write_number(FILE *out, const struct metric *metric, const Pmwal__Status *status)
{
    uint64_t number;
    if (find_number(&status->base, metric->field, &number))
        write_sample(out, metric, NULL, number);
}

/* For a time, or an interval, that is 0 for none. */
static void write_if_set(FILE *out, const struct metric *metric, const Pmwal__Status *status)
{
    uint64_t number;
    if (find_number(&status->base, metric->field, &number) && number != 0)
        write_sample(out, metric, NULL, number);
}

static void write_milliseconds(FILE *out, const struct metric *metric, const Pmwal__Status *status)
{
    uint64_t number;
    if (find_number(&status->base, metric->field, &number))
        fprintf(out, "pmwal_%s %.3f\n", metric->name, (double)number / 1000);
}

static void write_count(FILE *out, const struct metric *metric, const Pmwal__Status *status)
{
    const ProtobufCFieldDescriptor *field;
    find_field(&status->base, metric->field, &field);
    write_sample(out, metric, NULL,
                 *(const size_t *)((const char *)status + field->quantifier_offset));
}

static void write_histogram(FILE *out, const struct metric *metric, const Pmwal__Status *status)
{
    const ProtobufCFieldDescriptor *field;
    const Pmwal__Latencies *times = find_field(&status->base, metric->field, &field);
    uint64_t count = 0;
    if (!times || times->n_buckets == 0)
        return;
    for (size_t i = 0; i < times->n_buckets; i++) {
        char bound[32] = "+Inf";
        if (i + 1 < times->n_buckets)
            snprintf(bound, sizeof(bound), "%.9g", (double)((uint64_t)1 << i) / 1e6);
        count += times->buckets[i];
        fprintf(out, "pmwal_%s_bucket{le=\"%s\"} %" PRIu64 "\n", metric->name, bound, count);
    }
    fprintf(out, "pmwal_%s_sum %.9f\n", metric->name, (double)times->total_ns / NS_PER_S);
    fprintf(out, "pmwal_%s_count %" PRIu64 "\n", metric->name, count);
}

static void write_info(FILE *out, const struct metric *metric, const Pmwal__Status *status)
{
    write_sample(out, metric,
                 LABELS("version", status->version, "system_id", status->system_id, "persist",
                        status->persist, "application_name", status->application_name),
                 1);
}

static void write_states(FILE *out, const struct metric *metric, const Pmwal__Status *status)
{
    for (int i = 0; i <= RECEIVER_RETIRED + 1; i++) {
        const char *state = i <= RECEIVER_RETIRED ? receiver_state_names[i] : "archiving";
        write_sample(out, metric, LABELS("state", state), strcmp(state, status->state) == 0);
    }
}

static void write_lag(FILE *out, const struct metric *metric, const Pmwal__Status *status)
{
    write_sample(out, metric, NULL,
                 status->primary_lsn - min_u64(status->primary_lsn, status->acked_lsn));
}

static void write_direct_commit(FILE *out, const struct metric *metric, const Pmwal__Status *status)
{
    const Pmwal__DirectCommit *direct = status->direct_commit;
    if (direct)
        write_sample(
            out, metric,
            LABELS("mode", direct->mode, "sender", direct->sender, "reason", direct->reason), 1);
}

static void write_unflushed(FILE *out, const struct metric *metric, const Pmwal__Status *status)
{
    write_sample(out, metric, NULL,
                 status->durable_lsn - min_u64(status->durable_lsn, status->flushed_lsn));
}

static void write_abandoned(FILE *out, const struct metric *metric, const Pmwal__Status *status)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < status->n_losses; i++) {
        const Pmwal__Loss *loss = status->losses[i];
        if (strcmp(loss->kind, loss_names[LOSS_ABANDONED]) == 0)
            bytes += loss->to_lsn - loss->from_lsn;
    }
    write_sample(out, metric, NULL, bytes);
}

/* Standbys often share a name, and Prometheus refuses a repeated series. The worst one counts. */
static void write_consumer_lags(FILE *out, const struct metric *metric, const Pmwal__Status *status)
{
    for (size_t i = 0; i < status->n_consumers; i++) {
        const char *name = status->consumers[i]->application_name;
        uint64_t lag = 0;
        bool first = true;
        for (size_t j = 0; j < status->n_consumers; j++)
            if (strcmp(status->consumers[j]->application_name, name) == 0) {
                first &= j >= i;
                lag = max_u64(lag, status->consumers[j]->lag_bytes);
            }
        if (first)
            write_sample(out, metric, LABELS("application_name", name), lag);
    }
}

static void write_slots(FILE *out, const struct metric *metric, const Pmwal__Status *status)
{
    for (size_t i = 0; i < status->n_slots; i++) {
        lsn_t restart = status->slots[i]->restart_lsn;
        write_sample(out, metric, LABELS("slot", status->slots[i]->name),
                     restart && restart < status->durable_lsn ? status->durable_lsn - restart : 0);
    }
}

/* The field is a device's. One that is unknown has no sample. */
static void write_devices(FILE *out, const struct metric *metric, const Pmwal__Status *status)
{
    uint64_t number;
    for (size_t i = 0; i < status->n_devices; i++)
        if (find_number(&status->devices[i]->base, metric->field, &number) && (int64_t)number >= 0)
            write_sample(out, metric, LABELS("path", status->devices[i]->path), number);
}

static const struct metric metrics[] = {
    {"info", "gauge", "Always 1. Its labels describe the daemon.", NULL, write_info},
    {"state", "gauge", "1 for the daemon's state, and 0 for the others.", NULL, write_states},
    {"problems", "gauge", "Problems that stand now.", "problems", write_count},
    {"warnings", "gauge", "Warnings that stand now.", "warnings", write_count},
    {"power_safe", "gauge", "1 if acknowledged WAL survives a power cut.", "power_safe"},
    {"synchronous", "gauge", "1 if commits wait for this daemon. Absent while that is unknown.",
     "protection.synchronous"},
    {"potential", "gauge", "1 if they would only after another standby has left.",
     "protection.potential"},
    {"quorum_needed", "gauge", "Standbys that must acknowledge a commit.",
     "protection.quorum.needed"},
    {"quorum_listed", "gauge", "Standbys in `synchronous_standby_names`.",
     "protection.quorum.listed"},
    {"quorum_streaming", "gauge", "Those of them that stream.", "protection.quorum.streaming"},
    {"cannot_reconnect", "gauge", "1 while it streams, but a new connection to the primary fails.",
     "cannot_reconnect"},
    {"timeline", "gauge", "The timeline of the newest WAL.", "timeline"},
    {"primary_lsn_bytes", "gauge", "The end of the primary's WAL, as it last said.", "primary_lsn"},
    {"received_lsn_bytes", "gauge", "The end of the WAL received.", "received_lsn"},
    {"durable_lsn_bytes", "gauge", "The end of checked and durable WAL.", "durable_lsn"},
    {"acked_lsn_bytes", "gauge", "The position last acknowledged.", "acked_lsn"},
    {"drained_lsn_bytes", "gauge", "Where the ring starts: older WAL is archived.", "drained_lsn"},
    {"lag_bytes", "gauge", "WAL that the primary has and pmwal has not acknowledged.", NULL,
     write_lag},
    {"direct_commit_info", "gauge",
     "Always 1. Its labels give the path of commits, and why it is not the fastest.", NULL,
     write_direct_commit},
    {"flushed_lsn_bytes", "gauge", "How far the primary is known to have flushed.", "flushed_lsn"},
    {"unflushed_bytes", "gauge", "Stored WAL beyond that, which the primary may take back.", NULL,
     write_unflushed},
    {"tails_taken_back_total", "counter", "Unflushed tails that were cut after a primary's crash.",
     "counters.tails_taken_back"},
    {"received_bytes_total", "counter", "WAL received.", "counters.received_bytes"},
    {"acks_total", "counter", "Acknowledgements sent.", "counters.acks"},
    {"connections_total", "counter", "Connections made to the primary.", "counters.connections"},
    {"errors_total", "counter", "Failures to connect, receive or store.", "counters.errors"},
    {"persist_duration_seconds", "histogram", "The time to make a batch durable.",
     "counters.persist_latency", write_histogram},
    {"ack_duration_seconds", "histogram", "The time from reading a batch to acknowledging it.",
     "counters.ack_latency", write_histogram},
    {"ring_size_bytes", "gauge", "The ring's room for WAL.", "ring_bytes"},
    {"ring_used_bytes", "gauge", "WAL in the ring.", "ring_used_bytes"},
    {"device_bad_blocks", "gauge", "Bad blocks that the device lists inside a copy of the ring.",
     "bad_blocks", write_devices},
    {"device_cleared_blocks_total", "counter", "Bad blocks that were cleared.", "cleared_blocks",
     write_devices},
    {"device_unsafe_shutdowns_total", "counter", "Unsafe shutdowns in the device's life.",
     "unsafe_shutdowns", write_devices},
    {"end_in_doubt", "gauge", "1 while an unsafe shutdown may have cost acknowledged commits.",
     "end_in_doubt"},
    {"abandoned_bytes", "gauge", "WAL that a promotion has abandoned, until `skip-gap` accepts it.",
     NULL, write_abandoned},
    {"archive_files", "gauge", "Files in the archive.", "archive_files"},
    {"archive_size_bytes", "gauge", "The archive's size on disk.", "archive_bytes"},
    {"archive_free_bytes", "gauge", "Free space on the archive's file system.",
     "archive_free_bytes"},
    {"archive_capacity_bytes", "gauge", "That file system's size.", "archive_capacity_bytes"},
    {"backups", "gauge", "Base backups that the store knows.", "backups.count"},
    {"backup_bytes", "gauge", "The size on disk of those that pmwal took.", "backups.stored_bytes"},
    {"backup_expected", "gauge", "1 if a setting asks for backups, or keeps WAL by them.",
     "backups.expected"},
    {"backup_interval_seconds", "gauge", "`backup_interval`, if it is set.",
     "backups.interval_seconds", write_if_set},
    {"last_backup_timestamp_seconds", "gauge",
     "When the newest backup that can restore the last commit ended. Absent without one.",
     "backups.last_time", write_if_set},
    {"last_rehearsal_timestamp_seconds", "gauge", "When a restore was last rehearsed.",
     "backups.last_rehearsal.time"},
    {"last_rehearsal_succeeded", "gauge", "1 if that rehearsal succeeded.",
     "backups.last_rehearsal.succeeded"},
    {"last_rehearsal_duration_seconds", "gauge", "How long it took.",
     "backups.last_rehearsal.duration_ms", write_milliseconds},
    {"forward_waiting_files", "gauge", "Files that `forward_command` has yet to take.",
     "forwarding.waiting_files"},
    {"forward_lag_seconds", "gauge", "How far it trails, the ring included.",
     "forwarding.lag_seconds"},
    {"forward_lag_bytes", "gauge", "The same in WAL.", "forwarding.lag_bytes"},
    {"forward_files_total", "counter", "Files forwarded.", "forwarding.forwarded_files"},
    {"forward_failures_total", "counter", "Failures of `forward_command`.", "forwarding.failures"},
    {"offsite_lag_seconds", "gauge", "How far the off-site copy trails, the ring included.",
     "offsite.lag_seconds"},
    {"offsite_lag_bytes", "gauge", "The same in WAL.", "offsite.lag_bytes"},
    {"offsite_late_seconds", "gauge", "A longer lag is a problem. It follows `offsite_interval`.",
     "offsite.late_seconds"},
    {"offsite_waiting_backups", "gauge", "Backups that have yet to be sent off-site.",
     "offsite.waiting_backups"},
    {"offsite_sent_bytes_total", "counter", "Sent off-site, apart from backups.",
     "offsite.sent_bytes"},
    {"offsite_failures_total", "counter", "Failed attempts to send WAL off-site.",
     "offsite.failures"},
    {"heal_usable_peers", "gauge", "Peers that answer, and have WAL of this cluster.",
     "healing.usable_peers"},
    {"heal_remaining_bytes", "gauge", "WAL that the current fetch from a peer has yet to bring.",
     "healing.remaining_bytes"},
    {"heal_blocked", "gauge", "1 while something cannot be fetched from any peer.",
     "healing.blocked"},
    {"heal_files_total", "counter", "Files fetched from peers.", "healing.fetched_files"},
    {"heal_bytes_total", "counter", "WAL fetched from peers.", "healing.fetched_bytes"},
    {"heal_failures_total", "counter", "Tries at healing that failed.", "healing.failures"},
    {"consumers", "gauge", "Standbys and other clients that stream from pmwal.", "consumers",
     write_count},
    {"consumer_lag_bytes", "gauge", "WAL that consumers of this name have yet to write.", NULL,
     write_consumer_lags},
    {"slot_retained_bytes", "gauge", "WAL that a consumer's slot keeps.", NULL, write_slots},
};

void metrics_write(FILE *out, const Pmwal__Status *status)
{
    for (const struct metric *metric = metrics; metric < metrics + COUNT_OF(metrics); metric++) {
        fprintf(out, "# HELP pmwal_%s %s\n", metric->name, metric->help);
        fprintf(out, "# TYPE pmwal_%s %s\n", metric->name, metric->type);
        (metric->write ? metric->write : write_number)(out, metric, status);
    }
}

void metrics_describe(FILE *out)
{
    for (const struct metric *metric = metrics; metric < metrics + COUNT_OF(metrics); metric++)
        fprintf(out, "| `pmwal_%s` | %s | %s |\n", metric->name, metric->type, metric->help);
}
