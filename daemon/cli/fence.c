/* pmwal fence and unfence. */
#include "cli/ask.h"

static void show_fence(const Pmwal__Reply *reply)
{
    const Pmwal__Fence *fence = reply->fence;
    printf("Fenced timeline %u and older. The final position is " LSN_FORMAT ", on timeline %u.\n",
           fence->fenced_timeline, LSN_ARGS(fence->final_lsn), fence->timeline);
}

static int run_fence(const struct invocation *call)
{
    Pmwal__FenceOrder order = PMWAL__FENCE_ORDER__INIT;
    AUTO_REPLY Pmwal__Reply *reply = NULL;
    struct error err;
    int timeline = 0;
    if (!option_number(call, "timeline", &timeline, &err))
        return command_usage_error(call, "%s", err.message);
    order.timeline = (uint32_t)timeline;
    int code = ask_and_keep(call, REQUEST(FENCE, fence, &order), PMWAL__REPLY__KIND_FENCE,
                            show_fence, &reply);
    if (code != EXIT_OK || !reply->fence->end_in_doubt)
        return code;
    error_set(&err, ERROR_DAMAGE,
              "the fence holds, but after an unsafe shutdown acknowledged commits may lie beyond "
              "that position");
    error_set_hint(&err, "Go by another daemon, or accept that with \"pmwal skip-gap\".");
    return command_fail(call, &err);
}

const struct command fence_command = {
    .name = "fence",
    .summary = "Stop acknowledging the current timeline, for good",
    .description =
        "Once it returns, a primary on the current timeline or an older one gets no further "
        "acknowledgement, across restarts too. It prints the final position: no acknowledged "
        "commit lies beyond it. Restores and standbys are still served, and a primary on a later "
        "timeline is acknowledged as usual. If an unsafe shutdown has put that position in doubt, "
        "it fences and then exits 1.\n"
        "Fence before you restore or promote, unless the old primary is certainly dead. `pmwal "
        "promote` does so itself. With `-D` or `-c` it also works while the daemon is down.",
    .example = "pmwal fence\n"
               "pmwal fence --server 'host=wal1 user=operator' --json",
    .takes = TAKES_STORE | TAKES_SERVER | TAKES_JSON,
    .options =
        (const struct command_option[]){
            {"timeline", 0, "N", "Fence up to this timeline in place of the current one.", NULL},
            {0},
        },
    .run = run_fence,
};

static int run_unfence(const struct invocation *call)
{
    return ask_and_confirm(call, EMPTY_REQUEST(UNFENCE, unfence), "No timeline is fenced.");
}

const struct command unfence_command = {
    .name = "unfence",
    .summary = "Lift the fence",
    .description = "Lets the fenced primary be acknowledged again, to call off a failover. Use it "
                   "only if no server was promoted or restored since the fence: that server would "
                   "lack the commits that follow.",
    .example = "pmwal unfence",
    .takes = TAKES_STORE | TAKES_SERVER,
    .run = run_unfence,
};
