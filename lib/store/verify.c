#include "store/verify.h"

#include <fcntl.h>

#include "archive/rescan.h"
#include "store/internal.h"

const char *const fault_names[] = {"damaged", "missing", "unreadable", "gap"};

struct target {
    struct catalog_entry entry;
    bool listed;
    enum fault fault;
    char *message; /* NULL if it is sound */
};

struct verifier {
    struct path directory;
    struct control control; /* all zero if it is damaged */
    struct archive *archive;
    ARRAY_OF(struct target) targets;
    struct verification *result;
};

void verification_free(struct verification *verification)
{
    FOR_EACH (finding, &verification->findings) {
        free(finding->file);
        free(finding->message);
    }
    free(verification->findings.items);
    *verification = (struct verification){0};
}

static void verifier_free(struct verifier *verifier)
{
    FOR_EACH (target, &verifier->targets)
        free(target->message);
    free(verifier->targets.items);
    archive_close(&verifier->archive);
}

static enum fault fault_of(const char *path, const struct error *cause)
{
    if (path_is_missing(path))
        return FAULT_MISSING;
    return cause->kind == ERROR_OTHER ? FAULT_UNREADABLE : FAULT_DAMAGED;
}

static bool report(struct verifier *verifier, enum fault fault, const char *path,
                   const char *message, struct error *err)
{
    size_t prefix = strlen(verifier->directory.text);
    if (strncmp(path, verifier->directory.text, prefix) == 0 && path[prefix] == '/')
        path += prefix + 1;
    AUTO_FREE char *file = strdup(path);
    AUTO_FREE char *text = strdup(message);
    if (!file || !text)
        return fail_memory(err);
    return array_add(&verifier->result->findings,
                     ((struct faulty_file){fault, TAKE(file), TAKE(text)}), err);
}

/* The cause may be err itself. */
static bool report_error(struct verifier *verifier, const char *path, const struct error *cause,
                         struct error *err)
{
    return report(verifier, fault_of(path, cause), path, cause->message, err);
}

/* ---- The archive ---- */

static void drop_from_cache(const char *path)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd >= 0)
        posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
}

/* Opening checks the stored bytes. A compressed file must also give back what went in. */
static bool check_listed(const struct archive_file *file, struct error *err)
{
    AUTO_ARCHIVE_READER struct archive_reader *reader = NULL;
    if (!archive_reader_open(file, &reader, err))
        return err->kind == ERROR_MOVED;
    if (file->entry.codec == CODEC_NONE)
        return true;
    struct byte_source content = archive_reader_source(reader, file->entry.length);
    uint64_t digest;
    if (!source_digest(&content, &digest, err))
        return false;
    return digest == file->entry.content_digest ||
           fail_as(err, ERROR_DAMAGE, "\"%s\" is damaged: its content is wrong", file->path.text);
}

static bool check_target(void *context, size_t index, struct error *err)
{
    struct verifier *verifier = context;
    struct target *target = &verifier->targets.items[index];
    struct archive_file file = archive_listed(verifier->archive, target->entry);
    struct error cause;
    drop_from_cache(file.path.text);
    if (target->listed ? check_listed(&file, &cause)
                       : archive_examine(&verifier->control.owner.cluster, &file, &cause)) {
        target->entry = file.entry;
        return true;
    }
    target->fault = fault_of(file.path.text, &cause);
    target->message = strdup(cause.message);
    return target->message || fail_memory(err);
}

static bool gather_targets(struct verifier *verifier, const struct listing *listing,
                           struct error *err)
{
    FOR_EACH (entry, listing) {
        struct target target = {.entry = *entry, .listed = true};
        if (entry->name.kind != WAL_SKIPPED && !array_add(&verifier->targets, target, err))
            return false;
    }
    AUTO_ARRAY struct unlisted_files files = {0};
    if (!archive_unlisted(verifier->archive, &files, err))
        return false;
    FOR_EACH (file, &files) {
        if (!array_add(&verifier->targets, (struct target){.entry = file->entry}, err))
            return false;
    }
    return true;
}

/* The daemon may have removed or replaced the file meanwhile, so the catalog of now decides. */
static bool still_matters(struct verifier *verifier, const struct target *target)
{
    AUTO_LISTING const struct listing *now = archive_listing(verifier->archive);
    if (target->listed)
        return archive_still_lists(verifier->archive, &target->entry);
    return !listing_find(now, target->entry.name) && target->fault != FAULT_MISSING;
}

static bool check_archive(struct verifier *verifier, const struct progress *progress,
                          struct error *err)
{
    struct path catalog = catalog_path(verifier->directory.text);
    drop_from_cache(catalog.text);
    if (!archive_open(verifier->directory.text, false, NULL, &verifier->archive, err))
        return false;
    AUTO_LISTING const struct listing *listing = archive_listing(verifier->archive);
    if (listing->totals.damaged) {
        error_set(err, ERROR_DAMAGE, "\"%s\" is %s; the daemon rebuilds it when it starts",
                  catalog.text, path_is_missing(catalog.text) ? "missing" : "damaged");
        if (!report_error(verifier, catalog.text, err, err))
            return false;
    }
    if (!gather_targets(verifier, listing, err) ||
        !parallel_each(verifier->targets.count, check_target, verifier, progress, err) ||
        !archive_reload(verifier->archive, err))
        return false;

    FOR_EACH (target, &verifier->targets) {
        if (target->message && !still_matters(verifier, target))
            continue;
        verifier->result->files++;
        verifier->result->bytes += target->entry.stored_size;
        struct archive_file file = archive_listed(verifier->archive, target->entry);
        if (target->message &&
            !report(verifier, target->fault, file.path.text, target->message, err))
            return false;
    }
    return true;
}

/* ---- The ring ---- */

/* Each copy is opened alone, so that a sound one cannot hide the other's damage. */
static bool check_ring(struct verifier *verifier, struct error *err)
{
    struct ring_paths paths = control_ring_paths(&verifier->control, verifier->directory.text);
    for (size_t i = 0; i < paths.count; i++) {
        if (!ring_verify(&paths.copy[i], &verifier->control.owner, err) &&
            !report_error(verifier, paths.copy[i].text, err, err))
            return false;
    }
    return true;
}

/* ---- The whole ---- */

/* A damaged catalog or history file is found where the files are read. */
static bool report_losses(struct verifier *verifier, struct store *store, struct error *err)
{
    AUTO_INVENTORY struct inventory inventory = {0};
    bool gaps_are_known = true;
    if (!store_inventory(store, INVENTORY_LISTED, &inventory, err))
        return false;
    FOR_EACH (loss, &inventory.losses) {
        gaps_are_known &= loss->kind != LOSS_CATALOG;
        if (!loss_is_reported(loss) || loss->accepted || loss->kind == LOSS_CATALOG ||
            loss->kind == LOSS_HISTORY || loss->kind == LOSS_ABANDONED ||
            (loss->kind == LOSS_GAP && !gaps_are_known))
            continue;
        struct wal_name_text first = wal_name_format(
            wal_name_at(&inventory.cluster, loss->timeline, loss->from, WAL_SEGMENT));
        loss_explain(loss, &inventory.cluster, err);
        if (!report(verifier, loss->kind == LOSS_GAP ? FAULT_GAP : FAULT_DAMAGED,
                    loss->kind == LOSS_RANGE && loss->in_ring
                        ? ring_medium(store->ring, 0)->path.text
                        : first.text,
                    err->message, err))
            return false;
    }
    return true;
}

bool store_verify(const struct store_options *options, const struct progress *progress,
                  struct verification *verification, struct error *err)
{
    CLEANUP(verifier_free) struct verifier verifier = {.result = verification};
    if (!path_absolute(options->directory, &verifier.directory, err))
        return false;
    struct path control = control_path(verifier.directory.text);
    drop_from_cache(control.text);
    if (!control_read(verifier.directory.text, &verifier.control, err)) {
        verifier.control = (struct control){0};
        if (err->kind != ERROR_DAMAGE || !report_error(&verifier, control.text, err, err))
            return false;
    }
    if (!check_ring(&verifier, err))
        return false;

    /* Losses need the store as a whole. If it does not open, a finding has said why. */
    AUTO_STORE struct store *store = NULL;
    struct store_options read_only = *options;
    read_only.mode = STORE_READ_ONLY;
    if (store_open(&read_only, &store, err) ? !report_losses(&verifier, store, err)
                                            : verification->findings.count == 0)
        return false;
    store_close(&store);
    return check_archive(&verifier, progress, err);
}
