/* pmwal slot list and drop. */
#include "base/text.h"
#include "cli/each.h"

static void show_slots(const struct task *task, const json_t *report)
{
    (void)task;
    const json_t *slot;
    size_t index;
    int width = (int)strlen("NAME");
    json_array_foreach (json_object_get(report, "slots"), index, slot)
        width = (int)max_u64(width, strlen(json_text_at(slot, "name")));
    printf("%-*s  %-9s  %-14s  %s\n", width, "NAME", "STATE", "KEEPS FROM", "XMIN");
    json_array_foreach (json_object_get(report, "slots"), index, slot) {
        const char *state = json_is_true(json_object_get(slot, "active")) ? "in use" : "idle";
        const char *start = json_text_at(slot, "restart_lsn");
        uint64_t xmin = (uint64_t)json_integer_at(slot, "xmin");
        printf("%-*s  %-9s  %-14s  %s\n", width, json_text_at(slot, "name"),
               json_is_true(json_object_get(slot, "temporary")) ? "temporary" : state,
               strcmp(start, format_lsn(0).text) != 0 ? start : "-",
               xmin ? format_number(xmin).text : "-");
    }
}

static int run_list(const struct invocation *call)
{
    return each_ask(call, EMPTY_REQUEST(SLOT_LIST, slot_list), PMWAL__REPLY__KIND_SLOTS,
                    show_slots);
}

const struct command slot_list_command = {
    .name = "slot list",
    .summary = "List the consumers' replication slots",
    .description = "These are the slots that standbys hold on pmwal, not pmwal's own on the "
                   "primary. A slot keeps WAL from being pruned, and its `xmin` holds back the "
                   "primary's vacuum, even while it is idle. Create one with the replication "
                   "command `CREATE_REPLICATION_SLOT name PHYSICAL RESERVE_WAL`. Without that last "
                   "word it keeps no WAL until its standby first connects." EACH_DESCRIPTION,
    .example = "pmwal slot list --json",
    .takes = TAKES_STORE | TAKES_SERVER | TAKES_SEVERAL | TAKES_JSON,
    .run = run_list,
};

static int run_drop(const struct invocation *call)
{
    Pmwal__SlotName slot = PMWAL__SLOT_NAME__INIT;
    slot.name = call->operands[0];
    return each_confirm(call, REQUEST(SLOT_DROP, slot_drop, &slot), "Dropped slot \"%s\".",
                        slot.name);
}

const struct command slot_drop_command = {
    .name = "slot drop",
    .operands = "NAME",
    .summary = "Drop a consumer's replication slot",
    .description = "Releases the WAL and the `xmin` that it held. A slot that is in use is "
                   "refused." EACH_DESCRIPTION,
    .example = "pmwal slot drop standby1",
    .takes = TAKES_STORE | TAKES_SERVER | TAKES_SEVERAL,
    .run = run_drop,
};
