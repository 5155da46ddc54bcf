/* What handle_status.c and status_problems.c share. */
#pragma once

#include "admin/backup_report.h"
#include "admin/handlers.h"
#include "admin/healing.h"
#include "admin/notes.h"
#include "admin/offsite_report.h"
#include "base/message.h"
#include "base/text.h"
#include "jobs/device_watch.h"

struct described_loss {
    Pmwal__Loss message;
    struct error text;
};

/* A status, and all that it points to. */
struct report {
    Pmwal__Status status;
    struct store_status store;
    struct receiver_status receiver;
    struct short_text system_id;
    struct store_id_text store_id;
    char *primary_conninfo;
    char *ring_paths[RING_COPIES_MAX];
    Pmwal__DirectCommit direct_commit;
    Pmwal__Counters counters;
    Pmwal__Latencies latencies[2];
    Pmwal__Forwarding forwarding;
    Pmwal__Promise promise;
    struct quorum_end_list quorum_ends;
    struct healing_report healing;
    struct device_report devices;
    struct slot_report slots;
    struct backup_report backups;
    struct offsite_report offsite;
    struct consumer *listed;
    Pmwal__Consumer *consumers;
    struct described_loss *losses;
    Pmwal__Protection protection;
    Pmwal__QuorumCount quorum;
    struct notes notes;
    struct error standing[TOPIC_COUNT];
    Pmwal__Problem details[TOPIC_COUNT];
    Pmwal__Problem *detail_pointers[TOPIC_COUNT];
};

/* status_problems.c. These need the store's status in the report. The daemon is NULL while it is
 * down. */
void describe_problems(const struct admin_env *daemon, struct report *report);
void describe_protection(struct primary_watch *watch, struct report *report);
bool describe_losses(const struct call *call, struct report *report, struct error *err);
