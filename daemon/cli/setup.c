/* pmwal setup. */
#include "cli/setup/setup.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/text.h"
#include "cli/commands.h"

#define DEFAULT_TIMEOUT_S 60
#define CHECK_WARNING 1

extern const struct command check_command;

static const struct setup_step *const steps[] = {
    &role_step, &store_step, &settings_step, &service_step, &synchronous_step, &backup_step,
};

struct plan {
    char *texts[COUNT_OF(steps)]; /* empty for a step with nothing to do */
    size_t count;                 /* of the others */
};

static void plan_free(struct plan *plan)
{
    for (size_t i = 0; i < COUNT_OF(steps); i++)
        free(plan->texts[i]);
}

static bool make_plan(struct setup *setup, struct plan *plan, struct error *err)
{
    if (!setup_connect_primary(setup, err) || !setup_choose_cluster(setup, err) ||
        !setup_find_service(setup, err))
        return false;
    if (setenv("PGPASSFILE", setup->passfile.text, true) != 0)
        return fail_memory(err);
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        size_t size;
        FILE *out = open_memstream(&plan->texts[i], &size);
        if (!out)
            return fail_memory(err);
        bool planned = steps[i]->plan(setup, out, err);
        if (fclose(out) != 0 && planned)
            return fail_memory(err);
        if (!planned)
            return false;
        plan->count += size > 0;
    }
    return true;
}

static void print_indented(const char *text)
{
    for (size_t length; (length = strcspn(text, "\n")) > 0; text += length + 1)
        printf("  %.*s\n", (int)length, text);
    fflush(stdout);
}

static void show_plan(const struct setup *setup, const struct plan *plan)
{
    say("PostgreSQL %d at %s %s:", setup->major_version, setup->primary.server,
        plan->count > 0 ? "needs these steps" : "is set up already");
    for (size_t i = 0; i < COUNT_OF(steps); i++)
        print_indented(plan->texts[i]);
    say("  Run \"pmwal check -c %s\".", setup->file.text);
}

static bool confirm(const struct invocation *call, struct error *err)
{
    char answer[8] = "";
    if (option_given(call, "yes"))
        return true;
    if (!isatty(STDIN_FILENO)) {
        fail(err, "nothing was changed, since there is no terminal to ask on");
        return with_hint(err, "Give --yes to carry out this plan.");
    }
    fputs("Go ahead? [y/N] ", stderr);
    return (fgets(answer, sizeof(answer), stdin) && rpmatch(answer) == 1) ||
           fail(err, "nothing was changed");
}

static bool carry_out(struct setup *setup, const struct plan *plan, struct error *err)
{
    size_t taken = 0;
    putchar('\n');
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        if (!*plan->texts[i])
            continue;
        say("[%zu/%zu] %s", ++taken, plan->count, steps[i]->title);
        if (!steps[i]->apply(setup, err)) {
            say("That step failed, and no later one was taken. Run setup again to go on from it.");
            return false;
        }
    }
    return true;
}

/* Two at once could give two clusters the same file. */
static bool lock_settings(int *lock, struct error *err)
{
    const char *directory = settings_directory();
    if (access(directory, W_OK) != 0) {
        bool missing = errno == ENOENT;
        error_set_errno(err, "could not write to \"%s\"", directory);
        return with_hint(err, missing ? "Install pmwal's package first." : "Run setup as root.");
    }
    if ((*lock = file_open(directory, O_RDONLY | O_DIRECTORY, err)) < 0)
        return false;
    return file_lock(*lock, "directory", directory, err) ||
           with_hint(err, "Wait for the other setup to end.");
}

static void setup_close(struct setup *setup)
{
    connection_close(&setup->primary);
    free(setup->address);
    free(setup->password);
    free(setup->old_rule);
    free(setup->new_rule);
}

static int run_setup(const struct invocation *call)
{
    CLEANUP(setup_close) struct setup setup = {.call = call, .primary = CONNECTION_INIT};
    CLEANUP(plan_free) struct plan plan = {0};
    AUTO_CLOSE int lock = -1;
    bool synchronous = !option_given(call, "no-synchronous");
    int seconds = DEFAULT_TIMEOUT_S;
    struct error err;
    if (!option_number(call, "timeout", &seconds, &err))
        return command_usage_error(call, "%s", err.message);
    if (!synchronous && option_given(call, "standby-names"))
        return command_usage_error(call, "--standby-names cannot be given with --no-synchronous");
    setup.timeout = (int64_t)max_u64(seconds, 1) * NS_PER_S;
    umask(S_IWGRP | S_IWOTH); /* the service must be able to read its settings */
    if (!lock_settings(&lock, &err) || !make_plan(&setup, &plan, &err))
        return command_fail(call, &err);
    show_plan(&setup, &plan);
    if (option_given(call, "dry-run"))
        return EXIT_OK;
    if (plan.count > 0 && (!confirm(call, &err) || !carry_out(&setup, &plan, &err)))
        return command_fail(call, &err);
    putchar('\n');
    if (command_invoke(&check_command, 3, (char *[]){"check", "-c", setup.file.text, NULL}) <=
        CHECK_WARNING)
        return EXIT_OK;
    /* With --no-synchronous, the check is bound to find that commits are not protected. */
    return !synchronous && setup_await_streaming(&setup, &err) ? EXIT_OK : EXIT_FAILED;
}

const struct command setup_command = {
    .name = "setup",
    .summary = "Protect a primary's commits, from an installed package",
    .description =
        "Creates a role and its password, writes the settings, starts the service, waits for it to "
        "stream, makes it synchronous, takes a first backup, and runs `check`. It shows its plan "
        "and asks first. Run it as root, on the host where pmwal is to run. It does only what is "
        "missing, so it can be run again. A new settings file also gets `backup_interval = 7d` and "
        "`retain_backups = 2`, unless `--no-backup` is given.\n"
        "Without `-d` it takes this host's PostgreSQL on the default port. On a Unix socket, root "
        "connects as the system user `postgres`. The first cluster gets `pmwal.service`, and each "
        "further one `pmwal@NAME.service`. A retired store gets a successor, with its accounts.\n"
        "It does not edit `pg_hba.conf`, but prints the lines that are missing. It changes no "
        "password that a role has, and never restarts a daemon that already serves the primary. It "
        "replaces other synchronous standbys only with `--standby-names`, and puts the old value "
        "back if the new one is not met.\n"
        "It exits 0 if `check` ends with no more than warnings, or with `--no-synchronous` if the "
        "daemon streams.",
    .example = "sudo pmwal setup\n"
               "sudo pmwal setup -d 'host=db1 user=postgres' -D /srv/wal/db1 --yes\n"
               "sudo pmwal setup -d port=5433 --standby-names 'ANY 1 (pmwal, standby1)'",
    .takes = TAKES_SETTINGS,
    .options =
        (const struct command_option[]){
            {"dbname", 'd', "CONNINFO",
             "A superuser's connection to the primary. It is not saved."},
            {"directory", 'D', "DIR", "The store. The default is under `/var/lib/pmwal`.",
             "archive_dir"},
            {"name", 0, "NAME", "Use `NAME.conf` and `pmwal@NAME.service`; `pmwal` is the first."},
            {"role", 0, "NAME", "The daemon's role on the primary. The default is `pmwal`."},
            {"slot", 'S', "SLOT", "The replication slot. One that is idle is taken over.", "slot"},
            {"application-name", 0, "NAME", "The daemon's name as a standby.", "application_name"},
            {"standby-names", 0, "NAMES", "The primary's new `synchronous_standby_names`."},
            {"no-synchronous", 0, NULL, "Leave `synchronous_standby_names` as it is."},
            {"no-backup", 0, NULL, "Take no backup."},
            {"bindir", 0, "DIR", "Where `pg_basebackup` is, if that is not found.",
             "backup_bindir"},
            {"timeout", 0, "SECONDS",
             "How long to wait for it to stream, and to be synchronous. The default is 60."},
            {"dry-run", 'n', NULL, "Show the plan, and change nothing."},
            {"yes", 'y', NULL, "Do not ask."},
            {0},
        },
    .run = run_setup,
};
