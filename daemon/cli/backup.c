/* pmwal backup create, add, list and delete. */
#include "backup/external.h"
#include "backup/record.h"
#include "base/message_json.h"
#include "cli/bar.h"
#include "cli/each.h"
#include "config/address.h"

static struct short_text size_at(const json_t *backup, const char *key)
{
    uint64_t bytes = (uint64_t)json_integer_at(backup, key);
    return bytes ? format_size(bytes) : (struct short_text){"-"};
}

static bool keep_backup(void *report, const Pmwal__Reply *reply, struct error *err)
{
    return reply->kind_case != PMWAL__REPLY__KIND_BACKUP ||
           json_object_update_new(report, message_to_json(&reply->backup->base)) == 0 ||
           fail_memory(err);
}

/* ---- create ---- */

struct creation {
    json_t *report;
    bool show_bar;
};

static bool follow(void *context, const Pmwal__Reply *reply, struct error *err)
{
    const struct creation *creation = context;
    if (reply->kind_case != PMWAL__REPLY__KIND_BACKUP_PROGRESS)
        return keep_backup(creation->report, reply, err);
    const Pmwal__BackupProgress *progress = reply->backup_progress;
    char phase[32];
    escape_controls(phase, sizeof(phase), progress->phase);
    if (progress->notice[0] && creation->show_bar)
        bar_erase();
    if (progress->notice[0])
        log_message(LEVEL_WARNING, "%s", progress->notice);
    if (creation->show_bar)
        bar_draw(progress->done_bytes, progress->total_bytes, "%s of %s, %s",
                 format_size(progress->done_bytes).text, format_size(progress->total_bytes).text,
                 phase);
    return true;
}

static bool create(const struct task *task, struct client *client, json_t *report,
                   struct error *err)
{
    Pmwal__BackupOrder order = *(const Pmwal__BackupOrder *)task->context;
    struct creation creation = {report, task->call->daemons.count == 1 && isatty(STDERR_FILENO)};
    bool created = client_call(client, REQUEST(BACKUP_CREATE, backup_create, &order),
                               &(struct exchange){.on_reply = follow, .context = &creation}, err);
    if (creation.show_bar)
        bar_erase();
    return created;
}

static void show_created(const struct task *task, const json_t *backup)
{
    (void)task;
    say("Took %s backup %s: %s, stored as %s in %s", json_text_at(backup, "kind"),
        json_text_at(backup, "id"), size_at(backup, "restored_bytes").text,
        size_at(backup, "stored_bytes").text, json_text_at(backup, "path"));
}

static int run_create(const struct invocation *call)
{
    Pmwal__BackupOrder order = PMWAL__BACKUP_ORDER__INIT;
    const char *from = option_value(call, "from");
    const char *bindir = option_value(call, "bindir");
    const char *checkpoint = option_value(call, "checkpoint");
    struct address address = {""};
    struct path directory = {""};
    struct error err;
    if (from && !server_address_parse(from, &address, &err))
        return command_usage_error(call, "invalid --from: %s", err.message);
    if (bindir && (!bindir[0] || !path_absolute(bindir, &directory, &err)))
        return command_usage_error(call, "--bindir needs a directory");
    order.spread_checkpoint = checkpoint && strcmp(checkpoint, "spread") == 0;
    if (checkpoint && !order.spread_checkpoint && strcmp(checkpoint, "fast") != 0)
        return command_usage_error(call, "--checkpoint is fast or spread");
    order.incremental = option_given(call, "incremental");
    order.host = address.host;
    order.port = address.port;
    order.bindir = directory.text;
    return each_daemon(
        &(struct task){.run = create, .show = show_created, .call = call, .context = &order});
}

const struct command backup_create_command = {
    .name = "backup create",
    .summary = "Take a base backup",
    .description =
        "Has the daemon take a compressed base backup with `pg_basebackup`, into `backup_dir`. It "
        "counts once it matches its manifest, is on disk, and has its WAL in the store. From then "
        "on nothing removes the WAL that it needs. `retain_backups` and `recovery_window` are then "
        "applied to the older ones.\n"
        "The daemon must be running. It logs in as it does for streaming, and takes one backup at "
        "a time. If this command is interrupted, so is the backup, and nothing of it is left. A "
        "terminal gets a progress bar." EACH_DESCRIPTION,
    .example = "pmwal backup create\n"
               "pmwal backup create --incremental --from standby1:5432",
    .takes = TAKES_STORE | TAKES_SERVER | TAKES_SEVERAL | TAKES_JSON,
    .options =
        (const struct command_option[]){
            {"incremental", 'i', NULL,
             "Copy only what has changed since the newest backup; without one, take a full backup. "
             "It needs PostgreSQL 17 or later, with `summarize_wal = on`."},
            {"from", 0, "HOST[:PORT]", "Copy this server, in place of `backup_source`."},
            {"checkpoint", 0, "fast|spread",
             "How the primary makes the checkpoint that the backup starts with. The default is "
             "`fast`."},
            {"bindir", 0, "DIR",
             "Where `pg_basebackup` is on the daemon's host, in place of `backup_bindir`. It must "
             "belong to root or to the daemon's user."},
            {0},
        },
    .run = run_create,
};

/* ---- add ---- */

static bool add(const struct task *task, struct client *client, json_t *report, struct error *err)
{
    Pmwal__BackupAddition addition = *(const Pmwal__BackupAddition *)task->context;
    return client_call(client, REQUEST(BACKUP_ADD, backup_add, &addition),
                       &(struct exchange){.on_reply = keep_backup, .context = report}, err) ||
           with_context(err, "could not add \"%s\"", addition.backup->path);
}

static void show_added(const struct task *task, const json_t *backup)
{
    (void)task;
    say("Added %s backup %s. The store keeps the WAL from %s on.", json_text_at(backup, "kind"),
        json_text_at(backup, "id"), json_text_at(backup, "start_lsn"));
}

static int run_add(const struct invocation *call)
{
    Pmwal__Backup backup = PMWAL__BACKUP__INIT;
    Pmwal__BackupAddition addition = PMWAL__BACKUP_ADDITION__INIT;
    struct control_file control = {0};
    struct path path;
    struct error err;
    if (!call->operands[0][0])
        return command_usage_error(call, "DIR is empty");
    if (!path_absolute(call->operands[0], &path, &err))
        return command_fail(call, &err);
    AUTO_FREE char *real = realpath(path.text, NULL);
    backup.path = real && strlen(real) < DIRECTORY_MAX ? real : path.text;
    if (!external_examine(backup.path, &backup, &control, &err)) {
        if (!err.hint[0] && (err.kind == ERROR_DAMAGE || err.kind == ERROR_ABSENT))
            error_set_hint(&err, "This backup would not restore. Take another.");
        error_add_context(&err, "could not add \"%s\"", backup.path);
        return command_fail(call, &err);
    }
    addition.backup = &backup;
    if (control.known)
        addition.control = (ProtobufCBinaryData){sizeof(control.bytes), control.bytes};
    return each_daemon(
        &(struct task){.run = add, .show = show_added, .call = call, .context = &addition});
}

const struct command backup_add_command = {
    .name = "backup add",
    .operands = "DIR",
    .summary = "Register a base backup that another tool has made",
    .description =
        "Makes the store keep the backup's WAL. DIR is the output of `pg_basebackup`, plain or "
        "tar, or one backup's directory in a repository of pgBackRest or Barman. For a backup that "
        "lies elsewhere, name a copy of its `backup_label`, or its `.backup` file in the archive.\n"
        "If there is a `backup_manifest`, every file is checked against it. The backup must be of "
        "the store's history, and the store must have its WAL. pmwal never changes or deletes such "
        "a backup's files.\n"
        "One of pmwal's own backups that lies in `backup_dir` becomes the store's own again, as "
        "after the loss of a store." EACH_DESCRIPTION,
    .example = "pmwal backup add /srv/backups/monday\n"
               "pmwal backup add /var/lib/pgbackrest/backup/main/20260302-010000F",
    .takes = TAKES_STORE | TAKES_SERVER | TAKES_SEVERAL | TAKES_JSON,
    .run = run_add,
};

/* ---- list ---- */

static bool collect(void *list, const Pmwal__Reply *reply, struct error *err)
{
    warn_of_finding(reply);
    return reply->kind_case != PMWAL__REPLY__KIND_BACKUP ||
           json_array_append_new(list, message_to_json(&reply->backup->base)) == 0 ||
           fail_memory(err);
}

static bool fetch_list(const struct task *task, struct client *client, json_t *report,
                       struct error *err)
{
    json_t *list = json_array();
    (void)task;
    if (json_object_set_new(report, "backups", list) != 0)
        return fail_memory(err);
    return client_call(client, reading_through(EMPTY_REQUEST(BACKUP_LIST, backup_list)),
                       &(struct exchange){.on_reply = collect, .context = list}, err);
}

#define ROW "%-19s  %-11s  %-24s  %-8s  %-13s  %9s  %9s"

static void show_row(const json_t *backup)
{
    int64_t ended = json_integer_at(backup, "end_time");
    say(ROW, json_text_at(backup, "id"), json_text_at(backup, "kind"),
        ended ? format_time(ended).text : "-",
        format_number((uint64_t)json_integer_at(backup, "end_timeline")).text,
        json_text_at(backup, "start_lsn"), size_at(backup, "restored_bytes").text,
        size_at(backup, "stored_bytes").text);
    if (*json_text_at(backup, "parent"))
        say("  builds on %s", json_text_at(backup, "parent"));
    if (strcmp(json_text_at(backup, "kind"), KIND_EXTERNAL) == 0)
        say("  at %s", json_text_at(backup, "path"));
    if (*json_text_at(backup, "fault"))
        say("  CANNOT BE RESTORED: %s. %s", json_text_at(backup, "fault"),
            json_text_at(backup, "fault_hint"));
    else if (!json_is_true(json_object_get(backup, "on_current_history")))
        say("  the newest timeline does not descend from it");
}

static void show_list(const struct task *task, const json_t *report)
{
    const json_t *backups = json_object_get(report, "backups");
    const json_t *backup;
    size_t index;
    (void)task;
    if (json_array_size(backups) == 0)
        say("There is no backup. \"pmwal backup create\" takes one.");
    else
        say(ROW, "ID", "KIND", "ENDED", "TIMELINE", "WAL FROM", "SIZE", "STORED");
    json_array_foreach (backups, index, backup)
        show_row(backup);
}

static int run_list(const struct invocation *call)
{
    return each_daemon(&(struct task){.run = fetch_list, .show = show_list, .call = call});
}

const struct command backup_list_command = {
    .name = "backup list",
    .summary = "List the base backups",
    .description = "The newest comes last. A backup whose files or WAL are missing is marked so, "
                   "but no file is read: `pmwal verify` does that. `pmwal list` shows the spans "
                   "of time that the backups can restore." EACH_DESCRIPTION,
    .example = "pmwal backup list --json",
    .takes = TAKES_STORE | TAKES_SERVER | TAKES_SEVERAL | TAKES_OFFSITE | TAKES_JSON,
    .run = run_list,
};

/* ---- delete ---- */

static int run_delete(const struct invocation *call)
{
    Pmwal__BackupName name = PMWAL__BACKUP_NAME__INIT;
    name.id = call->operands[0];
    return each_confirm(call, REQUEST(BACKUP_DELETE, backup_delete, &name), "Deleted backup %s.",
                        name.id);
}

const struct command backup_delete_command = {
    .name = "backup delete",
    .operands = "ID",
    .summary = "Delete a base backup",
    .description = "Removes the backup, and lets retention remove the WAL that only it needed. An "
                   "external backup is only forgotten. It refuses a backup that an incremental one "
                   "builds on, or that a restore is using. It works on a full "
                   "disk." EACH_DESCRIPTION,
    .example = "pmwal backup delete 20260302T010000Z",
    .takes = TAKES_STORE | TAKES_SERVER | TAKES_SEVERAL,
    .run = run_delete,
};
