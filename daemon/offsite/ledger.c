#include "offsite/ledger.h"

void ledger_free(struct ledger *ledger)
{
    message_release(&ledger->head);
    file_set_free(&ledger->files);
    free(ledger->index.items);
    FOR_EACH (backup, &ledger->backups)
        message_release(backup);
    free(ledger->backups.items);
    head_set_free(&ledger->others);
    *ledger = (struct ledger){0};
}

bool check_one_cluster(const struct remote *remote, const struct head_set *heads,
                       const struct control *control, struct error *err)
{
    FOR_EACH (known, heads) {
        if (!known->head ||
            offsite_cluster(known->head).system_id == control->owner.cluster.system_id)
            continue;
        fail_as(err, ERROR_CONFLICT,
                "the remote \"%s\" belongs to another cluster, with the system identifier %s",
                remote->name, known->head->system_id);
        return with_hint(err, "Give each cluster a path of its own in offsite.");
    }
    return true;
}

struct known_head head_set_take(struct head_set *heads, const struct control *control)
{
    struct known_head own = {0};
    FOR_EACH (known, heads) {
        if (strcmp(known->store_id.text, control_store_id(control).text) != 0)
            continue;
        own = *known;
        *known = heads->items[--heads->count];
    }
    return own;
}

/* If the key changes just as rclone starts, one copy of the head goes out under the new one. */
static bool is_stray(const struct remote *remote, const struct known_head *own, bool *stray,
                     struct error *err)
{
    AUTO_ARRAY struct remote_objects directories = {0};
    *stray = false;
    if (!own->head || own->twice || own->head->timeline == 0)
        return true;
    if (!rclone_list_directories(remote, &directories, err))
        return false;
    *stray = !remote_objects_find(&directories, own->store_id.text);
    return true;
}

/* Under another key the copy would begin again, and no one key would restore all of it. */
static bool check_key(const struct remote *remote, const struct ledger *ledger,
                      const struct known_head *own, bool had_head, struct error *err)
{
    bool wrong = had_head && own->undecryptable;
    bool stray;
    FOR_EACH (known, &ledger->others) {
        if (known->head)
            return true;
        wrong |= known->undecryptable;
    }
    if (!is_stray(remote, own, &stray, err))
        return false;
    if (own->head && !stray)
        return true;
    if (!wrong && had_head && (stray || !own->store_id.text[0]) &&
        !rclone_has_foreign_names(remote, &wrong, err))
        return false;
    if (!wrong)
        return true;
    fail(err, "the copy in the remote \"%s\" cannot be decrypted", remote->name);
    return with_hint(err, "Put the crypt remote's password back. To begin a new copy under this "
                          "one, give offsite another path.");
}

static bool adopt_head(struct ledger *ledger, const struct remote *remote, const char *scratch,
                       struct error *damage, struct error *err)
{
    const Pmwal__OffsiteHead *head = ledger->head;
    bool whole = offsite_fetch_files(remote, head, scratch, &ledger->files, err);
    if (!whole && err->kind != ERROR_DAMAGE)
        return false;
    if (!whole)
        *damage = *err;
    else if (!offsite_list_parts(head->index, head->n_index, &ledger->index, err))
        return false;
    for (size_t i = 0; i < head->n_backups; i++)
        if (!ledger_put_backup(ledger, head->backups[i], err))
            return false;
    ledger->kept = head->kept_lsn;
    return true;
}

static const char *history_digest(const struct file_set *files, uint32_t timeline)
{
    const Pmwal__OffsiteFile *file = file_set_find(files, wal_history_name(timeline));
    return file ? file->digest : "";
}

/* While the remote led elsewhere, as an unmounted directory does, the head lost every file that the
 * store had pruned. The head that was left behind here still names them. */
static bool recover_files(struct ledger *ledger, const struct remote *remote,
                          const Pmwal__OffsiteHead *older, const char *scratch, struct error *err)
{
    struct cluster_identity cluster = offsite_cluster(older);
    AUTO_FILE_SET struct file_set files = {0};
    if (!offsite_fetch_files(remote, older, scratch, &files, err) && err->kind != ERROR_DAMAGE)
        return false;
    FOR_EACH (file, &files) {
        struct wal_name name = offsite_file_name(*file);
        if (!is_listed_in_head(name) && wal_name_start(&cluster, name) >= ledger->kept &&
            !file_set_find_or_partial(&ledger->files, name) &&
            strcmp(history_digest(&files, name.timeline),
                   history_digest(&ledger->files, name.timeline)) == 0 &&
            !ledger_put(ledger, *file, err))
            return false;
    }
    return true;
}

bool ledger_load(struct ledger *ledger, const struct remote *remote, const struct control *control,
                 const Pmwal__OffsiteHead *remembered, const char *scratch, struct error *damage,
                 struct error *err)
{
    AUTO_MESSAGE Pmwal__OffsiteHead *older = NULL;
    ledger_free(ledger);
    if (!offsite_fetch_heads(remote, scratch, &ledger->others, err))
        return false;
    struct known_head own = head_set_take(&ledger->others, control);
    ledger->head = own.head;
    ledger->next_copy = own.head ? 1 - own.copy : 0;
    ledger->copies_due = !own.twice;
    ledger->unfamiliar = own.head && (!remembered || own.head->sequence > remembered->sequence);
    if (!check_one_cluster(remote, &ledger->others, control, err) ||
        !check_key(remote, ledger, &own, remembered != NULL, err))
        return false;
    if (remembered && (!own.head || own.head->sequence < remembered->sequence)) {
        error_set(damage, ERROR_DAMAGE, "this store's off-site head is missing, or out of date");
        older = TAKE(ledger->head);
        ledger->copies_due = HEAD_COPIES;
        if (!(ledger->head = message_copy(&remembered->base)))
            return fail_memory(err);
    }
    return !ledger->head || (adopt_head(ledger, remote, scratch, damage, err) &&
                             (!older || recover_files(ledger, remote, older, scratch, err)));
}

struct short_text index_prefix(struct wal_name name)
{
    struct short_text prefix;
    snprintf(prefix.text, sizeof(prefix.text), "index/%08X%08X%08X.", name.timeline, name.high,
             name.low - name.low % SEGMENTS_AN_INDEX);
    return prefix;
}

size_t ledger_find_index(const struct ledger *ledger, const char *prefix)
{
    size_t at = 0;
    while (at < ledger->index.count && !starts_with(ledger->index.items[at].name, prefix))
        at++;
    return at;
}

void ledger_forget_index(struct ledger *ledger, const char *prefix)
{
    size_t at = ledger_find_index(ledger, prefix);
    if (at < ledger->index.count)
        ledger->index.items[at] = ledger->index.items[--ledger->index.count];
}

static void note_change(struct ledger *ledger, struct wal_name name)
{
    if (!is_listed_in_head(name))
        ledger_forget_index(ledger, index_prefix(name).text);
}

void ledger_remove(struct ledger *ledger, struct wal_name name)
{
    struct file_set *files = &ledger->files;
    if (!file_set_find(files, name))
        return;
    size_t at = file_set_from(files, name);
    message_release(&files->items[at]);
    memmove(files->items + at, files->items + at + 1, (--files->count - at) * sizeof(void *));
    note_change(ledger, name);
}

void ledger_remove_if(struct ledger *ledger, bool (*unwanted)(const void *context, struct wal_name),
                      const void *context)
{
    size_t kept = 0;
    FOR_EACH (file, &ledger->files) {
        struct wal_name name = offsite_file_name(*file);
        if (unwanted(context, name)) {
            note_change(ledger, name);
            message_release(file);
        } else {
            ledger->files.items[kept++] = *file;
        }
    }
    ledger->files.count = kept;
}

bool ledger_put(struct ledger *ledger, const Pmwal__OffsiteFile *file, struct error *err)
{
    struct file_set *files = &ledger->files;
    struct wal_name name = offsite_file_name(file);
    AUTO_MESSAGE Pmwal__OffsiteFile *copy = message_copy(&file->base);
    if (!copy)
        return fail_memory(err);
    ledger_remove(ledger, name);
    size_t at = file_set_from(files, name);
    if (!array_add(files, NULL, err))
        return false;
    memmove(files->items + at + 1, files->items + at, (files->count - 1 - at) * sizeof(void *));
    files->items[at] = TAKE(copy);
    note_change(ledger, name);
    return true;
}

Pmwal__Backup *ledger_backup(const struct ledger *ledger, const char *id)
{
    FOR_EACH (backup, &ledger->backups) {
        if (strcmp((*backup)->id, id) == 0)
            return *backup;
    }
    return NULL;
}

void ledger_remove_backup(struct ledger *ledger, const char *id)
{
    Pmwal__Backup *gone = ledger_backup(ledger, id);
    size_t kept = 0;
    FOR_EACH (backup, &ledger->backups) {
        if (*backup != gone)
            ledger->backups.items[kept++] = *backup;
    }
    ledger->backups.count = kept;
    message_release(&gone);
}

static int oldest_first(const void *a, const void *b)
{
    return backup_record_compare(*(Pmwal__Backup *const *)a, *(Pmwal__Backup *const *)b);
}

bool ledger_put_backup(struct ledger *ledger, const Pmwal__Backup *backup, struct error *err)
{
    Pmwal__Backup *copy = message_copy(&backup->base);
    if (copy)
        ledger_remove_backup(ledger, copy->id);
    if (!copy || !array_add(&ledger->backups, copy, err)) {
        message_release(&copy);
        return fail_memory(err);
    }
    array_sort(&ledger->backups, oldest_first);
    return true;
}

bool ledger_objects(const struct ledger *ledger, struct remote_objects *objects, struct error *err)
{
    bool added = true;
    objects->count = 0;
    FOR_EACH (part, &ledger->index)
        added = added && array_add(objects, *part, err);
    FOR_EACH (file, &ledger->files)
        added = added && offsite_list_parts((*file)->parts, (*file)->n_parts, objects, err);
    FOR_EACH (backup, &ledger->backups) {
        for (size_t i = 0; added && i < (*backup)->n_files; i++)
            added = remote_objects_add(objects,
                                       offsite_backup_object(*backup, (*backup)->files[i]).text,
                                       (*backup)->files[i]->size, err);
    }
    remote_objects_sort(objects);
    return added;
}
