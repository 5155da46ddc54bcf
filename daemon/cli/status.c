/* pmwal status. */
#include "base/message_json.h"
#include "cli/command.h"
#include "cli/every_cluster.h"
#include "cli/status_text.h"

#define WATCH_INTERVAL_S 1
#define CLEAR_SCREEN "\033[H\033[J"

/* Each has clients of its own, so that a watch sees the daemons come and go. */
struct frame {
    struct overview overview;
    struct sample sample; /* of the daemon to show in full: the only one, or the local one */
};

/* Reports a failure, and gives the exit code. */
static int take_frame(const struct invocation *call, struct frame *frame)
{
    const struct member *first = frame->overview.group.members;
    bool equals = call->server && call->daemons.count > 1;
    frame->sample.time = monotonic_ns();
    overview_take(&frame->overview, call);
    FOR_EACH_MEMBER (member, &frame->overview.group)
        client_close(&member->client);
    frame->sample.status = equals ? NULL : member_status(first);
    if (!equals)
        return first->answered ? EXIT_OK : command_fail(call, &first->error);
    return frame->overview.reference
               ? EXIT_OK
               : command_fail(call, &(struct error){.message = "none of the daemons answers"});
}

static bool is_blank(const struct frame *frame)
{
    return !frame->sample.status && frame->overview.group.count == 1;
}

static json_t *frame_json(const struct frame *frame)
{
    const Pmwal__Status *status = frame->sample.status;
    json_t *object = status ? message_to_json(&status->base) : json_object();
    if (frame->overview.group.count > 1)
        json_object_set_new(object, "quorum", overview_json(&frame->overview));
    return object;
}

static void print_frame(const struct frame *frame, struct sample earlier)
{
    if (frame->sample.status)
        print_status(frame->sample, earlier);
    if (frame->overview.group.count > 1)
        print_quorum(&frame->overview, frame->sample.status);
}

static void show_frame(const struct invocation *call, const struct frame *frame,
                       struct sample earlier)
{
    if (call->json) {
        json_auto_t *line = frame_json(frame);
        json_dumpf(line, stdout, JSON_COMPACT);
    } else {
        fputs(isatty(STDOUT_FILENO) ? CLEAR_SCREEN : "", stdout);
        print_frame(frame, earlier);
    }
    putchar('\n');
}

static void frame_close(struct frame *frame)
{
    overview_close(&frame->overview);
}

static int watch(const struct invocation *call, struct frame *frame)
{
    CLEANUP(frame_close) struct frame second = {0};
    for (struct frame *earlier = &second;;) {
        if (!is_blank(frame))
            show_frame(call, frame, earlier->sample);
        if (fflush(stdout) != 0)
            return EXIT_OK;
        sleep(WATCH_INTERVAL_S);
        struct frame *next = earlier;
        earlier = frame;
        frame = next;
        frame_close(frame);
        take_frame(call, frame);
    }
}

static int show_status(const struct invocation *call)
{
    if (option_given(call, "all"))
        return option_given(call, "watch")
                   ? command_usage_error(call, "--all cannot be given with --watch")
                   : status_of_every_cluster(call);
    CLEANUP(frame_close) struct frame frame = {0};
    int code = take_frame(call, &frame);
    if (is_blank(&frame))
        return code;
    if (option_given(call, "watch"))
        return watch(call, &frame);
    if (call->json)
        print_json(frame_json(&frame));
    else
        print_frame(&frame, (struct sample){0});
    return code;
}

const struct command status_command = {
    .name = "status",
    .summary = "Show the state, the positions and any problems",
    .description =
        "Asks the daemon what it is doing. All is well when the state is `streaming`, or "
        "`archiving` with `stream = off`, and there are no problems. While the daemon is down, it "
        "reads the store itself and shows the state `stopped`.\n"
        "With `peers`, or with `--server` repeated, it also shows the quorum: each daemon's state, "
        "timeline and position, and how many more may fail before commits wait. A daemon has 3 "
        "seconds to answer. `--json` has that under `quorum`.\n"
        "`--all` takes each `NAME.conf` of the settings directory that names a store, and no "
        "peers. `--json` then gives a list `clusters`, each with `name`, `config`, `error` and "
        "`status`. It exits 1 if one cannot be shown.\n"
        "It exits 0 whenever it has a status to show, and without `--server` that must be the "
        "local daemon's. `pmwal check` gives a verdict.",
    .example = "pmwal status --watch\n"
               "pmwal status -D /var/lib/pmwal/main --json",
    .takes = TAKES_STORE | TAKES_SERVER | TAKES_SEVERAL | TAKES_PEERS | TAKES_JSON |
             TAKES_MISTAKES | TAKES_ALL,
    .options =
        (const struct command_option[]){
            {"watch", 'w', NULL,
             "Repeat every second, with rates. With `--json`, print one object a line."},
            {"no-peers", 0, NULL, "Ask only the local daemon."},
            {0},
        },
    .run = show_status,
};
