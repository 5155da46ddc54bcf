/* pmwal restore. */
#include "cli/restore/restore.h"

#include <ctype.h>

#include "base/log.h"
#include "base/text.h"

#define EXIT_UNKNOWN 3 /* a monitoring plugin's */
#define SETTING_NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_."
#define FIRST_NORMAL_XID 3
/* Leaves room for the work directory, within PostgreSQL's own limit. */
#define TARGET_PATH_MAX 800

static const char *const target_options[] = {[TARGET_TIME] = "time",
                                             [TARGET_LSN] = "lsn",
                                             [TARGET_NAME] = "name",
                                             [TARGET_XID] = "before-xid"};

/* pg_current_xact_id() puts an epoch before the 32 bits that WAL has. */
static bool parse_xid(struct target *target, struct error *err)
{
    char *end;
    errno = 0;
    target->xid = (uint32_t)strtoull(target->text, &end, 10);
    return (isdigit((unsigned char)*target->text) && !*end && errno == 0 &&
            target->xid >= FIRST_NORMAL_XID) ||
           fail(err, "--before-xid takes a transaction ID, not \"%s\"", target->text);
}

static bool parse_target(const struct invocation *call, struct target *target, struct error *err)
{
    for (size_t i = 0; i < call->option_count; i++) {
        for (enum target_kind kind = TARGET_TIME; kind < COUNT_OF(target_options); kind++) {
            if (strcmp(call->options[i].option->name, target_options[kind]) != 0)
                continue;
            if (target->kind != TARGET_NONE)
                return fail(err, "give only one of --time, --lsn, --name and --before-xid");
            *target = (struct target){.kind = kind, .text = call->options[i].value};
            if (!*target->text)
                return fail(err, "--%s is empty", target_options[kind]);
        }
    }
    if (target->kind == TARGET_LSN &&
        (!lsn_parse(target->text, &target->lsn, NULL) || !target->lsn))
        return fail(err, "--lsn takes a position such as 0/3000060, not \"%s\"", target->text);
    return target->kind != TARGET_XID || parse_xid(target, err);
}

static bool check_replay_settings(const struct invocation *call, struct error *err)
{
    for (size_t i = 0; i < call->option_count; i++) {
        const char *value = call->options[i].value;
        size_t length = strspn(value, SETTING_NAME_CHARACTERS);
        if (strcmp(call->options[i].option->name, "replay-setting") == 0 &&
            (length == 0 || value[length] != '='))
            return fail(err, "--replay-setting takes NAME=VALUE");
    }
    return true;
}

static bool parse_options(struct restore *restore, struct error *err)
{
    const struct invocation *call = restore->call;
    const char *directory = option_value(call, "to");
    bool rehearses = option_given(call, "rehearse");
    int timeline = 0;
    restore->copy = rehearses || option_given(call, "copy");
    restore->out = rehearses || call->json ? stderr : stdout;
    if (directory ? !*directory : !rehearses)
        return fail(err, "--to needs a directory, unless this is a rehearsal");
    if (restore->copy && option_given(call, "fence"))
        return fail(err, "--fence cannot be given with --copy or --rehearse");
    if (call->offsite && option_given(call, "fence"))
        return fail(err, "--fence cannot be given with --offsite, which reaches no daemon");
    if (!option_number(call, "timeline", &timeline, err) ||
        (directory && !path_absolute(directory, &restore->directory, err)))
        return false;
    if (strlen(restore->directory.text) > TARGET_PATH_MAX)
        return fail(err, "the path of --to is longer than %d bytes", TARGET_PATH_MAX);
    if (timeline == 0 && option_given(call, "timeline"))
        return fail(err, "timelines count from 1");
    restore->given_timeline = (uint32_t)timeline;
    return parse_target(call, &restore->target, err) && tablespaces_check_options(call, err) &&
           check_replay_settings(call, err);
}

static int fail_cleanly(struct restore *restore, const struct error *err)
{
    struct error mishap;
    int code = command_fail(restore->call, err);
    if (!directory_discard(restore, &mishap))
        log_message(LEVEL_WARNING, "the unfinished files stay until the next run: %s",
                    mishap.message);
    if (restore->fenced)
        log_message(LEVEL_WARNING, "the fence stays. If the old primary is to go on after all, run "
                                   "\"pmwal unfence\".");
    return code;
}

static int run_restore(const struct invocation *call)
{
    CLEANUP(restore_close) struct restore restore = {.call = call, .lock_fd = -1};
    struct error err = {0};
    if (!parse_options(&restore, &err))
        return command_usage_error(call, "%s", err.message);
    if (option_given(call, "rehearse"))
        return restore_rehearse(&restore);
    if (!restore_recover(&restore, &err) || !configure_finish(&restore, &err) ||
        !directory_publish(&restore, &err))
        return fail_cleanly(&restore, &err);
    say_to(restore.out, "\"%s\" is restored and cleanly stopped, on timeline %u.",
           restore.directory.text, restore.new_timeline);
    if (restore.copy)
        say_to(restore.out, "It is a copy, which neither archives nor waits for pmwal. Beside the "
                            "original, start it on another port.");
    else if (call->offsite)
        say_to(restore.out, "Nothing was fenced, so see that the old primary stays down. Then "
                            "start the restored server, and run \"pmwal setup\" for it.");
    else
        say_to(restore.out,
               "See that pmwal runs, with the server's address in primary_conninfo. Then "
               "start the server, and run \"pmwal check\" and \"pmwal backup create\".");
    if (call->json)
        print_json(restore_json(&restore));
    return EXIT_OK;
}

static int failure_code(const struct invocation *call)
{
    return option_given(call, "rehearse") ? EXIT_UNKNOWN : EXIT_OK;
}

const struct command restore_command = {
    .name = "restore",
    .summary = "Restore a backup, to the last commit or an earlier moment",
    .description =
        "Picks the backup, the timeline and, in a quorum, the daemon, and sees that all the WAL is "
        "there. It then fences, unpacks the backup, replays with a private server, and confirms "
        "that replay reached the last acknowledged commit, or the target. It leaves a cleanly "
        "stopped data directory on a new timeline, with no recovery settings.\n"
        "While a primary is streaming, it refuses unless given `--fence` or `--copy`. No server "
        "starts in the directory until it is whole. After an interruption, run it again.\n"
        "Run it on the new server's host, as the server's user or as root. With `-D` or `-c` it "
        "also works while the daemon is down. With `--offsite` it needs no store, fences nothing, "
        "and says up to what time the copy goes.\n"
        "`--rehearse` makes a copy in a scratch directory, runs `pg_amcheck` where there is one, "
        "removes the copy, and records the result. It exits as a monitoring plugin does: 0 for ok, "
        "1 if the result was not recorded or the copy not removed, 2 if it failed, and 3 if it "
        "could not begin.",
    .example = "pmwal restore --to /var/lib/postgresql/15/main\n"
               "pmwal restore --to /srv/before --copy --time 'yesterday 14:05'\n"
               "pmwal restore --to /srv/pg --server 'host=wal1 user=operator' --fence\n"
               "pmwal restore --to /srv/pg --offsite vault:main\n"
               "pmwal restore --rehearse",
    .takes = TAKES_STORE | TAKES_SERVER | TAKES_OFFSITE | TAKES_SEVERAL | TAKES_PEERS | TAKES_JSON,
    .options =
        (const struct command_option[]){
            {"to", 0, "DIR", "The new data directory, which must be empty or missing.", NULL},
            {"time", 0, "TIME", "Stop after the last commit up to this time.", NULL},
            {"lsn", 0, "LSN", "Stop after the last record that starts at or before this position.",
             NULL},
            {"name", 0, "NAME", "Stop at this restore point.", NULL},
            {"before-xid", 0, "XID", "Stop just before this transaction ends.", NULL},
            {"backup", 0, "ID", "This backup, in place of the newest that leads to the target.",
             NULL},
            {"timeline", 0, "N", "This timeline, in place of the one that holds the target.", NULL},
            {"fence", 0, NULL, "Replace a primary that is still streaming. Its commits stop.",
             NULL},
            {"copy", 0, NULL,
             "Fence nothing, and make a copy that neither archives nor waits for pmwal.", NULL},
            {"rehearse", 0, NULL,
             "Make a copy, check it and remove it: in `--to`, or under `TMPDIR` or `/var/tmp`.",
             NULL},
            {"tablespace-mapping", 'T', "OLD=NEW",
             "Put the tablespace of location OLD in NEW. Repeat it for each one.", NULL},
            {"bindir", 0, "DIR", "Where PostgreSQL's programs are, if they are not found.", NULL},
            {"replay-setting", 0, "NAME=VALUE",
             "A setting for the private server, such as `shared_buffers`. It may be repeated.",
             NULL},
            QUORUM_OPTION,
            {0},
        },
    .run = run_restore,
    .failure_code = failure_code,
};
