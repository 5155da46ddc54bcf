/* Finds stores that have WAL in the remote, and no head. No reader would notice them otherwise. */
#include "offsite/combine.h"

static bool has_head(const struct head_set *heads, const char *store_id)
{
    FOR_EACH (known, heads)
        if (strcmp(known->store_id.text, store_id) == 0)
            return true;
    return false;
}

/* Its name is empty if there is none. Retention may leave a directory, and others' files in it. */
static bool find_last_wal(const struct remote *remote, const char *store_id,
                          struct wal_name_text *last, struct error *err)
{
    AUTO_ARRAY struct remote_objects objects = {0};
    struct wal_name name;
    if (!rclone_list(remote, store_id, &objects, err))
        return false;
    FOR_EACH (object, &objects)
        if (offsite_object_file(object->name, &name) && wal_name_holds_wal(name))
            *last = wal_name_format(name);
    return true;
}

bool combination_note_headless(const struct remote *remote, struct combination *combination,
                               struct error *err)
{
    AUTO_ARRAY struct remote_objects directories = {0};
    if (!rclone_list_directories(remote, &directories, err))
        return false;
    FOR_EACH (directory, &directories) {
        const char *id = directory->name;
        struct wal_name_text last = {""};
        struct error warning;
        if (!offsite_is_store_id(id) || has_head(&combination->heads, id))
            continue;
        if (!find_last_wal(remote, id, &last, err))
            return false;
        if (!last.text[0])
            continue;
        error_set(
            &warning, ERROR_DAMAGE,
            "store %s has no head in the off-site copy, so its WAL, up to \"%s\", is left out", id,
            last.text);
        error_set_hint(&warning, "If its daemon runs, reload that, and let it finish a round. "
                                 "Otherwise see \"A store without a head\" in the manual's "
                                 "offsite-restore.md.");
        if (!array_add(&combination->warnings, warning, err))
            return false;
    }
    return true;
}
