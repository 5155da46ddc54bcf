/* pmwal fence and unfence. */

#include "quorum/fence.h"
#include "base/log.h"
#include "base/message_json.h"
#include "base/text.h"
#include "cli/ask.h"
#include "client/status.h"

#define DEFAULT_TIMEOUT_S 60

static void say_cluster(const Pmwal__Status *status)
{
    say("That is cluster %s, whose store is \"%s\".",
        *status->system_id ? status->system_id : "(not known yet)", status->archive_dir);
}

static bool host_has_several_clusters(void)
{
    AUTO_ARRAY struct cluster_names names = {0};
    struct error ignored;
    return clusters_list(&names, &ignored) && names.count > 1;
}

/* A fence stops every commit, so a person who has named no cluster may mean another. */
static bool confirm_default_cluster(const struct invocation *call, struct error *err)
{
    char answer[8] = "";
    if (call->server || option_given(call, "config") || option_given(call, "directory") ||
        !isatty(STDIN_FILENO) || !host_has_several_clusters())
        return true;
    print_escaped(stderr, path_format("This host has several clusters. Stop the commits of that "
                                      "in \"%s\", whose store is \"%s\"? [y/N] ",
                                      call->source.file, call->settings.archive_dir)
                              .text);
    if (fgets(answer, sizeof(answer), stdin) && rpmatch(answer) == 1)
        return true;
    fail(err, "nothing was fenced");
    return with_hint(err, "Name the cluster's settings file with -c.");
}

static void show_fence(const Pmwal__Reply *reply)
{
    const Pmwal__Fence *fence = reply->fence;
    printf("Fenced timeline %u and older. The final position is " LSN_FORMAT ", on timeline %u.\n",
           fence->fenced_timeline, LSN_ARGS(fence->final_lsn), fence->timeline);
}

/* Returns false if the daemon is known to be one of a quorum. The fence holds in any case. */
static bool describe_lone_daemon(const struct invocation *call, struct client *client)
{
    AUTO_REPLY Pmwal__Reply *reply = NULL;
    struct error err;
    if (!client_status(client, &reply, &err))
        return true;
    if (!call->json)
        say_cluster(reply->status);
    if (daemon_suffices(reply->status, &err))
        return true;
    log_message(LEVEL_WARNING,
                "%s. The primary may go on without it, or be on a timeline that "
                "it has not met. Give --server for each daemon.",
                err.message);
    return false;
}

/* Only the rest of a quorum could show that the tail is not stale. */
static bool finish_lone_fence(const struct invocation *call, const Pmwal__Fence *fence,
                              struct error *err)
{
    AUTO_CLIENT struct client client = client_for(call->server, &call->settings);
    client.timeout = 10 * NS_PER_S;
    bool suffices = describe_lone_daemon(call, &client) || option_given(call, "quorum");
    lsn_t flushed = flushed_end(fence->run, fence->flushed_lsn, fence->final_lsn);
    if (flushed == fence->final_lsn || fence->timeline > fence->fenced_timeline)
        return true;
    if (suffices)
        return daemon_release_tail(&client, fence->timeline, fence->final_lsn, err) ||
               explain_held_tail(err);
    log_message(LEVEL_WARNING,
                "standbys get its WAL only up to " LSN_FORMAT ", since the primary may have taken "
                "back the rest. To go by this daemon alone, give --quorum with its name.",
                LSN_ARGS(flushed));
    return true;
}

static int fence_one(const struct invocation *call, Pmwal__FenceOrder *order)
{
    AUTO_REPLY Pmwal__Reply *reply = NULL;
    struct error err;
    int code = ask_and_keep(call, REQUEST(FENCE, fence, order), PMWAL__REPLY__KIND_FENCE,
                            show_fence, &reply);
    if (code != EXIT_OK)
        return code;
    if (!finish_lone_fence(call, reply->fence, &err))
        return command_fail(call, &err);
    if (!reply->fence->end_in_doubt)
        return EXIT_OK;
    error_set(&err, ERROR_DAMAGE,
              "the fence holds, but after an unsafe shutdown acknowledged commits may lie beyond "
              "that position");
    error_set_hint(&err, "Go by another daemon, or accept that with \"pmwal skip-gap\".");
    return command_fail(call, &err);
}

/* ---- A quorum ---- */

static json_t *describe_daemon(const struct holder *holder, bool fenced)
{
    json_t *object = fenced ? message_to_json(&holder->member->reply->fence->base) : json_object();
    json_object_set_new(object, "server", json_text(holder->member->label.text));
    json_object_set_new(object, "application_name",
                        json_text(holder->status ? holder->status->application_name : NULL));
    json_object_set_new(object, "fenced", json_boolean(fenced));
    return object;
}

struct fence_report {
    bool quiet;
    json_t *daemons;
};

static void report_daemon(void *context, const struct holder *holder, bool fenced)
{
    const struct fence_report *report = context;
    json_array_append_new(report->daemons, describe_daemon(holder, fenced));
    if (fenced && !report->quiet)
        say("Fenced timeline %u on %s, which ends at " LSN_FORMAT " on timeline %u.",
            holder->member->reply->fence->fenced_timeline, holder->label,
            LSN_ARGS(holder->holding->end), holder->holding->timeline);
}

static bool fence_quorum(const struct invocation *call, Pmwal__FenceOrder *order, int timeout,
                         struct error *err)
{
    AUTO_AGREEMENT struct agreement agreement = {.rule = option_value(call, "quorum")};
    json_auto_t *daemons = json_array();
    agreement_init(&agreement, &call->daemons, &call->settings, timeout * NS_PER_S);
    if (!agreement_reach(&agreement, NULL, err)) {
        struct error cause = *err;
        error_add_context(err, "nothing was fenced");
        return with_hint(err,
                         "%s To fence regardless, take one daemon at a time, with --server and "
                         "--timeline.",
                         cause.hint);
    }
    if (!agreement_fence(&agreement, order, report_daemon,
                         &(struct fence_report){call->json, daemons}, err))
        return false;
    const struct holder *source = agreement.source;
    if (call->json) {
        json_t *result = describe_daemon(source, true);
        json_object_set(result, "daemons", daemons);
        print_json(result);
        return true;
    }
    FOR_EACH_HOLDER (holder, &agreement)
        if (holder_has_stale_tail(&agreement, holder))
            holder_say_stale(holder);
    show_fence(source->member->reply);
    if (source->holding->timeline <= order->timeline)
        say("Every acknowledged commit is on %s.", source->label);
    say_cluster(source->status);
    return true;
}

static int run_fence(const struct invocation *call)
{
    Pmwal__FenceOrder order = PMWAL__FENCE_ORDER__INIT;
    struct error err;
    int timeline = 0;
    int timeout = DEFAULT_TIMEOUT_S;
    if (!option_number(call, "timeline", &timeline, &err) ||
        !option_number(call, "timeout", &timeout, &err))
        return command_usage_error(call, "%s", err.message);
    order.timeline = (uint32_t)timeline;
    order.hold_tail = true;
    if (!confirm_default_cluster(call, &err))
        return command_fail(call, &err);
    if (call->daemons.count == 1)
        return fence_one(call, &order);
    return fence_quorum(call, &order, timeout, &err) ? EXIT_OK : command_fail(call, &err);
}

const struct command fence_command = {
    .name = "fence",
    .summary = "Stop acknowledging the current timeline, for good",
    .description =
        "Once it returns, a primary on the current timeline or an older one gets no further "
        "acknowledgement, across restarts too. It prints the final position: no acknowledged "
        "commit lies beyond it. Restores and standbys are still served, now with the WAL "
        "that the primary had not flushed, and a primary on a later "
        "timeline is acknowledged as usual. If an unsafe shutdown has put that position in doubt, "
        "it fences and then exits 1.\n"
        "With several daemons, it fences on each the newest timeline that any has met, and names "
        "the one that has every acknowledged commit. If they disagree, or too few answer, it "
        "refuses.\n"
        "Fence before you restore or promote, unless the old primary is certainly dead. `pmwal "
        "promote` does so itself. With `-D` or `-c` it also works while the daemon is down.",
    .example = "pmwal fence\n"
               "pmwal fence --server wal1 --server wal2 --server wal3 --json",
    .takes = TAKES_STORE | TAKES_SERVER | TAKES_JSON | TAKES_SEVERAL | TAKES_PEERS,
    .options =
        (const struct command_option[]){
            {"timeline", 0, "N", "Fence up to this timeline in place of the current one.", NULL},
            QUORUM_OPTION,
            {"timeout", 0, "SECONDS",
             "How long each of several daemons may take. The default is 60.", NULL},
            {0},
        },
    .run = run_fence,
};

static int run_unfence(const struct invocation *call)
{
    AUTO_GROUP struct group group;
    int code = EXIT_OK;
    group_init(&group, &call->daemons, &call->settings,
               call->daemons.count > 1 ? DEFAULT_TIMEOUT_S * NS_PER_S : 0);
    group_ask(&group, EMPTY_REQUEST(UNFENCE, unfence), PMWAL__REPLY__KIND__NOT_SET, NULL, NULL);
    FOR_EACH_MEMBER (member, &group) {
        if (member->answered && group.count > 1)
            say("Lifted any fence on %s.", member->label.text);
        if (member->answered)
            continue;
        if (group.count > 1)
            error_add_context(&member->error, "%s may still be fenced", member->label.text);
        code = command_fail(call, &member->error);
    }
    if (code == EXIT_OK)
        say("No timeline is fenced now.");
    return code;
}

const struct command unfence_command = {
    .name = "unfence",
    .summary = "Lift the fence",
    .description =
        "Lets the fenced primary be acknowledged again, and any standby be promoted, to call off a "
        "failover. Use it only if no promotion is under way, and no server was promoted or "
        "restored since the fence: that server would lack the commits that follow.",
    .example = "pmwal unfence",
    .takes = TAKES_STORE | TAKES_SERVER | TAKES_SEVERAL | TAKES_PEERS,
    .run = run_unfence,
};
