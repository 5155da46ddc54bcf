/* What the directory's own WAL holds on either side of the switchpoint. */
#include <fcntl.h>

#include "base/text.h"
#include "cli/pgdata.h"
#include "cli/rejoin/rejoin.h"
#include "client/status.h"
#include "quorum/rule.h"
#include "wal/check.h"
#include "wal/name.h"

/* In PostgreSQL's XLogRecord, and from its xact.h. */
#define RECORD_INFO_OFFSET 16
#define RECORD_RMGR_OFFSET 17
#define RMGR_TRANSACTION 1
#define TRANSACTION_OPMASK 0x70
#define TRANSACTION_COMMIT 0x00
#define TRANSACTION_PREPARE 0x10
#define TRANSACTION_COMMIT_PREPARED 0x30
#define RECORD_ALIGNMENT 8
/* Less than a checkpoint record, and more than its header and a page's. */
#define CHECKPOINT_PREFIX 72
/* With this file, the newest WAL is in a persistent WAL buffer, where only the server finds it. */
#define BUFFER_MARKER "pg_wal/pmem_buffer_in_use"
/* A patched server's list of where its WAL ended at each crash, one position on a line. */
#define RESUMED_FILE "pg_wal/direct_commit_resumed"
/* The most WAL that it sends before flushing it, unless a segment is smaller. */
#define LEAD_MAX (16 * MIB)

static struct wal_name segment_of(const struct rejoin *rejoin, const struct wal_history *history,
                                  lsn_t lsn)
{
    const struct cluster_identity *cluster = &rejoin->data.cluster;
    return wal_name_at(cluster, wal_history_file_timeline(history, cluster, lsn), lsn, WAL_SEGMENT);
}

static struct path own_segment(const struct rejoin *rejoin, lsn_t lsn)
{
    return path_format("pg_wal/%s",
                       wal_name_format(segment_of(rejoin, &rejoin->own_history, lsn)).text);
}

/* Gives a segment after another to the callback, a chunk at a time, until that returns false or a
 * file is missing. */
static bool read_own_wal(const struct rejoin *rejoin, lsn_t start,
                         bool (*take)(void *context, const char *chunk), void *context,
                         struct error *err)
{
    uint32_t segment_size = rejoin->data.cluster.segment_size;
    AUTO_FREE char *chunk = malloc(CHUNK_SIZE);
    if (!chunk)
        return fail_memory(err);
    for (;; start += segment_size) {
        struct path path = own_segment(rejoin, start);
        AUTO_CLOSE int fd = file_open(path.text, O_RDONLY, err);
        if (fd < 0)
            return err->kind == ERROR_ABSENT;
        for (uint64_t at = 0; at < segment_size; at += CHUNK_SIZE) {
            if (!file_read(fd, path.text, at, chunk, CHUNK_SIZE, err))
                return false;
            if (!take(context, chunk))
                return true;
        }
    }
}

struct end_scan {
    struct wal_checker checker;
    lsn_t to;
};

static bool scan_for_end(void *context, const char *chunk)
{
    struct end_scan *scan = context;
    struct error end;
    return wal_check(&scan->checker, chunk, CHUNK_SIZE, &end) &&
           scan->checker.decoder.last.record_end < scan->to;
}

bool rejoin_find_own_end(struct rejoin *rejoin, struct error *err)
{
    const struct data_directory *data = &rejoin->data;
    lsn_t start = segment_start(&data->cluster, data->checkpoint);
    struct end_scan scan = {
        wal_checker_at(&data->cluster, data->timeline, decoder_at_segment(start)),
        rejoin->switchpoint};
    /* A file that is too short ends the WAL, for the server too. */
    if (!read_own_wal(rejoin, start, scan_for_end, &scan, err) && err->kind != ERROR_DAMAGE)
        return false;
    lsn_t end = scan.checker.decoder.last.record_end;
    rejoin->own_end = end > data->checkpoint ? min_u64(end, rejoin->switchpoint) : 0;
    return true;
}

bool rejoin_crashed_short(const struct rejoin *rejoin)
{
    return rejoin->data.state == STATE_CRASHED && rejoin->own_end != 0 &&
           rejoin->own_end < rejoin->switchpoint && path_is_missing(BUFFER_MARKER);
}

/* How much of a timeline's WAL, up to this end, is in the directory's history. */
static lsn_t own_part(const struct rejoin *rejoin, uint32_t timeline, lsn_t end)
{
    const struct wal_branch *branch = wal_history_find(&rejoin->own_history, timeline);
    return branch ? min_u64(end, branch->end) : 0;
}

/* How far along the directory's history a daemon may have acknowledged. The slot still tells if the
 * store has been replaced. */
static lsn_t reach_of(const struct rejoin *rejoin, size_t index)
{
    const struct member *member = &rejoin->daemons.members[index];
    const Pmwal__Status *status = member_status(member);
    if (!status || status->end_in_doubt || status->end_unknown)
        return UINT64_MAX;
    lsn_t reach = max_u64(data_directory_slot_position(status->slot),
                          own_part(rejoin, status->timeline, status->durable_lsn));
    for (size_t i = 0; i < status->n_losses; i++) {
        const Pmwal__Loss *loss = status->losses[i];
        if (strcmp(loss->kind, loss_names[LOSS_ABANDONED]) == 0)
            reach = max_u64(reach, own_part(rejoin, loss->timeline, loss->to_lsn));
    }
    return reach;
}

/* How far the server can have released commits with pmwal's help, or without waiting at all. */
static bool find_released(const struct rejoin *rejoin, lsn_t *released, const char **why,
                          struct error *err)
{
    const struct group *daemons = &rejoin->daemons;
    AUTO_FREE char *names = NULL;
    AUTO_FREE char *level = NULL;
    struct quorum quorum;
    if (!data_directory_setting(&rejoin->data, "synchronous_standby_names", &names, err) ||
        !data_directory_setting(&rejoin->data, "synchronous_commit", &level, err) ||
        !quorum_parse(names, &quorum, err))
        return false;
    *released = UINT64_MAX;
    *why = "its commits waited for no standby";
    if (quorum.count == 0 || strcmp(level, "off") == 0 || strcmp(level, "local") == 0)
        return true;

    /* Standbys that are not among the daemons may have made up the rest of a quorum. */
    struct quorum unnamed = quorum;
    size_t silent = 0;
    FOR_EACH_MEMBER (member, daemons) {
        const Pmwal__Status *status = member_status(member);
        if (status_rules_out_commits(status, rejoin->data.timeline, rejoin->switchpoint)) {
            *released = 0;
            return true;
        }
        silent += !status;
        if (status)
            quorum_remove(&unnamed, status->application_name);
    }
    size_t others = quorum_remaining(&unnamed, silent) - silent;
    *why = "standbys other than the named daemons may have acknowledged them";
    if (others >= quorum.needed)
        return true;
    size_t needed = quorum.needed - others;
    *released = 0;
    for (size_t i = 0; i < daemons->count; i++) {
        size_t holders = 0;
        for (size_t j = 0; j < daemons->count; j++)
            holders += reach_of(rejoin, j) >= reach_of(rejoin, i);
        if (holders >= needed)
            *released = max_u64(*released, reach_of(rejoin, i));
    }
    *why = *released == UINT64_MAX ? "a daemon that is down or in doubt may have acknowledged them"
                                   : "pmwal had received them";
    return true;
}

struct commit_scan {
    struct wal_checker checker;
    lsn_t from;
    lsn_t to;
    lsn_t commit_start; /* of a commit record that has not passed its check yet */
    uint64_t commits;
    bool ended;
};

static bool is_commit(const uint8_t *header)
{
    unsigned operation = header[RECORD_INFO_OFFSET] & TRANSACTION_OPMASK;
    return header[RECORD_RMGR_OFFSET] == RMGR_TRANSACTION &&
           (operation == TRANSACTION_COMMIT || operation == TRANSACTION_PREPARE ||
            operation == TRANSACTION_COMMIT_PREPARED);
}

/* In the smallest steps, since the checker shows only the record that it is in. */
static bool scan_for_commits(void *context, const char *chunk)
{
    struct commit_scan *scan = context;
    const struct decoder_state *decoder = &scan->checker.decoder;
    struct error end;
    for (size_t at = 0; at < CHUNK_SIZE && !scan->ended; at += RECORD_ALIGNMENT) {
        scan->ended = decoder->position >= scan->to ||
                      !wal_check(&scan->checker, chunk + at, RECORD_ALIGNMENT, &end);
        if (scan->commit_start && decoder->last.record_start == scan->commit_start) {
            scan->commits++;
            scan->commit_start = 0;
        } else if (!scan->ended && decoder->phase == WAL_IN_RECORD &&
                   decoder->record_seen >= WAL_RECORD_HEADER_SIZE &&
                   decoder->record_start >= scan->from && is_commit(decoder->record_header)) {
            scan->commit_start = decoder->record_start;
        }
    }
    return !scan->ended;
}

static bool scan_commits(const struct rejoin *rejoin, struct commit_scan *scan, struct error *err)
{
    const struct cluster_identity *cluster = &rejoin->data.cluster;
    lsn_t start = segment_start(cluster, scan->from);
    scan->checker = wal_checker_at(cluster, rejoin->data.timeline, decoder_at_segment(start));
    return read_own_wal(rejoin, start, scan_for_commits, scan, err);
}

bool rejoin_check_commits(struct rejoin *rejoin, struct error *err)
{
    struct commit_scan scan = {.from = rejoin->switchpoint};
    const char *why;
    if (!find_released(rejoin, &scan.to, &why, err))
        return false;
    if (rejoin->discard_commits || scan.to <= scan.from)
        return true;
    if (!scan_commits(rejoin, &scan, err))
        return false;
    lsn_t known_end = min_u64(scan.to, rejoin->data.checkpoint);
    bool whole = known_end <= scan.from || scan.checker.decoder.position >= known_end;
    if (whole && scan.commits == 0)
        return true;
    fail(err,
         "\"%s\" %s acknowledged commit%s that the primary lacks, after the switchpoint " LSN_FORMAT
         ": %s",
         rejoin->data.path.text,
         whole ? path_format("has %" PRIu64, scan.commits).text : "may have",
         whole ? plural(scan.commits) : "s", LSN_ARGS(scan.from), why);
    return with_hint(err, "Start a copy of the directory where no client finds it, and recover "
                          "those rows. Then run this with --discard-commits.");
}

static bool digest_prefix(const char *path, uint64_t size, uint64_t *digest, struct error *err)
{
    AUTO_CLOSE int fd = file_open(path, O_RDONLY, err);
    return fd >= 0 && file_digest(fd, path, size, digest, err);
}

bool rejoin_resumed_short(const struct rejoin *rejoin)
{
    AUTO_FREE char *text = pgdata_read(".", RESUMED_FILE);
    uint64_t lead = min_u64(rejoin->data.cluster.segment_size, LEAD_MAX);
    lsn_t lsn;
    /* A crash may have cut a line short. */
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));)
        if (strlen(line) == strlen("00000000/00000000") && lsn_parse(line, &lsn, NULL) &&
            lsn < rejoin->switchpoint && lsn + lead >= rejoin->switchpoint)
            return true;
    return false;
}

bool rejoin_check_ancestry(const struct rejoin *rejoin, struct error *err)
{
    const struct cluster_identity *cluster = &rejoin->data.cluster;
    lsn_t end = min_u64(max_u64(rejoin->data.checkpoint + CHECKPOINT_PREFIX, rejoin->own_end),
                        rejoin->switchpoint);
    for (lsn_t start = segment_start(cluster, end - min_u64(end, CHECKPOINT_PREFIX)); start < end;
         start += cluster->segment_size) {
        struct wal_name_text name =
            wal_name_format(segment_of(rejoin, &rejoin->primary_history, start));
        uint64_t size = min_u64(end - start, cluster->segment_size);
        uint64_t own;
        uint64_t stored;
        if (!digest_prefix(own_segment(rejoin, start).text, size, &own, err) ||
            !rejoin_restore(rejoin, name.text, err)) {
            if (rejoin_crashed_short(rejoin)) {
                error_add_context(err, "could not compare segment %s with pmwal's", name.text);
                return with_hint(err, "Give pmwal that segment, and run this again. Else take a "
                                      "new base backup.");
            }
            say("Warning: segment %s could not be compared with pmwal's: %s", name.text,
                err->message);
            continue;
        }
        if (!digest_prefix(RESTORED_FILE, size, &stored, err) || !file_remove(RESTORED_FILE, err))
            return false;
        if (own != stored) {
            fail(err,
                 "\"%s\" has other WAL than the cluster before " LSN_FORMAT
                 ", as a server has that was started from an older copy, or without its unflushed "
                 "WAL",
                 rejoin->data.path.text, LSN_ARGS(end));
            if (rejoin_resumed_short(rejoin))
                return with_hint(err, "It crashed shortly before the switchpoint. Unless it is an "
                                      "older copy, the patched pg_rewind can undo that, though a "
                                      "stock one cannot. Else take a new base backup.");
            return with_hint(err, "pg_rewind cannot undo that. " NEW_BASE_BACKUP);
        }
    }
    return true;
}
