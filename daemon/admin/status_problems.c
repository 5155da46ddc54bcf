/* What a status says is wrong: the standing problems, a lack of protection, and lost WAL. */
#include "admin/status_report.h"
#include "config/redirect.h"
#include "jobs/primary_watch.h"
#include "store/inventory.h"
#include "store/refusal.h"
#include "wal/origin.h"

static void describe_topic(struct report *report, enum topic topic)
{
    if (topic_is_warning(topic)) {
        add_warning(&report->notes, topic_names[topic], &report->standing[topic]);
        return;
    }
    Pmwal__Problem *detail = &report->details[topic];
    pmwal__problem__init(detail);
    detail->topic = (char *)topic_names[topic];
    detail->message = report->standing[topic].message;
    detail->hint = report->standing[topic].hint;
    report->status.problem_details = report->detail_pointers;
    report->detail_pointers[report->status.n_problem_details++] = detail;
    add_problem(&report->notes, topic_names[topic], &report->standing[topic]);
}

void describe_problems(const struct admin_env *daemon, struct report *report)
{
    struct error note;
    if (!daemon) {
        error_set(&note, ERROR_OTHER, "the daemon is not running");
        add_problem(&report->notes, "daemon", &note);
    }
    if (!daemon && refusal_find(report->status.archive_dir, &report->standing[TOPIC_START])) {
        error_add_context(&report->standing[TOPIC_START], "its last start failed");
        describe_topic(report, TOPIC_START);
    }
    for (enum topic topic = 0; daemon && topic < TOPIC_COUNT; topic++)
        if (problem_get(daemon->problems, topic, &report->standing[topic]))
            describe_topic(report, topic);
    if (report->store.warning) {
        error_set(&note, ERROR_OTHER, "acknowledged WAL does not survive a power cut: %s",
                  report->store.warning);
        add_warning(&report->notes, "medium", &note);
    }
    if (wal_version_is_untested(report->store.control.server_version, &note))
        add_warning(&report->notes, "version", &note);
    if (daemon && live_settings_await_restart(daemon->settings, &note))
        add_warning(&report->notes, "settings", &note);
    if (daemon && redirect_is_active(daemon->settings, &note))
        add_warning(&report->notes, "redirect", &note);
}

void describe_protection(struct primary_watch *watch, struct report *report)
{
    struct watch_verdict verdict = primary_watch_verdict(watch);
    const struct protection *known = &verdict.protection;
    report->status.cannot_reconnect = *verdict.unreachable.message != '\0';
    if (report->status.cannot_reconnect)
        add_warning(&report->notes, "connection", &verdict.unreachable);
    if (*known->warning.message)
        add_warning(&report->notes, "protection", &known->warning);
    if (known->state == SYNC_UNKNOWN)
        return;
    pmwal__protection__init(report->status.protection = &report->protection);
    report->protection.synchronous = known->state == SYNC_IN_EFFECT;
    report->protection.potential = known->state == SYNC_POTENTIAL;
    if (known->needed == 0)
        return;
    pmwal__quorum_count__init(report->protection.quorum = &report->quorum);
    report->quorum.needed = (uint32_t)known->needed;
    report->quorum.listed = (uint32_t)known->listed;
    report->quorum.streaming = (uint32_t)known->streaming;
}

/* A gap may be one that the stream or the archiver is about to fill, so it is only a warning. */
static void note_loss(const struct call *call, struct report *report, const struct loss *loss,
                      const struct error *text)
{
    bool said = loss->kind == LOSS_END_IN_DOUBT && call->daemon; /* by the watch on the devices */
    if (!loss->accepted && !said)
        (loss->kind == LOSS_GAP ? add_warning : add_problem)(&report->notes, "losses", text);
}

bool describe_losses(const struct call *call, struct report *report, struct error *err)
{
    AUTO_INVENTORY struct inventory inventory = {0};
    Pmwal__Status *status = &report->status;
    if (!store_inventory(call->store, INVENTORY_LISTED, &inventory, err))
        return false;
    report->losses = calloc(inventory.losses.count + 1, sizeof(*report->losses));
    status->losses = calloc(inventory.losses.count + 1, sizeof(Pmwal__Loss *));
    if (!report->losses || !status->losses)
        return fail_memory(err);
    FOR_EACH (loss, &inventory.losses) {
        if (!loss_is_reported(loss))
            continue;
        struct error *text = &report->losses[status->n_losses].text;
        Pmwal__Loss *message = &report->losses[status->n_losses].message;
        loss_explain(loss, &inventory.cluster, text);
        note_loss(call, report, loss, text);
        *message = message_of_loss(loss);
        message->message = text->message;
        message->hint = text->hint;
        status->losses[status->n_losses++] = message;
    }
    return true;
}
