/* Downloads the heads, and picks the better copy of each. */
#include "offsite/fetch.h"

#include "offsite/internal.h"

#define HEAD_TRIES 3
#define HEAD_PATTERN "????????????????????????????????.[12].json"

void head_set_free(struct head_set *set)
{
    FOR_EACH (known, set)
        message_release(&known->head);
    free(set->items);
    *set = (struct head_set){0};
}

/* Which copy of a head has this name, or -1. */
static int copy_named(const char *name)
{
    for (int copy = 0; strspn(name, "0123456789abcdef") == 32 && copy < HEAD_COPIES; copy++)
        if (strcmp(name, offsite_head_name(name, copy).text) == 0)
            return copy;
    return -1;
}

static bool read_copy(const char *path, const char *store_id, Pmwal__OffsiteHead **head,
                      struct error *err)
{
    AUTO_FREE char *text = NULL;
    size_t size;
    if (path_is_missing(path))
        return fail_as(err, ERROR_DAMAGE, "it could not be downloaded and decrypted");
    bool read = file_read_text(path, OFFSITE_TEXT_MAX, &text, &size, err);
    unlink(path);
    if (!read || !offsite_head_parse(text, size, head, err))
        return false;
    return strcmp((*head)->store_id, store_id) == 0 ||
           fail_as(err, ERROR_DAMAGE, "it is another store's");
}

/* The names come in order, so a store's two copies follow each other. */
static bool add_copy(struct head_set *set, const char *scratch, const char *name, struct error *err)
{
    struct known_head fresh = {0};
    AUTO_MESSAGE Pmwal__OffsiteHead *head = NULL;
    memcpy(fresh.store_id.text, name, 32);
    if ((set->count == 0 ||
         strcmp(set->items[set->count - 1].store_id.text, fresh.store_id.text) != 0) &&
        !array_add(set, fresh, err))
        return false;
    struct known_head *known = &set->items[set->count - 1];
    known->undecryptable |= path_is_missing(path_format("%s/%s", scratch, name).text);
    if (!read_copy(path_format("%s/%s", scratch, name).text, fresh.store_id.text, &head, err)) {
        error_add_context(err, "could not read the off-site head \"%s\"", name);
        known->fault = *err;
        return err->kind == ERROR_DAMAGE;
    }
    known->twice = known->head && known->head->sequence == head->sequence;
    if (!known->head || known->head->sequence < head->sequence) {
        message_release(&known->head);
        known->head = TAKE(head);
        known->copy = copy_named(name);
    }
    return true;
}

static bool add_arrived(void *objects, const char *name, struct error *err)
{
    return remote_objects_add(objects, name, 0, err);
}

static bool fetch_heads_once(const struct remote *remote, const char *scratch, struct head_set *set,
                             struct error *err)
{
    AUTO_ARRAY struct remote_objects listed = {0};
    head_set_free(set);
    bool all = rclone_download_matching(remote, HEADS_DIRECTORY, HEAD_PATTERN, scratch, err);
    /* A copy that cannot be decrypted must neither hide the other, nor pass for absent. */
    if (all ? !directory_each(scratch, add_arrived, &listed, err)
            : err->kind != ERROR_DAMAGE || !rclone_list(remote, HEADS_DIRECTORY, &listed, err))
        return false;
    remote_objects_sort(&listed);
    FOR_EACH (object, &listed) {
        if (copy_named(object->name) >= 0 && !add_copy(set, scratch, object->name, err))
            return false;
    }
    return true;
}

/* Where a write is not atomic, a slow reader may meet both copies while they are being written. */
bool offsite_fetch_heads(const struct remote *remote, const char *scratch, struct head_set *set,
                         struct error *err)
{
    for (int tries = 1;; tries++) {
        bool whole = fetch_heads_once(remote, scratch, set, err);
        bool fetched = whole;
        FOR_EACH (known, set)
            whole &= known->head != NULL;
        if (whole || tries == HEAD_TRIES || (!fetched && !strstr(err->message, UNKNOWN_CAUSE)))
            return fetched;
    }
}
