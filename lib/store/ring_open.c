/* Finds, opens or creates the copies of a store's ring, and records where they are. */
#include "store/home.h"
#include "store/internal.h"
#include "util/mount.h"

bool ring_paths_include(const struct ring_paths *paths, const char *path)
{
    for (size_t i = 0; i < paths->count; i++) {
        if (strcmp(paths->copy[i].text, path) == 0)
            return true;
    }
    return false;
}

struct ring_paths store_recorded_ring_paths(const struct store *store)
{
    return control_ring_paths(&store->control, store->directory.text);
}

/* skip-gap's dry run must decide as skip-gap would. */
static bool acts_as_writer(const struct store *store)
{
    return store->options.mode != STORE_READ_ONLY || store->options.salvage;
}

/* A writer leaves a copy out only once the settings do. */
static bool needs_copy(const struct store *store, const char *path)
{
    return acts_as_writer(store) && ring_paths_include(&store->wanted_paths, path);
}

static bool may_use(const struct store *store, const char *path, struct error *err)
{
    return !acts_as_writer(store) ||
           home_may_use_ring(store->directory.text, &store->control, path, err);
}

/* A full disk must not stop a start or a fence. */
static void record_home(struct store *store, const struct control *control)
{
    struct error err;
    if (all_zero(control->ring_path, sizeof(control->ring_path)) ||
        home_record(store->directory.text, &err))
        return;
    error_add_context(&err, "a daemon on a copy of this store could take its ring");
    store_notify(store, &err);
}

bool store_record_ring_paths(struct store *store, const struct ring_paths *paths,
                             uint64_t generation, struct error *err)
{
    HOLD(&store->amending);
    struct control control = store_control(store);
    if (control.owner.generation != generation)
        memset(control.shutdowns, 0, sizeof(control.shutdowns));
    control.owner.generation = generation;
    control.ring_copies = (uint32_t)paths->count;
    memset(control.ring_path, 0, sizeof(control.ring_path));
    for (size_t i = 0; i < paths->count; i++) {
        const char *path = paths->copy[i].text;
        if (strcmp(path, default_ring_path(store->directory.text).text) != 0)
            memcpy(control.ring_path[i], path, strnlen(path, DIRECTORY_MAX - 1));
    }
    if (!store_replace_control(store, &control, err))
        return false;
    record_home(store, &control);
    return true;
}

bool store_check_ring_paths(struct store *store, struct error *err)
{
    struct ring_paths in_use = store_recorded_ring_paths(store);
    const char *warning = NULL;
    enum persist persist[RING_COPIES_MAX] = {PERSIST_AUTO};
    for (size_t i = 0; store->options.stream && i < store->wanted_paths.count; i++) {
        const char *path = store->wanted_paths.copy[i].text;
        if (ring_paths_include(&in_use, path))
            continue;
        if (!may_use(store, path, err) ||
            !ring_path_is_available(path, store->control.owner.store_id, err) ||
            !ring_probe(path, store->options.persist, &persist[i], &warning, err))
            return false;
        if (warning && !store->control.ring_copies)
            store->probed_warning = warning;
    }
    store->probed_persist = persist[0];
    return true;
}

static bool refuse_missing_ring(const char *path, bool mirrored, struct error *err)
{
    fail_as(err, ERROR_DAMAGE, "the store's ring \"%s\" is missing", path);
    if (mirrored)
        return with_hint(err, "Mount its file system. To go on with the other copy, make that "
                              "ring_path, and unset mirror_ring_path.");
    return with_hint(err, "It holds the newest commits: mount its file system. If it is lost for "
                          "good, \"pmwal skip-gap\" gives it up.");
}

static bool is_ours(const struct store *store, const char *path, struct error *err)
{
    return !path_is_missing(path) && may_use(store, path, err);
}

/* Leaves out a lost copy that is no longer wanted, and finds one that was moved by hand. To a copy
 * of a store, the original's ring is as good as lost. */
static bool find_copies(struct store *store, struct ring_paths *found, struct error *err)
{
    struct ring_paths recorded = store_recorded_ring_paths(store);
    const struct ring_paths *wanted = &store->wanted_paths;
    const char *missing = NULL;
    bool needed = false;
    for (size_t i = 0; i < recorded.count; i++) {
        const char *path = recorded.copy[i].text;
        const char *moved = wanted->copy[i].text;
        if (is_ours(store, path, err)) {
            found->copy[found->count++] = recorded.copy[i];
        } else if (i < wanted->count && !ring_paths_include(&recorded, moved) &&
                   is_ours(store, moved, err) && !medium_is_device(moved)) {
            found->copy[found->count++] = wanted->copy[i];
        } else {
            missing = path;
            needed |= needs_copy(store, path);
        }
    }
    return (found->count > 0 && !needed) ||
           ((path_is_missing(missing) || may_use(store, missing, err)) &&
            refuse_missing_ring(missing, found->count > 0, err));
}

static enum ring_access access_for(const struct store *store, bool writing)
{
    return (writing ? RING_WRITE : RING_READ) | (store->options.salvage ? RING_SALVAGE : 0);
}

static bool open_copies(struct store *store, const struct ring_paths *paths, struct error *err)
{
    AUTO_RING struct ring *ring = NULL;
    struct control control = store_control(store);
    bool leaving = false;
    for (size_t i = 0; i < paths->count; i++)
        leaving |= !ring_paths_include(&store->wanted_paths, paths->copy[i].text);
    /* The setting describes the wanted ring. One that is being left persists little, as does an
     * offline command, so both take what the medium offers. */
    enum persist persist = store->options.persist;
    if (leaving && persist != PERSIST_EMULATE)
        persist = PERSIST_AUTO;
    if ((leaving || store->options.mode == STORE_MODIFY) && persist == PERSIST_AUTO &&
        !medium_is_device(paths->copy[0].text) && path_is_volatile(paths->copy[0].text))
        persist = PERSIST_FDATASYNC;
    enum ring_access access = access_for(store, store->options.mode != STORE_READ_ONLY);
    if (!ring_open(paths, &control.owner, persist, access, &ring, err) ||
        !store_compare_shutdowns(store, ring, err))
        return false;
    store->ring = TAKE(ring);
    return true;
}

static bool abandon_ring(struct store *store, struct error *err)
{
    struct error notice = *err;
    struct former_end unknown = {0};
    store->ring_given_up = true;
    if (store->options.mode == STORE_READ_ONLY)
        return true;
    if (!store_record(store, former_end, unknown, err) ||
        !store_record_ring_paths(store, &(struct ring_paths){0}, store->control.owner.generation,
                                 err))
        return false;
    error_add_context(&notice, "gave up the ring, and the WAL that it held");
    error_set_hint(&notice, "pmwal goes on from the end of the archive.");
    store_notify(store, &notice);
    return true;
}

static bool opens_alone(struct store *store, const struct path *path)
{
    AUTO_RING struct ring *ring = NULL;
    struct control control = store_control(store);
    struct error ignored;
    return ring_open(&(struct ring_paths){{*path}, 1}, &control.owner, PERSIST_AUTO,
                     access_for(store, false), &ring, &ignored);
}

/* Of two copies that do not open together, the one to go on with. It holds all that was
 * acknowledged, so it is never given up with the other. NULL if neither is of use. */
static const struct path *survivor_of(struct store *store, const struct ring_paths *paths)
{
    const struct path *survivor = NULL;
    for (size_t i = 0; paths->count > 1 && i < paths->count; i++) {
        if ((!survivor || ring_paths_include(&store->wanted_paths, paths->copy[i].text)) &&
            opens_alone(store, &paths->copy[i]))
            survivor = &paths->copy[i];
    }
    return survivor;
}

static bool open_survivor(struct store *store, struct ring_paths *paths,
                          const struct path *survivor, struct error *err)
{
    const struct path *other = &paths->copy[survivor == &paths->copy[0]];
    if (needs_copy(store, other->text))
        return err->kind == ERROR_DAMAGE &&
               with_hint(err,
                         "To go on with \"%s\" alone, make that ring_path, and unset "
                         "mirror_ring_path.",
                         survivor->text);
    *paths = (struct ring_paths){{*survivor}, 1};
    return open_copies(store, paths, err);
}

static bool give_up_or_refuse(struct store *store, struct error *err)
{
    if (err->kind == ERROR_DAMAGE && store->options.salvage)
        return abandon_ring(store, err);
    return err->kind == ERROR_DAMAGE &&
           with_hint(err, "Restore it from a copy. If it is lost for good, \"pmwal "
                          "skip-gap\" gives it up; then move the file away.");
}

bool store_open_ring(struct store *store, struct error *err)
{
    struct ring_paths paths = {0};
    if (store->control.ring_copies == 0)
        return true;
    /* Otherwise a damaged note would make the store's own ring look like another's. */
    if (acts_as_writer(store) && !home_is_readable(store->directory.text, err))
        return false;
    if (!find_copies(store, &paths, err))
        return store->options.salvage && paths.count == 0 && abandon_ring(store, err);
    if (!open_copies(store, &paths, err)) {
        const struct path *survivor = survivor_of(store, &paths);
        if (!survivor)
            return give_up_or_refuse(store, err);
        if (!open_survivor(store, &paths, survivor, err))
            return false;
    }
    if (store->options.mode == STORE_READ_ONLY)
        return true;
    /* Recorded first: a copy that is left out would be stale if it came back. */
    return store_record_ring_paths(store, &paths, store->control.owner.generation, err);
}

bool store_create_ring(struct store *store, struct error *err)
{
    const struct ring_paths *paths = &store->wanted_paths;
    struct ring_owner owner = store_control(store).owner;
    uint64_t capacity;
    if (store_control(store).ring_copies != 0)
        return open_copies(store, paths, err);
    /* After a failed attempt, the control file may name the ring that is about to be replaced. */
    if (!store_record_ring_paths(store, &(struct ring_paths){0}, owner.generation, err))
        return false;
    owner.generation++;
    if (!ring_capacity_for(paths, &owner.cluster, store->options.ring_size, &capacity, err))
        return false;
    if (!ring_create(paths, &owner, capacity, store->options.persist, err))
        return err->kind == ERROR_FULL &&
               with_hint(err, "Free some space on that file system. Or lower ring_size, or set "
                              "ring_path to another place, and restart pmwal.");
    return store_record_ring_paths(store, paths, owner.generation, err) &&
           open_copies(store, paths, err);
}
