#include "store/control.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/random.h>

#include "util/digest.h"
#include "util/swap.h"

#define CONTROL_MAGIC "pmwalctl"
#define CONTROL_VERSION 1

struct store_id_text control_store_id(const struct control *control)
{
    struct store_id_text id;
    for (size_t i = 0; i < sizeof(control->owner.store_id); i++)
        snprintf(id.text + 2 * i, 3, "%02x", control->owner.store_id[i]);
    return id;
}

struct path control_path(const char *directory)
{
    return path_format("%s/pmwal/control", directory);
}

struct path default_ring_path(const char *directory)
{
    return path_format("%s/pmwal/ring", directory);
}

struct ring_paths control_ring_paths(const struct control *control, const char *directory)
{
    struct ring_paths paths = {.count = control->ring_copies};
    for (size_t i = 0; i < paths.count; i++) {
        const char *path = control->ring_path[i];
        paths.copy[i] = path[0] ? path_format("%s", path) : default_ring_path(directory);
    }
    return paths;
}

bool control_new(struct control *control, struct error *err)
{
    *control = (struct control){.version = CONTROL_VERSION};
    memcpy(control->magic, CONTROL_MAGIC, sizeof(control->magic));
    return getentropy(control->owner.store_id, sizeof(control->owner.store_id)) == 0 ||
           fail_errno(err, "could not make an identifier for the store");
}

struct lost_range *control_lost_range(struct control *control, uint32_t timeline)
{
    for (size_t i = 0; i < LOST_RANGES_MAX; i++) {
        if (control->lost_ranges[i].timeline == timeline)
            return &control->lost_ranges[i];
    }
    return NULL;
}

static bool is_sound(const struct control *control)
{
    const struct cluster_identity *cluster = &control->owner.cluster;
    for (size_t i = 0; i < RING_COPIES_MAX; i++) {
        if (control->ring_path[i][DIRECTORY_MAX - 1] != '\0')
            return false;
    }
    const struct promise *promise = &control->promise;
    return promise->candidate[sizeof(promise->candidate) - 1] == '\0' &&
           promise->address[sizeof(promise->address) - 1] == '\0' &&
           control->ring_copies <= RING_COPIES_MAX &&
           control->diverged[sizeof(control->diverged) - 1] == '\0' &&
           (cluster_identity_is_valid(cluster) ||
            (cluster->segment_size == 0 && control->ring_copies == 0));
}

static bool read_once(const char *path, struct control *control, uint64_t *size, struct error *err)
{
    AUTO_CLOSE int fd = file_open(path, O_RDONLY | O_NONBLOCK, err);
    return fd >= 0 && file_size(fd, path, size, err) &&
           file_read(fd, path, 0, control, sizeof(*control), err);
}

/* Beside a writer, the file that was opened may have become the spare, and be half overwritten. */
static bool read_settled(const char *path, struct control *control, uint64_t *size,
                         struct error *err)
{
    struct control earlier;
    if (!read_once(path, control, size, err))
        return false;
    do {
        earlier = *control;
        if (!read_once(path, control, size, err))
            return false;
    } while (memcmp(&earlier, control, sizeof(earlier)) != 0);
    return true;
}

bool control_read(const char *directory, struct control *control, struct error *err)
{
    struct path path = control_path(directory);
    uint64_t size;
    if (!read_settled(path.text, control, &size, err))
        return false;
    bool intact = size == sizeof(*control) && CHECKSUM_MATCHES(control) &&
                  memcmp(control->magic, CONTROL_MAGIC, sizeof(control->magic)) == 0;
    if (intact && control->version != CONTROL_VERSION) {
        fail(err, "\"%s\" has format version %u", path.text, control->version);
        return with_hint(err, "A later pmwal wrote it. Use that version.");
    }
    if (intact && is_sound(control))
        return true;
    fail_as(err, ERROR_DAMAGE, "\"%s\" is damaged", path.text);
    return with_hint(err, "Restore it from a copy of the store. The archived WAL files are intact "
                          "without it, and a new store can take them over.");
}

bool control_write(const char *directory, struct control *control, struct error *err)
{
    SET_CHECKSUM(control);
    return swap_replace(control_path(directory).text, &(struct iovec){control, sizeof(*control)}, 1,
                        err);
}

bool control_reserve(const char *directory, struct error *err)
{
    return swap_reserve(control_path(directory).text, sizeof(struct control), err);
}
