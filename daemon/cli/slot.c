/* pmwal slot list and drop. */
#include "base/text.h"
#include "cli/ask.h"

static void show_slots(const Pmwal__Reply *reply)
{
    const Pmwal__Slots *slots = reply->slots;
    int width = (int)strlen("NAME");
    for (size_t i = 0; i < slots->n_slots; i++)
        width = (int)max_u64(width, strlen(slots->slots[i]->name));
    printf("%-*s  %-9s  %-14s  %s\n", width, "NAME", "STATE", "KEEPS FROM", "XMIN");
    for (size_t i = 0; i < slots->n_slots; i++) {
        const Pmwal__Slot *slot = slots->slots[i];
        const char *state = slot->active ? "in use" : "idle";
        printf("%-*s  %-9s  %-14s  %s\n", width, slot->name, slot->temporary ? "temporary" : state,
               slot->restart_lsn ? format_lsn(slot->restart_lsn).text : "-",
               slot->xmin ? format_number(slot->xmin).text : "-");
    }
}

static int run_list(const struct invocation *call)
{
    return ask_and_show(call, EMPTY_REQUEST(SLOT_LIST, slot_list), PMWAL__REPLY__KIND_SLOTS,
                        show_slots);
}

const struct command slot_list_command = {
    .name = "slot list",
    .summary = "List the consumers' replication slots",
    .description = "These are the slots that standbys hold on pmwal, not pmwal's own on the "
                   "primary. A slot keeps WAL from being pruned, and its `xmin` holds back the "
                   "primary's vacuum, even while it is idle. Create one as on PostgreSQL, with "
                   "`pg_receivewal --create-slot`.",
    .example = "pmwal slot list --json",
    .takes = TAKES_STORE | TAKES_SERVER | TAKES_JSON,
    .run = run_list,
};

static int run_drop(const struct invocation *call)
{
    Pmwal__SlotName slot = PMWAL__SLOT_NAME__INIT;
    slot.name = call->operands[0];
    return ask_and_confirm(call, REQUEST(SLOT_DROP, slot_drop, &slot), "Dropped slot \"%s\".",
                           slot.name);
}

const struct command slot_drop_command = {
    .name = "slot drop",
    .operands = "NAME",
    .summary = "Drop a consumer's replication slot",
    .description =
        "Releases the WAL and the `xmin` that it held. A slot that is in use is refused.",
    .example = "pmwal slot drop standby1",
    .takes = TAKES_STORE | TAKES_SERVER,
    .run = run_drop,
};
