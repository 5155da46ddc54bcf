/* Loads the ledger from the remote, unless that is another cluster's or has another key. */
#include "offsite/ledger.h"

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

/* Whether one copy of the head is all that this key shows of the store. That happens if the key
 * changes just as rclone starts to send the head. */
static bool is_lone_head(const struct remote *remote, const struct known_head *own, bool *lone,
                         struct error *err)
{
    AUTO_ARRAY struct remote_objects directories = {0};
    *lone = false;
    if (!own->head || own->twice || own->head->timeline == 0)
        return true;
    if (!rclone_list_directories(remote, &directories, err))
        return false;
    *lone = !remote_objects_find(&directories, own->store_id.text);
    return true;
}

/* Under another key the copy would begin again, and no one key would restore all of it. */
static bool check_key(const struct remote *remote, const struct ledger *ledger,
                      const struct known_head *own, bool had_head, struct error *err)
{
    bool wrong = had_head && own->undecryptable;
    bool lone;
    FOR_EACH (known, &ledger->others) {
        if (known->head)
            return true;
        wrong |= known->undecryptable;
    }
    if (!is_lone_head(remote, own, &lone, err))
        return false;
    if (own->head && !lone)
        return true;
    if (!wrong && had_head && (lone || !own->store_id.text[0]) &&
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
