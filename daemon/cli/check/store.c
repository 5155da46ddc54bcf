/* What the daemon and its store say of themselves. */
#include "base/text.h"
#include "cli/check/check.h"
#include "client/status.h"
#include "store/losses.h"

#define FORWARD_LAG_LIMIT_S 900
/* Below a twentieth of the file system, and below this, free space is short. */
#define AMPLE_SPACE (16 * GIB)

/* Among several, check_quorum decides whether commits can do without one. But a refusal may mean
 * that the others follow the wrong history. */
static void check_daemon(struct findings *findings, const Pmwal__Status *status, bool several)
{
    enum severity outage =
        several && strcmp(status->state, "refused") != 0 ? SEVERITY_WARNING : SEVERITY_CRITICAL;
    if (status_is_stopped(status)) {
        found(findings, "daemon", outage, "pmwal is not running");
        fix_by(findings, "Start it, as with: systemctl start pmwal");
        check_problems(findings, status, outage);
        return;
    }
    bool working = status_is_working(status);
    found(findings, "daemon", working ? SEVERITY_OK : outage, "pmwal %s is in state %s%s",
          status->version, status->state, working ? "" : ", and acknowledges nothing");
    if (!working)
        fix_by(findings, "Fix the problem below. The manual's operations.md explains each state.");
    if (!*status->application_name && status->n_ring_paths > 0) {
        found(findings, "stream", SEVERITY_NOTE,
              "this store used to stream, and commits hang if the primary still waits for it");
        fix_by(findings,
               "On the primary, take pmwal out of synchronous_standby_names, and drop its slot.");
    }
    check_problems(findings, status, outage);
}

static void check_medium(struct findings *findings, const Pmwal__Status *status)
{
    if (!status->power_safe) {
        found(findings, "medium", SEVERITY_CRITICAL,
              "acknowledged WAL does not survive a power cut, with persist = %s", status->persist);
        fix_by(findings,
               "Set persist = auto, keep the ring and the archive off tmpfs and "
               "overlayfs, leave PMEM_IS_PMEM_FORCE and PMEM_NO_FLUSH unset, and restart pmwal.");
    } else if (status->n_ring_paths > 0 && !status_is_stopped(status)) {
        found(findings, "medium", SEVERITY_OK, "the ring survives a power cut, with persist = %s",
              status->persist);
    }
}

static void check_placement(struct findings *findings, const Pmwal__Status *status)
{
    char *const *rings = status->ring_paths;
    if (status->n_ring_paths == 2 && same_disk(rings[0], rings[1])) {
        found(findings, "placement", SEVERITY_WARNING, "the ring and its mirror are on one device");
        fix_by(findings, "Put mirror_ring_path on another device, and restart pmwal.");
    }
    if (status->n_ring_paths > 0 && same_disk(rings[0], status->archive_dir)) {
        found(findings, "placement", SEVERITY_NOTE,
              "the ring and the archive are on one device, so archiving can delay commits");
        fix_by(findings, "Put ring_path on a device of its own, and restart pmwal.");
    } else if (status->n_ring_paths > 0) {
        found(findings, "placement", SEVERITY_OK,
              "the ring and the archive are on different devices");
    }
}

static void check_space(struct findings *findings, const Pmwal__Status *status)
{
    uint64_t room = status->archive_free_bytes;
    uint64_t capacity = status->archive_capacity_bytes;
    enum severity severity = SEVERITY_OK;
    if (capacity == 0)
        return; /* the file system does not say */
    if (room < 2 * max_u64(status->segment_size, MIB))
        severity = SEVERITY_CRITICAL;
    else if (room < max_u64(status->ring_bytes, min_u64(capacity / 20, AMPLE_SPACE)))
        severity = SEVERITY_WARNING;
    found(findings, "space", severity, "the archive's file system has %s of %s free",
          format_size(room).text, format_size(capacity).text);
    if (severity != SEVERITY_OK)
        fix_by(findings, "Free some space, as with pmwal archive-cleanup, or set retain_time. "
                         "Once archive and ring are full, commits wait.");
}

static bool report_gap(void *context, const Pmwal__Reply *reply, struct error *err)
{
    (void)err;
    struct findings *findings = context;
    if (reply->kind_case != PMWAL__REPLY__KIND_MISSING_RANGE)
        return true;
    const Pmwal__MissingRange *gap = reply->missing_range;
    found(findings, "gaps", gap->accepted ? SEVERITY_NOTE : SEVERITY_CRITICAL,
          "WAL from %s to %s is missing%s, and no older base backup can be restored past it",
          gap->first_file, gap->last_file, gap->accepted ? ", as skip-gap accepted" : "");
    fix_by(findings, "Supply those files with pmwal archive-push. Or take a new base backup, and "
                     "remove the WAL before it with pmwal archive-cleanup.");
    return true;
}

static bool check_gaps(struct findings *findings, struct client *client)
{
    struct exchange exchange = {.on_reply = report_gap, .context = findings};
    struct error err;
    size_t before = findings->count;
    bool listed = client_call(client, EMPTY_REQUEST(LIST, list), &exchange, &err);
    if (!listed && strstr(err.message, "needs the role")) {
        found(findings, "gaps", SEVERITY_NOTE, "a missing file would go unseen: %s", err.message);
        fix_by(findings, "Check as a user with the role \"read\".");
    } else if (!listed) {
        found(findings, "gaps", SEVERITY_UNKNOWN, "%s", err.message);
        fix_by(findings, "%s", err.hint[0] ? err.hint : "Run pmwal verify.");
    } else if (findings->count == before) {
        found(findings, "gaps", SEVERITY_OK, "the stored WAL has no gap");
    }
    return listed;
}

/* Gaps come from the list, which also sees missing files. A doubt is reported with the devices. */
static void check_losses(struct findings *findings, const Pmwal__Status *status, bool listed)
{
    for (size_t i = 0; i < status->n_losses; i++) {
        const Pmwal__Loss *loss = status->losses[i];
        if ((strcmp(loss->kind, loss_names[LOSS_GAP]) == 0 && (listed || loss->accepted)) ||
            strcmp(loss->kind, loss_names[LOSS_END_IN_DOUBT]) == 0)
            continue;
        found(findings, "losses", SEVERITY_CRITICAL, "%s", loss->message);
        fix_by(findings, "%s", loss->hint);
    }
}

static void check_forwarding(struct findings *findings, const Pmwal__Forwarding *forwarding)
{
    bool late = forwarding->lag_seconds > FORWARD_LAG_LIMIT_S;
    found(findings, "forward", late ? SEVERITY_WARNING : SEVERITY_OK,
          "files waiting for forward_command: %" PRIu64
          "; with the ring, it trails by %s and %" PRIu64 " s",
          forwarding->waiting_files, format_size(forwarding->lag_bytes).text,
          forwarding->lag_seconds);
    if (late && forwarding->waiting_files == 0)
        fix_by(findings, "It gets only finished segments. Set archive_timeout, or use offsite.");
    else if (late)
        fix_by(findings, "Look in pmwal's log for failures, or make forward_command faster.");
}

void check_store(struct checkup *checkup)
{
    struct findings *findings = &checkup->findings;
    const Pmwal__Status *status = checkup->status;
    check_daemon(findings, status, checkup_is_of_several(checkup));
    check_medium(findings, status);
    check_devices(findings, status);
    if (checkup->local)
        check_placement(findings, status);
    check_space(findings, status);
    check_losses(findings, status, check_gaps(findings, checkup->client));
    if (status->forwarding)
        check_forwarding(findings, status->forwarding);
    if (status->offsite)
        check_offsite(findings, status->offsite);
    if (status->backups)
        check_backups(findings, status->backups);
}
