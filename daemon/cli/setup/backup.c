/* The first backup. */
#include "cli/commands.h"
#include "cli/setup/setup.h"
#include "server/socket_link.h"

extern const struct command backup_create_command;

static bool note_backup(void *restorable, const Pmwal__Reply *reply, struct error *err)
{
    (void)err;
    *(bool *)restorable |= reply->kind_case == PMWAL__REPLY__KIND_BACKUP &&
                           !*reply->backup->fault && reply->backup->on_current_history;
    return true;
}

static bool plan_backup(struct setup *setup, FILE *plan, struct error *err)
{
    struct settings settings = setup->settings;
    bool restorable = false;
    if (option_given(setup->call, "no-backup"))
        return true;
    snprintf(settings.socket_dir, sizeof(settings.socket_dir), "%s", settings.archive_dir);
    socket_link_follow(&settings);
    AUTO_CLIENT struct client client = client_for(NULL, &settings);
    if (setup->store_bound &&
        !client_call(&client, EMPTY_REQUEST(BACKUP_LIST, backup_list),
                     &(struct exchange){.on_reply = note_backup, .context = &restorable}, err))
        return with_context(err, "could not list the backups");
    if (!restorable)
        plan_line(plan, "Take a base backup, into \"%s%s\".",
                  *settings.backup_dir ? settings.backup_dir : settings.archive_dir,
                  *settings.backup_dir ? "" : "/backups");
    return true;
}

static bool apply_backup(struct setup *setup, struct error *err)
{
    char *words[] = {"create", "-c", setup->file.text, NULL};
    if (command_invoke(&backup_create_command, (int)COUNT_OF(words) - 1, words) == EXIT_OK)
        return true;
    fail(err, "there is no backup yet, and WAL alone restores nothing");
    return with_hint(err, "Remove the cause above. If another tool takes the backups, give "
                          "--no-backup, and register them with \"pmwal backup add\".");
}

const struct setup_step backup_step = {"Taking a backup", plan_backup, apply_backup};
