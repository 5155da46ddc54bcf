/* Downloads and searches a head's list of files, and checks the files' objects. */
#include <fcntl.h>

#include "offsite/fetch.h"
#include "util/digest.h"

void file_set_free(struct file_set *set)
{
    FOR_EACH (file, set)
        message_release(file);
    free(set->items);
    *set = (struct file_set){0};
}

static int compare_to(const Pmwal__OffsiteFile *file, struct wal_name name)
{
    struct wal_name own = offsite_file_name(file);
    return wal_name_compare(&own, &name);
}

static int by_name(const void *a, const void *b)
{
    return compare_to(*(Pmwal__OffsiteFile *const *)a,
                      offsite_file_name(*(Pmwal__OffsiteFile *const *)b));
}

size_t file_set_from(const struct file_set *set, struct wal_name name)
{
    size_t low = 0;
    for (size_t high = set->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (compare_to(set->items[middle], name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

Pmwal__OffsiteFile *file_set_find(const struct file_set *set, struct wal_name name)
{
    size_t at = file_set_from(set, name);
    return at < set->count && compare_to(set->items[at], name) == 0 ? set->items[at] : NULL;
}

Pmwal__OffsiteFile *file_set_find_or_partial(const struct file_set *set, struct wal_name name)
{
    Pmwal__OffsiteFile *file = file_set_find(set, name);
    return file ? file : file_set_find(set, wal_name_as(name, WAL_PARTIAL));
}

bool file_set_lacks_part(const struct file_set *set, const Pmwal__OffsiteHead *head, size_t part,
                         struct wal_name *last)
{
    struct cluster_identity cluster = offsite_cluster(head);
    struct wal_name first;
    struct error ignored;
    if (!wal_name_parse(path_format("%.24s", strchr(head->index[part]->name, '/') + 1).text, &first,
                        &ignored))
        return false;
    lsn_t start = wal_name_start(&cluster, first);
    lsn_t end =
        min_u64(start + (lsn_t)SEGMENTS_AN_INDEX * cluster.segment_size - 1, start | UINT32_MAX);
    if (first.timeline == head->timeline)
        end = min_u64(end, head->end_lsn - 1);
    *last = wal_name_at(&cluster, first.timeline, end, WAL_SEGMENT);
    for (size_t i = file_set_from(set, first); i < set->count; i++) {
        struct wal_name name = offsite_file_name(set->items[i]);
        if (name.kind != WAL_PARTIAL)
            return name.timeline != first.timeline || wal_name_start(&cluster, name) > end;
    }
    return true;
}

static bool add_files(struct file_set *set, Pmwal__OffsiteFile *const *files, size_t count,
                      struct error *err)
{
    for (size_t i = 0; i < count; i++) {
        AUTO_MESSAGE Pmwal__OffsiteFile *copy = message_copy(&files[i]->base);
        if (!copy || !array_add(set, copy, err))
            return fail_memory(err);
        copy = NULL;
    }
    return true;
}

static bool add_index(struct file_set *set, const Pmwal__OffsiteHead *head, const char *scratch,
                      const struct remote_object *object, struct error *err)
{
    struct path path = path_format("%s/%s", scratch, object->name);
    AUTO_MESSAGE Pmwal__OffsiteIndex *index = NULL;
    AUTO_FREE char *text = NULL;
    size_t size;
    bool read = offsite_check_object(scratch, object->name, object->size, err) &&
                file_read_text(path.text, OFFSITE_TEXT_MAX, &text, &size, err);
    unlink(path.text);
    return read &&
           (offsite_index_parse(head, text, size, &index, err) ||
            with_context(err, "could not read the off-site object \"%s\"", object->name)) &&
           add_files(set, index->files, index->n_files, err);
}

bool offsite_fetch_files(const struct remote *remote, const Pmwal__OffsiteHead *head,
                         const char *scratch, struct file_set *set, struct error *err)
{
    AUTO_ARRAY struct remote_objects objects = {0};
    bool whole = true;
    file_set_free(set);
    if (!offsite_list_parts(head->index, head->n_index, &objects, err) ||
        !rclone_download(remote, head->store_id, &objects, scratch, err) ||
        !add_files(set, head->files, head->n_files, err))
        return false;
    FOR_EACH (object, &objects) {
        if (add_index(set, head, scratch, object, err))
            continue;
        if (err->kind != ERROR_DAMAGE)
            return false;
        whole = false;
    }
    array_sort(set, by_name);
    return whole;
}

bool offsite_check_object(const char *directory, const char *name, uint64_t size, struct error *err)
{
    struct path path = path_format("%s/%s", directory, name);
    uint64_t found, digest;
    if (path_is_missing(path.text))
        return fail_as(err, ERROR_DAMAGE,
                       "the off-site object \"%s\" is missing, or cannot be decrypted", name);
    AUTO_CLOSE int fd = file_open(path.text, O_RDONLY, err);
    if (fd < 0 || !file_size(fd, path.text, &found, err) ||
        !file_digest(fd, path.text, found, &digest, err))
        return false;
    return (found == size && digest == offsite_object_digest(name)) ||
           fail_as(err, ERROR_DAMAGE, "the off-site object \"%s\" has been changed", name);
}

bool offsite_assemble(const char *directory, const Pmwal__OffsiteFile *file, int fd,
                      uint64_t length, uint64_t *digest, struct error *err)
{
    AUTO_FREE void *chunk = malloc(CHUNK_SIZE);
    uint64_t offset = 0;
    *digest = 0;
    if (!chunk)
        return fail_memory(err);
    for (size_t i = 0; i < file->n_parts; i++)
        if (!offsite_check_object(directory, file->parts[i]->name, file->parts[i]->size, err))
            return false;
    for (size_t i = 0; i < file->n_parts; i++) {
        const Pmwal__OffsiteObject *part = file->parts[i];
        struct path path = path_format("%s/%s", directory, part->name);
        AUTO_CLOSE int part_fd = file_open(path.text, O_RDONLY, err);
        AUTO_DECOMPRESSOR struct decompressor *input = NULL;
        if (part_fd < 0 ||
            !decompressor_open(offsite_object_codec(part->name), part_fd, path.text, &input, err))
            return false;
        for (size_t left = part->length, got; left > 0; left -= got, offset += got) {
            if (!decompressor_read(input, chunk, min_u64(left, CHUNK_SIZE), &got, err))
                return false;
            if (got == 0)
                return fail_as(err, ERROR_DAMAGE, "the off-site object \"%s\" is too short",
                               part->name);
            if (offset < length)
                *digest = digest_add(*digest, chunk, min_u64(got, length - offset));
            if (fd >= 0 && !file_write(fd, "a segment", offset, chunk, got, err))
                return false;
        }
    }
    return true;
}
