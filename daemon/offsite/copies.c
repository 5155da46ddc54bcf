/* Finds and downloads the copies of a combination. */
#include "offsite/combine.h"

const struct offsite_copy *combination_find(const struct combination *combination,
                                            struct wal_name name)
{
    const struct offsite_copy *copies = combination->copies.items;
    size_t low = 0;
    for (size_t high = combination->copies.count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (wal_name_compare(&copies[middle].name, &name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    bool found = low < combination->copies.count && wal_name_compare(&copies[low].name, &name) == 0;
    return found ? &copies[low] : NULL;
}

const struct offsite_backup *combination_find_backup(const struct combination *combination,
                                                     const char *id)
{
    FOR_EACH (backup, &combination->backups)
        if (strcmp(backup->record->id, id) == 0)
            return backup;
    return NULL;
}

struct path offsite_copy_home(const struct offsite_copy *copy, const char *directory)
{
    return path_format("%s/%s", directory, copy->store_id);
}

bool offsite_download_copies(const struct remote *remote, const struct offsite_copy *const *copies,
                             size_t count, const char *directory, struct error *err)
{
    AUTO_ARRAY struct remote_objects objects = {0};
    for (size_t i = 0; i < count; i++) {
        const Pmwal__OffsiteFile *file = copies[i]->file;
        for (size_t j = 0; j < file->n_parts; j++) {
            struct path name = path_format("%s/%s", copies[i]->store_id, file->parts[j]->name);
            if (!remote_objects_add(&objects, name.text, file->parts[j]->size, err))
                return false;
        }
    }
    return rclone_download(remote, "", &objects, directory, err);
}

void offsite_remove_download(const struct offsite_copy *copy, const char *directory)
{
    struct path home = offsite_copy_home(copy, directory);
    for (size_t i = 0; i < copy->file->n_parts; i++)
        unlink(path_format("%s/%s", home.text, copy->file->parts[i]->name).text);
}

void combination_free(struct combination *combination)
{
    FOR_EACH (files, &combination->files)
        file_set_free(files);
    head_set_free(&combination->heads);
    free(combination->files.items);
    free(combination->copies.items);
    free(combination->backups.items);
    free(combination->unlisted.items);
    free(combination->warnings.items);
    *combination = (struct combination){0};
}
