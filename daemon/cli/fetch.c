#include "cli/fetch.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/text.h"
#include "cli/calling_server.h"
#include "cli/fetch_ahead.h"
#include "cli/pgdata.h"
#include "client/status.h"
#include "wal/scan.h"

struct download {
    const char *name;
    const char *path;
    bool take_unfinished;
    struct path draft; /* empty unless there is a file to remove */
    int fd;
    Pmwal__File file;
    uint64_t received;
};

static void discard(struct download *download)
{
    cleanup_close(&download->fd);
    if (*download->draft.text)
        unlink(download->draft.text);
}

static struct path draft_of(const struct download *download)
{
    return path_format("%s.pmwal-part", download->path);
}

static bool begin_file(void *context, const Pmwal__Reply *reply, struct error *err)
{
    struct download *download = context;
    if (reply->kind_case != PMWAL__REPLY__KIND_FILE || download->fd >= 0)
        return fail(err, "pmwal sent an unexpected reply");
    download->file = *reply->file;
    if (!reply->file->finished && !download->take_unfinished)
        return fail_as(err, ERROR_ABSENT, "segment \"%s\" is not finished", download->name);
    download->draft = draft_of(download);
    if (!file_remove(download->draft.text, err))
        return false;
    download->fd = file_open(download->draft.text, O_RDWR | O_CREAT | O_EXCL, err);
    if (download->fd < 0)
        return false;
    /* The padding too gets real blocks: PostgreSQL may recycle the file, and write to it. */
    errno = reply->file->size ? posix_fallocate(download->fd, 0, (off_t)reply->file->size) : 0;
    return errno == 0 || fail_errno(err, "could not write \"%s\"", download->draft.text);
}

static bool add_data(void *context, const void *data, size_t size, struct error *err)
{
    struct download *download = context;
    download->received += size;
    return file_write(download->fd, download->draft.text, download->received - size, data, size,
                      err);
}

static bool download_file(struct client *client, const Pmwal__Request *request,
                          struct wal_name name, struct download *download, struct error *err)
{
    struct exchange exchange = {.on_reply = begin_file, .on_data = add_data, .context = download};
    if (name.kind == WAL_SEGMENT &&
        !fetch_ahead_take(client, download->name, draft_of(download).text, &download->fd,
                          &download->file, err))
        return false;
    if (download->fd < 0)
        return client_call(client, request, &exchange, err);
    download->draft = draft_of(download);
    download->received = download->file.length;
    return true;
}

/* The server's own copy of the segment, which a restored file would replace. */
struct own_copy {
    struct path path;
    int fd;
    struct cluster_identity cluster;
    bool whole;
    uint64_t length; /* of its valid WAL, without the padding of a switch */
};

static void close_own_copy(struct own_copy *own)
{
    cleanup_close(&own->fd);
}

static bool is_of_cluster(const Pmwal__Status *status, const struct cluster_identity *cluster)
{
    return status->segment_size == cluster->segment_size &&
           status_is_of_cluster(status, cluster->system_id);
}

/* It reads the records, because a recycled file has the right name and size too. */
static bool scan_own_copy(const struct download *download, struct wal_name name,
                          struct own_copy *own, struct error *err)
{
    struct wal_scan scan;
    struct error ignored;
    uint64_t size;
    AUTO_FREE char *chunk = malloc(CHUNK_SIZE);
    if (!chunk)
        return fail_memory(err);
    own->path = path_format("%s/%s", path_parent(download->path).text, download->name);
    const char *path = own->path.text;
    own->fd = file_open(path, O_RDONLY | O_NONBLOCK, &ignored);
    if (own->fd < 0 || !file_size(own->fd, path, &size, &ignored) ||
        !file_read(own->fd, path, 0, chunk, WAL_LONG_HEADER_SIZE, &ignored) ||
        !wal_read_identity(chunk, &own->cluster, &ignored) || size != own->cluster.segment_size)
        return true;
    wal_scan_begin(&scan, &own->cluster, name.timeline,
                   decoder_at_segment(wal_name_start(&own->cluster, name)));
    for (uint64_t offset = 0; !scan.stopped && offset < size; offset += CHUNK_SIZE) {
        if (!file_read(own->fd, path, offset, chunk, CHUNK_SIZE, err))
            return false;
        wal_scan_add(&scan, chunk, CHUNK_SIZE);
    }
    own->whole = wal_scan_is_whole(&scan);
    own->length = wal_scan_length(&scan);
    return true;
}

static bool prefer_own_copy(const struct own_copy *own, struct error *err)
{
    return fail_as(err, ERROR_ABSENT, "\"%s\" has more of the segment than the store",
                   own->path.text);
}

static bool begin_alike(const struct own_copy *own, const struct download *download,
                        uint64_t length, bool *alike, struct error *err)
{
    uint64_t digests[2];
    if (!file_digest(own->fd, own->path.text, length, &digests[0], err) ||
        !file_digest(download->fd, download->draft.text, length, &digests[1], err))
        return false;
    *alike = digests[0] == digests[1];
    return true;
}

/* A tail may have been released although it is stale. What a standby has in its place came from the
 * restarted primary, and may hold the only copy of a commit. */
static bool spares_standbys_wal(struct client *client, const struct download *download,
                                const struct own_copy *own, struct error *err)
{
    AUTO_REPLY Pmwal__Reply *reply = NULL;
    uint64_t shared = min_u64(own->length, download->file.length);
    bool alike = true;
    if (shared > 0 && !begin_alike(own, download, shared, &alike, err))
        return false;
    if (alike)
        return true;
    return client_status(client, &reply, err) &&
           (reply->status->run == 0 || !is_of_cluster(reply->status, &own->cluster) ||
            fail_as(err, ERROR_ABSENT, "\"%s\" has other WAL than the store", own->path.text));
}

static bool improves_on_own_copy(struct client *client, const struct download *download,
                                 struct wal_name name, bool for_standby, struct error *err)
{
    CLEANUP(close_own_copy) struct own_copy own = {.fd = -1};
    const Pmwal__File *file = &download->file;
    bool extends = false;
    if (file->finished && !(for_standby && name.kind == WAL_SEGMENT))
        return true;
    if (!scan_own_copy(download, name, &own, err) ||
        (!file->finished && (own.whole || own.length > file->length) &&
         !begin_alike(&own, download, file->length, &extends, err)))
        return false;
    if (extends)
        return prefer_own_copy(&own, err);
    return !for_standby || spares_standbys_wal(client, download, &own, err);
}

/* The other archive would take the padded segment for the whole one, and then refuse that. Archive
 * recovery gets it all the same, since it would otherwise end without those commits. So does a
 * standby that has been asked to promote, which usually tries once more. */
static bool may_reach_standby(const struct download *download, struct error *err)
{
    if (download->file.finished || access("promote", F_OK) == 0 || !server_archives_elsewhere())
        return true;
    fail_as(err, ERROR_ABSENT,
            "withholding the unfinished segment \"%s\": with archive_mode = always, this standby "
            "would archive it as complete",
            download->name);
    error_set_hint(err, "Promote it only with \"pmwal promote\", which supplies the rest. Add "
                        "--no-partial to restore_command to end this warning.");
    log_report(LEVEL_WARNING, err);
    return false;
}

/* Always fails: with the gap, or as absent if the server can bridge it. */
static bool explain_gap(struct client *client, const struct download *download,
                        struct wal_name name, struct error *err)
{
    CLEANUP(close_own_copy) struct own_copy own = {.fd = -1};
    AUTO_REPLY Pmwal__Reply *reply = NULL;
    struct error ignored;
    return scan_own_copy(download, name, &own, &ignored) && own.whole &&
           client_status(client, &reply, &ignored) && is_of_cluster(reply->status, &own.cluster) &&
           prefer_own_copy(&own, err);
}

/* An empty store, or another cluster's, lacks this one's files, which would look like the end of
 * WAL. A restore runs in the data directory. */
static bool check_cluster(struct client *client, struct error *err)
{
    AUTO_REPLY Pmwal__Reply *reply = NULL;
    uint64_t system_id;
    if (!pgdata_system_id(".", &system_id))
        return true;
    /* Beside a daemon that is too busy to answer, a file can still be read. */
    if (!client_status(client, &reply, err))
        return err->kind == ERROR_UNREACHABLE;
    const char *stored = reply->status->system_id;
    if (status_is_of_cluster(reply->status, system_id))
        return true;
    if (!*stored) {
        fail_as(err, ERROR_CONFLICT,
                "the store has never held WAL, so it cannot say where this cluster's ends");
        return with_hint(err, "Check the store's path, and that its file system is mounted.");
    }
    fail_as(err, ERROR_CONFLICT,
            "the store belongs to cluster %s, but this data directory is of cluster %" PRIu64,
            stored, system_id);
    return with_hint(err, "Name this cluster's store in restore_command.");
}

bool fetch_file(struct client *client, struct wanted_file wanted, struct error *err)
{
    const char *name = wanted.name;
    const char *path = wanted.path;
    CLEANUP(discard)
    struct download download = {name, path, wanted.take_unfinished, .fd = -1};
    Pmwal__FileName request = PMWAL__FILE_NAME__INIT;
    struct wal_name parsed;
    struct stat target;
    request.name = (char *)name;
    request.flushed_only = wanted.flushed_only;
    if (!wal_name_parse(name, &parsed, err))
        return false;
    if (strlen(path) >= DIRECTORY_MAX)
        return fail(err, "path \"%.60s...\" is longer than %d bytes", path, DIRECTORY_MAX - 1);
    if (stat(path, &target) == 0 && !S_ISREG(target.st_mode))
        return fail(err, "\"%s\" is not a regular file", path);
    /* Every recovery asks for a history file before it promotes. */
    if (parsed.kind == WAL_HISTORY && !check_cluster(client, err))
        return false;

    if (!download_file(client, reading_through(REQUEST(GET, get, &request)), parsed, &download,
                       err))
        return err->kind == ERROR_GAP && explain_gap(client, &download, parsed, err);
    if (download.fd < 0 || download.received != download.file.length)
        return fail(err, "pmwal sent an incomplete \"%s\"", name);
    if (!improves_on_own_copy(client, &download, parsed, wanted.flushed_only, err) ||
        (wanted.flushed_only && !may_reach_standby(&download, err)))
        return false;
    /* PostgreSQL syncs a restored file before it relies on it. */
    if (rename(download.draft.text, path) != 0)
        return fail_errno(err, "could not rename \"%s\" to \"%s\"", download.draft.text, path);
    download.draft.text[0] = '\0';
    if (parsed.kind == WAL_SEGMENT && download.file.digest != 0)
        fetch_ahead_start(client, parsed, (uint32_t)download.file.size, path, wanted.ahead);
    return true;
}
