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

static bool is_on_timeline(const void *timeline, struct wal_name name)
{
    return name.timeline == *(const uint32_t *)timeline;
}

void ledger_remove_timeline(struct ledger *ledger, uint32_t timeline)
{
    ledger_remove_if(ledger, is_on_timeline, &timeline);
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
