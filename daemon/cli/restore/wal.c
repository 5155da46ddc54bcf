/* Reads WAL along one history, from whichever daemon has it. */
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>

#include "cli/restore/restore.h"

/* Long enough for a daemon's restart. */
#define RETRY_TIME (10 * NS_PER_S)
#define RETRY_PAUSE_MS 250

static struct client *source_client(const struct restore *restore)
{
    return &restore->source->member->client;
}

static struct wal_name name_at(const struct restore *restore, const struct wal_history *history,
                               lsn_t lsn)
{
    const struct cluster_identity *cluster = &restore->cluster;
    return wal_name_at(cluster, wal_history_file_timeline(history, cluster, lsn), lsn, WAL_SEGMENT);
}

/* How far the range continues this history from a position. If it lacks that position, the position
 * itself. */
static lsn_t reach_of(const struct restore *restore, const struct stored_range *range,
                      const struct wal_history *history, lsn_t lsn)
{
    const struct wal_branch *branch = wal_history_find(history, range->timeline);
    if (!branch || range->from > lsn || segment_start(&restore->cluster, branch->begin) > lsn)
        return lsn;
    return max_u64(lsn, min_u64(range->to, branch->end));
}

static const char *how_to_supply(const struct restore *restore, const char *to_a_store)
{
    return restore->call->offsite ? "Bring it back, if the remote keeps versions" : to_a_store;
}

bool wal_is_listed(const struct restore *restore, const struct wal_history *history, lsn_t from,
                   lsn_t to, struct error *err)
{
    lsn_t lsn = segment_start(&restore->cluster, from);
    for (lsn_t reached = lsn; lsn < to; lsn = reached) {
        FOR_EACH (range, &restore->ranges)
            reached = max_u64(reached, reach_of(restore, range, history, lsn));
        if (reached == lsn)
            break;
    }
    if (lsn >= to)
        return true;
    fail_as(err, ERROR_GAP,
            "gap in the store: the WAL from " LSN_FORMAT " on, in \"%s\", is missing",
            LSN_ARGS(lsn), wal_name_format(name_at(restore, history, lsn)).text);
    return with_hint(err,
                     "\"pmwal list\" shows what is missing. %s. Or give up every commit after the "
                     "gap, with --lsn " LSN_FORMAT ".",
                     how_to_supply(restore, "Give those files to \"pmwal archive-push\""),
                     LSN_ARGS(lsn));
}

struct download {
    int fd;
    uint64_t limit; /* the rest is left out */
    uint64_t received;
    Pmwal__File file;
};

static bool begin_file(void *context, const Pmwal__Reply *reply, struct error *err)
{
    struct download *download = context;
    if (reply->kind_case != PMWAL__REPLY__KIND_FILE)
        return fail(err, "pmwal sent an unexpected reply");
    download->file = *reply->file;
    return true;
}

static bool add_data(void *context, const void *data, size_t size, struct error *err)
{
    struct download *download = context;
    uint64_t offset = download->received;
    download->received += size;
    return offset >= download->limit || file_write(download->fd, "fetched WAL", offset, data,
                                                   min_u64(size, download->limit - offset), err);
}

static bool download_file(struct client *client, struct wal_name name, struct download *download,
                          struct error *err)
{
    struct wal_name_text text = wal_name_format(name);
    struct exchange exchange = {.on_reply = begin_file, .on_data = add_data, .context = download};
    Pmwal__FileName request = PMWAL__FILE_NAME__INIT;
    int64_t deadline = monotonic_ns() + RETRY_TIME;
    request.name = text.text;
    do {
        download->received = 0;
        if (source_call(client, reading_through(REQUEST(GET, get, &request)), &exchange, err))
            return download->received == download->file.length ||
                   fail(err, "pmwal sent an incomplete \"%s\"", text.text);
    } while (err->kind == ERROR_UNREACHABLE && monotonic_ns() < deadline &&
             poll(&(struct pollfd){client->cancel_fd, POLLIN, 0}, 1, RETRY_PAUSE_MS) == 0);
    return false;
}

bool wal_fetch_history(const struct restore *restore, uint32_t timeline, int fd, struct error *err)
{
    return download_file(source_client(restore), wal_history_name(timeline),
                         &(struct download){.fd = fd, .limit = WAL_TEXT_FILE_MAX}, err);
}

bool wal_ends_there(const struct restore *restore, const struct stored_timeline *timeline,
                    struct error *err)
{
    return download_file(source_client(restore),
                         name_at(restore, &timeline->history, timeline->end),
                         &(struct download){.fd = -1}, err) ||
           err->kind == ERROR_ABSENT;
}

/* Fills the file with the segment's first `wanted` bytes, or as many as it has, and zeros. */
static bool fetch_copy(const struct restore *restore, struct client *client, struct wal_name name,
                       int fd, uint64_t wanted, uint64_t *held, struct error *err)
{
    struct download download = {.fd = fd, .limit = wanted};
    *held = 0;
    errno = ftruncate(fd, 0) == 0 ? posix_fallocate(fd, 0, restore->cluster.segment_size) : errno;
    if (errno != 0)
        return fail_errno(err, "could not make room for a segment");
    if (!download_file(client, name, &download, err))
        return false;
    bool finished = download.file.finished && name.kind == WAL_SEGMENT;
    *held = finished ? wanted : min_u64(wanted, download.file.length);
    return *held == wanted || fail_as(err, ERROR_GAP, "\"%s\" stops after %" PRIu64 " bytes",
                                      wal_name_format(name).text, *held);
}

static bool fetch_segment(const struct restore *restore, const struct wal_history *history,
                          lsn_t start, uint64_t wanted, int fd, uint64_t *held, struct error *err)
{
    struct wal_name name = name_at(restore, history, start);
    struct client *source = source_client(restore);
    struct error ignored;
    if (fetch_copy(restore, source, name, fd, wanted, held, err))
        return true;
    FOR_EACH (range, &restore->ranges) {
        if (range->client != source && range->timeline == name.timeline &&
            reach_of(restore, range, history, start) >= start + wanted &&
            fetch_copy(restore, range->client, name, fd, wanted, held, &ignored))
            return true;
    }
    /* The store refuses a segment in which a gap begins, and gives what precedes that by name. */
    *held = 0;
    return (err->kind == ERROR_GAP || err->kind == ERROR_DAMAGE) &&
           fetch_copy(restore, source, wal_name_as(name, WAL_PARTIAL), fd, wanted, held, &ignored);
}

static bool walk_file(const struct wal_history *history, lsn_t start, int fd, uint64_t size,
                      struct record_walk *walk, struct error *err)
{
    AUTO_FREE char *chunk = malloc(CHUNK_SIZE);
    struct cluster_identity cluster;
    if (!chunk)
        return fail_memory(err);
    for (uint64_t offset = 0; offset < size && !walk->done; offset += CHUNK_SIZE) {
        /* Nothing looks at the padding after a switch. */
        if (walk->checker.decoder.phase != WAL_SWITCHING &&
            !file_read(fd, "fetched WAL", offset, chunk, CHUNK_SIZE, err))
            return false;
        if (walk->checker.timeline == 0) {
            if (!wal_read_identity(chunk, &cluster, err))
                return false;
            walk->checker = wal_checker_at(&cluster, wal_history_last(history)->timeline,
                                           decoder_at_segment(start));
        }
        if (!record_walk_add(walk, chunk, min_u64(CHUNK_SIZE, size - offset), err))
            return false;
    }
    return true;
}

bool wal_walk_segment(const struct restore *restore, const struct wal_history *history, lsn_t start,
                      lsn_t to, int fd, struct record_walk *walk, struct error *err)
{
    uint64_t wanted = min_u64(to - start, restore->cluster.segment_size);
    uint64_t held;
    struct error cause;
    bool whole = fetch_segment(restore, history, start, wanted, fd, &held, &cause);
    if (!walk_file(history, start, fd, held, walk, err))
        return false;
    if (whole || walk->done)
        return true;
    *err = cause;
    if (err->kind == ERROR_ABSENT || err->kind == ERROR_GAP || err->kind == ERROR_DAMAGE)
        error_set_hint(err, "%s. Or give up every commit from there on, with --lsn " LSN_FORMAT ".",
                       how_to_supply(restore, "Give a sound copy to \"pmwal archive-push\""),
                       LSN_ARGS(start + held));
    return false;
}

bool wal_walk(const struct restore *restore, const struct wal_history *history, lsn_t from,
              lsn_t to, struct record_walk *walk, struct error *err)
{
    AUTO_CLOSE int fd = memfd_create("segment", MFD_CLOEXEC);
    if (fd < 0)
        return fail_errno(err, "could not make room for a segment");
    for (lsn_t start = segment_start(&restore->cluster, from); start < to && !walk->done;
         start += restore->cluster.segment_size)
        if (!wal_walk_segment(restore, history, start, to, fd, walk, err))
            return false;
    return true;
}
