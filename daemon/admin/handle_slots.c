#include "admin/handlers.h"

/* The daemon's slots or, while it is down, those in the store, which the caller then closes. */
static struct slots *slots_of(const struct call *call, struct slots **stored, struct error *err)
{
    if (call->daemon)
        return walsender_slots(call->daemon->walsender);
    return slots_open(call->settings->archive_dir, stored, err) ? *stored : NULL;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct slot *)a)->record.name, ((const struct slot *)b)->record.name);
}

bool report_slots(const struct call *call, struct slot_report *report, struct error *err)
{
    AUTO_SLOTS struct slots *stored = NULL;
    struct slots *slots = slots_of(call, &stored, err);
    report->count = slots ? slots_list(slots, report->list) : 0;
    qsort(report->list, report->count, sizeof(struct slot), compare_names);
    for (size_t i = 0; i < report->count; i++) {
        struct slot *slot = &report->list[i];
        Pmwal__Slot *message = report->pointers[i] = &report->messages[i];
        pmwal__slot__init(message);
        message->name = slot->record.name;
        message->temporary = slot->temporary;
        message->active = slot->owner != NULL;
        message->restart_lsn = slot->record.restart_lsn;
        message->xmin = slot->record.feedback.xmin;
        message->catalog_xmin = slot->record.feedback.catalog_xmin;
    }
    return slots != NULL;
}

bool handle_slot_list(const struct call *call, struct error *err)
{
    struct slot_report report;
    Pmwal__Slots slots = PMWAL__SLOTS__INIT;
    if (!report_slots(call, &report, err))
        return false;
    slots.slots = report.pointers;
    slots.n_slots = report.count;
    return call_reply(call, REPLY(SLOTS, slots, &slots), err);
}

bool handle_slot_drop(const struct call *call, struct error *err)
{
    AUTO_SLOTS struct slots *stored = NULL;
    struct slots *slots = slots_of(call, &stored, err);
    if (!slots || !slots_drop(slots, call->request->slot_drop->name, NULL, err))
        return false;
    if (call->daemon)
        walsender_relay_feedback(call->daemon->walsender);
    return true;
}
