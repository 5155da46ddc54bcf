/* Creates a ring, without harm to whatever else may be at its path. */
#include <sys/stat.h>

#include "ring/internal.h"
#include "util/digest.h"

bool ring_capacity_for(const struct ring_paths *paths, const struct cluster_identity *cluster,
                       uint64_t size, uint64_t *capacity, struct error *err)
{
    uint64_t least = (uint64_t)RING_SEGMENTS_MIN * cluster->segment_size;
    size = max_u64(size, least);
    for (size_t i = 0; i < paths->count; i++) {
        const char *path = paths->copy[i].text;
        AUTO_MEDIUM struct medium *device = NULL;
        if (!medium_is_device(path))
            continue;
        if (!medium_open_read_only(path, &device, err))
            return false;
        if (device->size < RING_HEADER_SIZE + least)
            return fail(err, "device \"%s\" is too small: the ring needs %" PRIu64 " MB", path,
                        (RING_HEADER_SIZE + least) / MIB);
        size = min_u64(size, device->size - RING_HEADER_SIZE);
    }
    *capacity = align_down(size, cluster->segment_size);
    return true;
}

static bool refuse_foreign(const char *path, struct error *err)
{
    fail(err, "\"%s\" holds something that is not a pmwal ring", path);
    if (medium_is_device(path))
        return with_hint(err, "If nothing on it is needed, clear it: daxio -z -l 2M -o %s", path);
    return with_hint(err, "Move that file away, or set ring_path to a name that is not in use.");
}

bool ring_path_is_available(const char *path, const uint8_t *store_id, struct error *err)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return errno == ENOENT || fail_errno(err, "could not examine \"%s\"", path);
    if (S_ISREG(status.st_mode) && status.st_size == 0)
        return true;
    if (!S_ISCHR(status.st_mode) &&
        (!S_ISREG(status.st_mode) || (uint64_t)status.st_size < RING_HEADER_SIZE))
        return refuse_foreign(path, err);

    AUTO_MEDIUM struct medium *medium = NULL;
    struct ring_identity identity = {0};
    struct ring_state state;
    if (!medium_open_read_only(path, &medium, err))
        return false;
    if (!ring_read_identity(medium, &identity, err)) {
        if (err->kind != ERROR_DAMAGE)
            return false;
        /* A device is set up in place, and its magic number is written last. */
        bool blank = all_zero(identity.magic, sizeof(identity.magic));
        return (S_ISCHR(status.st_mode) && blank) || refuse_foreign(path, err);
    }
    if (memcmp(identity.owner.store_id, store_id, sizeof(identity.owner.store_id)) != 0) {
        fail_as(err, ERROR_CONFLICT, "ring \"%s\" belongs to another store", path);
        return with_hint(err, "Give each store its own ring_path. If this is the right ring, "
                              "check archive_dir, and that its file system is mounted.");
    }
    if (!ring_load_state(&medium, 1, &identity, &state, err))
        return false;
    if (state.empty)
        return true;
    fail_as(err, ERROR_CONFLICT, "ring \"%s\" holds WAL, but the store does not use it", path);
    return with_hint(err, "Move it away, or choose another ring_path.");
}

static bool open_draft(const char *path, const char *draft, uint64_t size, enum persist persist,
                       struct medium **medium, struct error *err)
{
    if (medium_create_file(draft, size, err) && medium_open(draft, persist, medium, err))
        return true;
    unlink(draft);
    return with_context(err, "could not set up ring \"%s\"", path);
}

bool ring_probe(const char *path, enum persist persist, enum persist *chosen, const char **warning,
                struct error *err)
{
    AUTO_MEDIUM struct medium *medium = NULL;
    struct path draft = path_format("%s.new", path);
    if (medium_is_device(path)
            ? !medium_open(path, persist, &medium, err)
            : !open_draft(path, draft.text, MEDIUM_BLOCK_MAX, persist, &medium, err) ||
                  !file_remove(draft.text, err))
        return false;
    *chosen = medium->persist;
    *warning = medium->warning;
    return true;
}

static bool put(struct medium *medium, uint64_t offset, const void *data, size_t size,
                struct error *err)
{
    return medium->ops->write(medium, offset, data, size, err) && medium->ops->barrier(medium, err);
}

static bool put_first_state(struct medium *medium, struct error *err)
{
    struct ring_state state = {.sequence = 1, .empty = true};
    SET_CHECKSUM(&state);
    return ring_put_state(medium, &state, err);
}

/* The magic number is one atomic store, so a crash leaves the old ring, a blank, or the new. */
static bool create_on_device(const char *path, const struct ring_identity *identity,
                             enum persist persist, struct error *err)
{
    const size_t magic = sizeof(identity->magic);
    AUTO_MEDIUM struct medium *medium = NULL;
    AUTO_FREE void *zeros = calloc(CHUNK_SIZE, 1);
    if (!zeros)
        return fail_memory(err);
    if (!medium_open(path, persist, &medium, err) || !put(medium, 0, zeros, magic, err))
        return false;
    for (uint64_t at = 0; at < RING_HEADER_SIZE + identity->capacity; at += CHUNK_SIZE) {
        if (!medium->ops->write(medium, at, zeros, CHUNK_SIZE, err))
            return false;
    }
    return medium->ops->barrier(medium, err) && put_first_state(medium, err) &&
           put(medium, magic, (const char *)identity + magic, sizeof(*identity) - magic, err) &&
           put(medium, 0, identity->magic, magic, err);
}

static bool create_file(const char *path, const struct ring_identity *identity,
                        enum persist persist, struct error *err)
{
    AUTO_MEDIUM struct medium *medium = NULL;
    struct path draft = path_format("%s.new", path);
    uint64_t size = RING_HEADER_SIZE + align_up(identity->capacity, 2 * MIB);
    /* The empty ring goes first, because a small device has no room for two. */
    return medium_remove_file(path, err) &&
           open_draft(path, draft.text, size, persist, &medium, err) &&
           put_first_state(medium, err) && put(medium, 0, identity, sizeof(*identity), err) &&
           file_rename(draft.text, path, err);
}

bool ring_create(const struct ring_paths *paths, const struct ring_owner *owner, uint64_t capacity,
                 enum persist persist, struct error *err)
{
    struct ring_identity identity = {
        .version = RING_VERSION, .owner = *owner, .capacity = capacity};
    memcpy(identity.magic, RING_MAGIC, sizeof(identity.magic));
    SET_CHECKSUM(&identity);
    for (size_t i = 0; i < paths->count; i++) {
        const char *path = paths->copy[i].text;
        if (!ring_path_is_available(path, owner->store_id, err) ||
            !(medium_is_device(path) ? create_on_device : create_file)(path, &identity, persist,
                                                                       err))
            return false;
    }
    return true;
}
