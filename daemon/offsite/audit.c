#include "offsite/audit.h"

#define SAMPLE_OBJECTS 16
#define SAMPLE_BYTES (32 * MIB)

void audit_free(struct audit *audit)
{
    free(audit->named.items);
    free(audit->listed.items);
    free(audit->bad.items);
    head_set_free(&audit->heads);
}

bool audit_begin(struct audit *audit, const struct ledger *ledger, struct error *err)
{
    audit->sequence = ledger->head->sequence;
    return ledger_objects(ledger, &audit->named, err);
}

static bool check_sample(struct audit *audit, const struct remote *remote, const char *store_id,
                         struct stage *stage, size_t *turn, struct error *err)
{
    if (!audit->named.items)
        return true;
    for (size_t i = 0; i < audit->named.count && stage->objects.count < SAMPLE_OBJECTS &&
                       stage->bytes < SAMPLE_BYTES;
         i++) {
        const struct remote_object *object = &audit->named.items[++*turn % audit->named.count];
        if (!starts_with(object->name, "backups/") &&
            !remote_objects_find(&audit->bad, object->name) &&
            !stage_add(stage, object->name, object->size, err))
            return false;
    }
    if (!rclone_download(remote, store_id, &stage->objects, stage->directory.text, err))
        return false;
    FOR_EACH (object, &stage->objects) {
        if (!offsite_check_object(stage->directory.text, object->name, object->size, err) &&
            (err->kind != ERROR_DAMAGE || !array_add(&audit->bad, *object, err)))
            return false;
    }
    remote_objects_sort(&audit->bad);
    return true;
}

bool audit_look(struct audit *audit, const struct remote *remote, const struct control *control,
                struct stage *stage, size_t *turn, struct error *err)
{
    struct store_id_text id = control_store_id(control);
    if (!stage_open(stage, err) ||
        !offsite_fetch_heads(remote, stage->directory.text, &audit->heads, err) ||
        !check_one_cluster(remote, &audit->heads, control, err) ||
        !rclone_list(remote, id.text, &audit->listed, err))
        return false;
    FOR_EACH (object, &audit->named) {
        const struct remote_object *found = remote_objects_find(&audit->listed, object->name);
        if ((!found || found->size != object->size) &&
            !remote_objects_add(&audit->bad, object->name, found != NULL, err))
            return false;
    }
    return check_sample(audit, remote, id.text, stage, turn, err);
}

struct findings {
    const struct audit *audit;
    struct error *damage;
    bool repairable;
};

/* Keeps the first finding, unless a later one cannot be repaired and the first can. */
static void note(struct findings *findings, const struct remote_object *bad, bool repairable)
{
    if (findings->damage->message[0] && (repairable || !findings->repairable))
        return;
    findings->repairable = repairable;
    error_set(findings->damage, ERROR_DAMAGE, "the off-site object \"%s\" %s%s", bad->name,
              bad->size ? "has been changed" : "is missing",
              repairable ? "" : ", and the store no longer has its content");
    error_set_hint(findings->damage,
                   repairable ? "pmwal sends it again. Find out what else writes to the remote."
                              : "Take a new backup. This is reported until retention removes it.");
}

static void repair_files(struct findings *findings, struct ledger *ledger, struct store *store)
{
    for (size_t i = ledger->files.count; i-- > 0;) {
        const Pmwal__OffsiteFile *file = ledger->files.items[i];
        const struct remote_object *bad = NULL;
        for (size_t j = 0; !bad && j < file->n_parts; j++)
            bad = remote_objects_find(&findings->audit->bad, file->parts[j]->name);
        if (!bad)
            continue;
        AUTO_STORE_FILE struct store_file *local = NULL;
        struct error ignored;
        struct wal_name name = offsite_file_name(file);
        struct wal_name sought = name.kind == WAL_PARTIAL ? wal_name_as(name, WAL_SEGMENT) : name;
        /* Otherwise the entry stays, so that no reader takes the file for absent. */
        bool repairable = store_open_held(store, sought, &local, &ignored);
        note(findings, bad, repairable);
        if (repairable)
            ledger_remove(ledger, name);
    }
}

static bool repair_backups(struct findings *findings, struct ledger *ledger,
                           const char *archive_dir, struct error *err)
{
    for (size_t i = ledger->backups.count; i-- > 0;) {
        Pmwal__Backup backup = *ledger->backups.items[i];
        const struct remote_object *bad = NULL;
        for (size_t j = 0; !bad && j < backup.n_files; j++)
            bad = remote_objects_find(&findings->audit->bad,
                                      offsite_backup_object(&backup, backup.files[j]).text);
        bool repairable =
            bad && !path_is_missing(backup_record_path(archive_dir, backup.id, "").text);
        if (bad)
            note(findings, bad, repairable);
        backup.fault = bad ? "one of its off-site objects is missing, or has been changed" : "";
        if (repairable)
            ledger_remove_backup(ledger, backup.id);
        else if (!ledger_put_backup(ledger, &backup, err))
            return false;
    }
    return true;
}

/* A head that was written during the look may have been seen in any state. */
static bool repair_head(struct findings *findings, struct ledger *ledger,
                        const struct known_head *own, struct error *err)
{
    bool current = own->head && offsite_heads_equal(own->head, ledger->head);
    if (own->head && !current && own->head->sequence >= ledger->head->sequence) {
        fail_as(err, ERROR_CONFLICT, "another daemon writes this store's off-site copy");
        return with_hint(err, "It runs on a copy of this store. Unset offsite for one of the two, "
                              "and reload this one.");
    }
    if (findings->audit->sequence != ledger->head->sequence || (current && own->twice) ||
        (current && ledger->copies_due > 0))
        return true;
    struct remote_object bad = {.size = own->fault.message[0] != '\0'};
    ledger->next_copy = own->head ? 1 - own->copy : 0;
    ledger->copies_due = current ? 1 : HEAD_COPIES;
    snprintf(bad.name, sizeof(bad.name), HEADS_DIRECTORY "/%s",
             offsite_head_name(ledger->head->store_id, ledger->next_copy).text);
    note(findings, &bad, true);
    return true;
}

bool audit_repair(struct audit *audit, struct ledger *ledger, const struct backup_env *env,
                  const struct control *control, struct error *damage, bool *repairable,
                  struct error *err)
{
    struct findings findings = {audit, damage};
    struct known_head own = head_set_take(&audit->heads, control);
    bool alone = repair_head(&findings, ledger, &own, err);
    message_release(&own.head);
    if (!alone || !repair_backups(&findings, ledger, env->settings->archive_dir, err))
        return false;
    repair_files(&findings, ledger, env->store);
    FOR_EACH (bad, &audit->bad) {
        if (ledger_find_index(ledger, bad->name) < ledger->index.count)
            note(&findings, bad, true);
        ledger_forget_index(ledger, bad->name);
    }
    head_set_free(&ledger->others);
    ledger->others = audit->heads;
    audit->heads = (struct head_set){0};
    *repairable = findings.repairable;
    return true;
}

/* An object that has only dropped out of a damaged index may be the last copy of its WAL. */
static bool is_superseded(const struct ledger *ledger, const struct expiry *expiry,
                          const char *object)
{
    struct cluster_identity cluster = offsite_cluster(ledger->head);
    const char *rest = strchr(object, '/') + 1;
    if (starts_with(object, "index/"))
        return true;
    if (starts_with(object, "backups/"))
        return strcmp(path_format("%.*s", (int)strcspn(rest, "/"), rest).text,
                      expiry->oldest.text) < 0;

    struct wal_name name;
    if (!offsite_object_file(object, &name))
        return false;
    return file_set_find(&ledger->files, name) ||
           (name.kind == WAL_SEGMENT &&
            file_set_find(&ledger->files, wal_name_as(name, WAL_PARTIAL))) ||
           (name.kind != WAL_HISTORY && wal_name_start(&cluster, name) < ledger->head->kept_lsn);
}

bool audit_unneeded(const struct audit *audit, const struct ledger *ledger,
                    const struct expiry *expiry, struct remote_objects *unneeded, struct error *err)
{
    unneeded->count = 0;
    FOR_EACH (object, &audit->listed) {
        if (!remote_objects_find(&audit->named, object->name) &&
            offsite_name_is_ours(object->name) && is_superseded(ledger, expiry, object->name) &&
            !array_add(unneeded, *object, err))
            return false;
    }
    return true;
}
