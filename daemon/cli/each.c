#include "cli/each.h"

#include <stdarg.h>

#include "base/message_json.h"
#include "base/text.h"
#include "client/group.h"

struct round {
    const struct task *task;
    struct group group;
    json_t *reports[DAEMONS_MAX];
};

static void round_close(struct round *round)
{
    for (size_t i = 0; i < round->group.count; i++)
        json_decref(round->reports[i]);
    group_close(&round->group);
}

static bool run_task(struct member *member, void *context, struct error *err)
{
    struct round *round = context;
    json_t *report = round->reports[member - round->group.members];
    return report ? round->task->run(round->task, &member->client, report, err) : fail_memory(err);
}

static void show_report(const struct round *round, const struct member *member, json_t *report)
{
    const struct task *task = round->task;
    if (task->call->json && round->group.count == 1)
        print_json(json_incref(report));
    if (task->call->json || !task->show)
        return;
    if (round->group.count > 1)
        say("== %s ==", member->label.text);
    task->show(task, report);
}

int each_daemon(const struct task *task)
{
    const struct invocation *call = task->call;
    CLEANUP(round_close) struct round round = {.task = task};
    json_auto_t *entries = json_array();
    int code = EXIT_OK;
    group_init(&round.group, &call->daemons, &call->settings, 0);
    for (size_t i = 0; i < round.group.count; i++)
        round.reports[i] = json_object();
    group_run(&round.group, run_task, NULL, &round);

    FOR_EACH_MEMBER (member, &round.group) {
        json_t *report = member->answered ? round.reports[member - round.group.members] : NULL;
        json_array_append_new(
            entries, json_pack("{so so sO?}", "server", json_text(member->label.text), "error",
                               json_text(report ? NULL : member->error.message), "report", report));
        if (report) {
            show_report(&round, member, report);
            code = !task->is_good || task->is_good(report) ? code : EXIT_FAILED;
            continue;
        }
        if (round.group.count > 1)
            error_add_context(&member->error, "%s", member->label.text);
        code = command_fail(call, &member->error);
    }
    if (call->json && round.group.count > 1)
        print_json(json_pack("{sO}", "daemons", entries));
    return code;
}

struct question {
    const Pmwal__Request *request;
    Pmwal__Reply__KindCase kind;
    char confirmation[1024];
};

static bool ask(const struct task *task, struct client *client, json_t *report, struct error *err)
{
    const struct question *question = task->context;
    AUTO_REPLY Pmwal__Reply *reply = NULL;
    if (question->kind == PMWAL__REPLY__KIND__NOT_SET)
        return client_call(client, question->request, NULL, err);
    if (!client_ask(client, question->request, question->kind, &reply, err))
        return false;
    json_auto_t *wrapped = message_to_json(&reply->base);
    return json_object_update(report, json_object_iter_value(json_object_iter(wrapped))) == 0 ||
           fail_memory(err);
}

int each_ask(const struct invocation *call, const Pmwal__Request *request,
             Pmwal__Reply__KindCase kind, void (*show)(const struct task *, const json_t *))
{
    return each_daemon(&(struct task){
        .run = ask, .show = show, .call = call, .context = &(struct question){request, kind}});
}

static void confirm(const struct task *task, const json_t *report)
{
    (void)report;
    say("%s", ((const struct question *)task->context)->confirmation);
}

int each_confirm(const struct invocation *call, const Pmwal__Request *request, const char *format,
                 ...)
{
    struct question question = {request, PMWAL__REPLY__KIND__NOT_SET};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(question.confirmation, sizeof(question.confirmation), format, arguments);
    va_end(arguments);
    return each_daemon(
        &(struct task){.run = ask, .show = confirm, .call = call, .context = &question});
}
