/* The first backup. */
#include <poll.h>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/setup/setup.h"
#include "client/status.h"
#include "server/socket_link.h"

#define SCHEDULE_PATIENCE_MS 3000 /* for the daemon to begin a backup that is due */

extern const struct command backup_create_command;

static bool note_backup(void *restorable, const Pmwal__Reply *reply, struct error *err)
{
    (void)err;
    *(bool *)restorable |= reply->kind_case == PMWAL__REPLY__KIND_BACKUP &&
                           !*reply->backup->fault && reply->backup->on_current_history;
    return true;
}

static struct settings settings_for_client(const struct setup *setup)
{
    struct settings settings = setup->settings;
    snprintf(settings.socket_dir, sizeof(settings.socket_dir), "%s", settings.archive_dir);
    socket_link_follow(&settings);
    return settings;
}

static bool plan_backup(struct setup *setup, FILE *plan, struct error *err)
{
    struct settings settings = settings_for_client(setup);
    bool restorable = false;
    if (option_given(setup->call, "no-backup"))
        return true;
    AUTO_CLIENT struct client client = client_for(NULL, &settings);
    if (setup->store_bound &&
        !client_call(&client, EMPTY_REQUEST(BACKUP_LIST, backup_list),
                     &(struct exchange){.on_reply = note_backup, .context = &restorable}, err))
        return with_context(err, "could not list the backups");
    if (!restorable)
        say_to(plan, "Take a base backup, into \"%s%s\".",
               *settings.backup_dir ? settings.backup_dir : settings.archive_dir,
               *settings.backup_dir ? "" : "/backups");
    return true;
}

/* With backup_interval the daemon takes the first backup unasked, and would refuse a second
 * meanwhile. If it takes none, asking for one shows why. */
static bool await_scheduled_backup(const struct setup *setup)
{
    struct settings settings = settings_for_client(setup);
    struct error ignored;
    AUTO_CLIENT struct client client = client_for(NULL, &settings);
    client.timeout = SETUP_ANSWER_TIMEOUT;
    for (int idle = 0; idle < SCHEDULE_PATIENCE_MS; poll(NULL, 0, SETUP_POLL_MS)) {
        AUTO_REPLY Pmwal__Reply *reply = NULL;
        if (!client_status(&client, &reply, &ignored) || !reply->status->backups)
            return false;
        const Pmwal__Backups *backups = reply->status->backups;
        if (*backups->last_id) {
            say("The daemon took backup %s.", backups->last_id);
            return true;
        }
        idle += backups->running ? 0 : SETUP_POLL_MS;
    }
    return false;
}

static bool apply_backup(struct setup *setup, struct error *err)
{
    char *words[] = {"create", "-c", setup->file.text, NULL};
    if (setup->settings.backup_interval && await_scheduled_backup(setup))
        return true;
    if (command_invoke(&backup_create_command, (int)COUNT_OF(words) - 1, words) == EXIT_OK)
        return true;
    fail(err, "there is no backup yet, and WAL alone restores nothing");
    return with_hint(err, "Remove the cause above. If another tool takes the backups, give "
                          "--no-backup, and register them with \"pmwal backup add\".");
}

const struct setup_step backup_step = {"Taking a backup", plan_backup, apply_backup};
