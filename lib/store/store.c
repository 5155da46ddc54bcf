/* Opens a store, and keeps its control file. */
#include <fcntl.h>

#include "archive/reserve.h"
#include "store/internal.h"
#include "util/mount.h"

void store_notify(struct store *store, const struct error *what)
{
    if (store->options.notice)
        store->options.notice(what);
}

struct control store_control(struct store *store)
{
    HOLD(&store->mutex);
    return store->control;
}

struct cluster_identity store_cluster(struct store *store)
{
    HOLD(&store->mutex);
    return store->control.owner.cluster;
}

struct compression store_compression(struct store *store)
{
    HOLD(&store->mutex);
    return store->compression;
}

void store_set_compression(struct store *store, struct compression compression)
{
    HOLD(&store->mutex);
    store->compression = compression;
}

bool store_keep_reserve(struct store *store, struct error *err)
{
    return archive_keep_reserve(store->archive, store_cluster(store).segment_size, err);
}

bool store_replace_control(struct store *store, struct control *control, struct error *err)
{
    if (store->options.mode == STORE_READ_ONLY)
        return fail(err, "store \"%s\" is open only for reading", store->directory.text);
    if (control->fenced_timeline < store->control.fenced_timeline)
        forget_dismissals(control);
    if (!store->control_unsure && memcmp(control, &store->control, sizeof(*control)) == 0)
        return true;
    store->control_unsure = !control_write(store->directory.text, control, err);
    if (store->control_unsure)
        return false;
    HOLD(&store->mutex);
    store->control = *control;
    return true;
}

bool store_amend(struct store *store, size_t offset, const void *value, size_t size,
                 struct error *err)
{
    HOLD(&store->amending);
    struct control control = store_control(store);
    memcpy((char *)&control + offset, value, size);
    return store_replace_control(store, &control, err);
}

bool store_change_control(struct store *store, control_change *change, void *context,
                          struct error *err)
{
    HOLD(&store->amending);
    struct control control = store_control(store);
    return change(&control, context, err) && store_replace_control(store, &control, err);
}

bool store_bind(struct store *store, const struct cluster_identity *cluster, struct error *err)
{
    HOLD(&store->amending);
    struct control control = store_control(store);
    if (control.owner.cluster.segment_size != 0)
        return wal_same_cluster(&control.owner.cluster, cluster, err);
    control.owner.cluster = *cluster;
    return store_replace_control(store, &control, err);
}

bool store_is_open_to_wal(struct store *store, struct error *err)
{
    HOLD(&store->mutex);
    if (!store->control.retired)
        return true;
    fail_as(err, ERROR_CONFLICT, "store \"%s\" is retired, and takes no more WAL",
            store->directory.text);
    return with_hint(err, "It still serves restores. Give new WAL a new archive_dir.");
}

static bool refuse_missing_store(const struct store *store, struct error *err)
{
    fail(err, "there is no pmwal store in \"%s\"", store->directory.text);
    return with_hint(err, "Check the path, and that its file system is mounted. On a new "
                          "installation, run \"pmwal setup\".");
}

static bool create_store(struct store *store, struct error *err)
{
    const char *directory = store->directory.text;
    if (access(default_ring_path(directory).text, F_OK) == 0) {
        fail_as(err, ERROR_DAMAGE, "store \"%s\" has a ring but no control file", directory);
        return with_hint(err, "Restore pmwal/control from a copy of the store.");
    }
    /* The control file comes last: with it, the store exists. */
    return control_new(&store->control, err) && store_check_ring_paths(store, err) &&
           archive_create(directory, err) && control_write(directory, &store->control, err);
}

static bool lock_and_load(struct store *store, struct error *err)
{
    const char *directory = store->directory.text;
    bool create = store->options.mode == STORE_CREATE;
    if (create ? !directory_create(directory, err) ||
                     !directory_create(path_format("%s/pmwal", directory).text, err)
               : !control_read(directory, &store->control, err))
        return err->kind == ERROR_ABSENT && refuse_missing_store(store, err);
    if (store->options.mode == STORE_READ_ONLY)
        return true;

    store->lock_fd = file_open(path_format("%s/pmwal/lock", directory).text, O_RDWR | O_CREAT, err);
    if (store->lock_fd < 0)
        return false;
    if (!file_lock(store->lock_fd, "store", directory, err)) {
        err->kind = errno == EWOULDBLOCK ? ERROR_BUSY : err->kind;
        return false;
    }
    if (!control_read(directory, &store->control, err))
        return create && err->kind == ERROR_ABSENT && create_store(store, err);
    /* A killed process may have renamed it and not synced that. */
    return directory_sync(path_format("%s/pmwal", directory).text, err);
}

static bool choose_ring_paths(struct store *store, const struct store_options *options,
                              struct error *err)
{
    struct ring_paths *paths = &store->wanted_paths;
    paths->copy[0] = default_ring_path(store->directory.text);
    paths->count = 1;
    if (options->ring_path && options->ring_path[0] &&
        !path_absolute(options->ring_path, &paths->copy[0], err))
        return false;
    if (!options->mirror_path || !options->mirror_path[0])
        return true;
    if (!path_absolute(options->mirror_path, &paths->copy[paths->count++], err))
        return false;
    if (strcmp(path_resolved(paths->copy[0].text).text, path_resolved(paths->copy[1].text).text) !=
        0)
        return true;
    fail(err, "the ring and its mirror are both \"%s\"", paths->copy[0].text);
    return with_hint(err, "Put mirror_ring_path on another device, or unset it.");
}

static const char *archive_warning(const char *directory)
{
    static const char *const overlays[] = {
        [OVERLAY_VOLATILE] = "the archive is on a volatile overlayfs, which ignores syncs",
        [OVERLAY_NOT_ON_DISK] =
            "the archive is on overlayfs, whose upper layer shows no disk under it",
    };
    if (path_is_volatile(directory))
        return "the archive's file system is in RAM";
    return overlays[file_overlay(path_format("%s/pmwal/lock", directory).text)];
}

bool store_open(const struct store_options *options, struct store **opened, struct error *err)
{
    AUTO_STORE struct store *store = calloc(1, sizeof(*store));
    if (!store)
        return fail_memory(err);
    store->lock_fd = -1;
    store->options = *options;
    store->options.directory = store->options.ring_path = store->options.mirror_path = NULL;
    store->compression = options->compression;
    pthread_mutex_init(&store->draining, NULL);
    pthread_rwlock_init(&store->pruning, NULL);
    pthread_mutex_init(&store->damage_mutex, NULL);
    pthread_mutex_init(&store->amending, NULL);
    pthread_mutex_init(&store->mutex, NULL);

    bool writable = options->mode != STORE_READ_ONLY;
    /* In a snapshot's order: the ring, the catalog, and for a reader the control file again. */
    if (!path_absolute(options->directory, &store->directory, err) ||
        !choose_ring_paths(store, options, err) || !lock_and_load(store, err) ||
        !store_open_ring(store, err) ||
        !archive_open(store->directory.text, writable, options->notice, &store->archive, err) ||
        !(writable ? store_prepare_ring : store_reload_control)(store, err))
        return false;
    store->archive_warning = archive_warning(store->directory.text);
    *opened = TAKE(store);
    return true;
}

void store_close(struct store **store)
{
    if (!*store)
        return;
    struct ring *ring = (*store)->ring;
    ring_close(&ring);
    archive_close(&(*store)->archive);
    cleanup_close(&(*store)->lock_fd);
    free((*store)->damaged.items);
    free(TAKE(*store));
}

bool store_is_supplied(const struct store *store)
{
    return store->options.supply;
}

static bool describe(struct snapshot *snapshot, struct store_status *status, struct error *err)
{
    struct store *store = snapshot->store;
    struct ring *ring = store->ring;
    if (store->options.mode == STORE_READ_ONLY && !snapshot_know_end(snapshot, err))
        return false;
    *status = (struct store_status){.control = snapshot->control,
                                    .ring = snapshot->ring,
                                    .end_unknown = snapshot->ring.phase == RING_OPENED,
                                    .salvaged = store->options.salvage && store->repaired,
                                    .cut_short = store->cut_short,
                                    .ring_given_up = store->ring_given_up,
                                    .persist = store->probed_persist,
                                    .warning = store->probed_warning,
                                    .archive = snapshot->listing->totals};
    for (size_t i = 0; ring && ring_medium(ring, i); i++) {
        const struct medium *medium = ring_medium(ring, i);
        status->ring_capacity = ring_capacity(ring);
        status->ring_paths.copy[status->ring_paths.count++] = medium->path;
        if (i == 0 && store->options.mode != STORE_READ_ONLY)
            status->persist = medium->persist;
        if (medium->warning)
            status->warning = medium->warning;
        status->salvaged |= medium->unreadable;
    }
    if (!status->warning)
        status->warning = store->archive_warning;
    return true;
}

bool store_status(struct store *store, struct store_status *status, struct error *err)
{
    return ON_SNAPSHOT(store, snapshot, describe(snapshot, status, err), err);
}

bool store_find_listed(struct store *store, struct wal_name name, struct archive_file *file)
{
    AUTO_LISTING const struct listing *listing = archive_listing(store->archive);
    const struct catalog_entry *entry = listing_find(listing, name);
    if (entry)
        *file = archive_listed(store->archive, *entry);
    return entry;
}

bool store_install(struct store *store, struct archive_file *staged, struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    return archive_install(store->archive, &cluster, staged, err);
}

bool store_blame_ring(struct store *store, const struct error *err)
{
    if (err->kind == ERROR_DAMAGE)
        store_suspect_ring(store);
    return false;
}

void store_suspect_ring(struct store *store)
{
    if (store->ring)
        ring_suspect(store->ring);
}

enum ring_phase store_ring_phase(const struct store *store)
{
    return ring_phase(store->ring);
}

lsn_t store_drained_position(const struct store *store)
{
    return store->ring ? ring_view(store->ring).base.position : 0;
}
