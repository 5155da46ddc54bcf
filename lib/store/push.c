/* Takes a file from archive_command. Until it has passed every check, the store is unchanged. */
#include "store/internal.h"
#include "util/thread.h"

#define COMPRESSION_THREADS_MAX 4
#define BACKUP_LABEL_START "START WAL LOCATION: "

/* A source whose first bytes have already been read. */
struct peeked {
    const struct byte_source *source;
    uint8_t header[WAL_LONG_HEADER_SIZE];
    bool pending;
};

static bool read_peeked(void *context, void *data, size_t size, struct error *err)
{
    struct peeked *peeked = context;
    size_t known = peeked->pending ? sizeof(peeked->header) : 0;
    memcpy(data, peeked->header, known);
    peeked->pending = false;
    return source_read(peeked->source, (char *)data + known, size - known, err);
}

static bool is_backup_label(const char *text, size_t size)
{
    size_t length = strlen(BACKUP_LABEL_START);
    return size >= length && memcmp(text, BACKUP_LABEL_START, length) == 0;
}

bool store_stage_text(struct store *store, struct wal_name name, const char *text, size_t size,
                      struct archive_file *staged, struct error *err)
{
    struct byte_span span = {text};
    struct byte_source source = {span_read, &span, size};
    if (name.kind == WAL_HISTORY && !check_history_text(name.timeline, text, size, err))
        return false;
    if (name.kind != WAL_HISTORY && !is_backup_label(text, size))
        return fail_as(err, ERROR_DAMAGE, "it is not a backup history file");
    /* PostgreSQL's tools and people read the small text files in place. */
    return archive_stage(store->archive, name, (struct compression){0}, &source, NULL, staged, err);
}

/* For a malformed file that no restore can miss. A refusal would only stop the archiver. */
static bool pass_over(struct store *store, struct wal_name name, const char *bytes, size_t size,
                      const char *flaw, struct error *err)
{
    AUTO_STAGED struct archive_file staged = {0};
    struct byte_source source = {span_read, &(struct byte_span){bytes}, size};
    if (!archive_stage(store->archive, name, (struct compression){0}, &source, NULL, &staged,
                       err) ||
        !archive_set_aside(store->archive, &staged, err))
        return false;
    error_set(err, ERROR_DAMAGE, "\"%s\" is %s, and is set aside", wal_name_format(name).text,
              flaw);
    error_set_hint(err, "No restore needs it, so archiving goes on.");
    store_notify(store, err);
    return true;
}

/* An empty file stands for WAL or a history that is missing, unless the store has that. A restore
 * never asks for a .partial file. */
static bool is_empty_and_unneeded(struct store *store, struct wal_name name, uint64_t size)
{
    return size == 0 && (name.kind == WAL_PARTIAL || store_has_finished(store, name));
}

static bool stage_text(struct store *store, struct wal_name name, const struct byte_source *source,
                       struct archive_file *staged, bool *left_over, struct error *err)
{
    if (source->size > WAL_TEXT_FILE_MAX)
        return fail_as(err, ERROR_DAMAGE,
                       "it is %" PRIu64 " bytes, too large for a file of its kind", source->size);
    AUTO_FREE char *text = malloc(source->size + 1);
    if (!text)
        return fail_memory(err);
    if (!source_read(source, text, source->size, err))
        return false;
    *left_over = name.kind == WAL_BACKUP && !is_backup_label(text, source->size);
    return *left_over ? pass_over(store, name, text, source->size, "not a backup history file", err)
                      : store_stage_text(store, name, text, source->size, staged, err);
}

static bool peek_header(struct peeked *peeked, struct error *err)
{
    uint64_t size = peeked->source->size;
    if (size < sizeof(peeked->header))
        return fail_as(err, ERROR_DAMAGE,
                       "it is truncated: %" PRIu64 " bytes are not a WAL segment", size);
    return source_read(peeked->source, peeked->header, sizeof(peeked->header), err);
}

static bool check_header(struct store *store, struct wal_name name, const struct peeked *peeked,
                         struct cluster_identity *cluster, struct error *err)
{
    struct cluster_identity ours = store_cluster(store);
    uint64_t size = peeked->source->size;
    if (!check_not_compressed(peeked->header, sizeof(peeked->header), err) ||
        !wal_read_identity(peeked->header, cluster, err) ||
        (ours.segment_size != 0 && !wal_same_cluster(&ours, cluster, err)))
        return false;
    if (size != cluster->segment_size)
        return fail_as(
            err, ERROR_DAMAGE, "it is %s: its size is %" PRIu64 " bytes, but a segment's is %u",
            size < cluster->segment_size ? "truncated" : "oversized", size, cluster->segment_size);
    return wal_name_fits(cluster, name) ||
           fail_as(err, ERROR_DAMAGE, "it is misnamed: segments of this size have no such name");
}

/* The record that the previous segment left open is checked too, and so is the link to it. */
static bool starting_decoder(struct store *store, const struct wal_history *history, lsn_t start,
                             struct decoder_state *decoder, struct error *err)
{
    uint64_t set_aside = archive_set_aside_count(store->archive);
    {
        HOLD(&store->mutex);
        *decoder = store->pushed_decoder;
        if (store->pushed_set_aside == set_aside &&
            store->pushed_timeline == wal_history_last(history)->timeline &&
            decoder->position == start)
            return true;
    }
    *decoder = decoder_at_segment(start);
    return store_cluster(store).segment_size == 0 ||
           store_decoder_before(store, history, start, decoder, err);
}

/* Whether a later timeline took over from this one between two positions, both included. */
static bool has_switchpoint(struct store *store, uint32_t timeline, lsn_t first, lsn_t last)
{
    AUTO_LISTING const struct listing *listing = archive_listing(store->archive);
    for (const struct catalog_entry *entry = listing_from(listing, wal_history_name(timeline));
         entry < listing_end(listing) && entry->name.kind == WAL_HISTORY; entry++) {
        AUTO_HISTORY struct wal_history later = {0};
        struct error ignored;
        if (!store_history(store, entry->name.timeline, &later, &ignored) || later.count < 2)
            continue;
        const struct wal_branch *parent = wal_history_last(&later) - 1;
        if (parent->timeline == timeline && parent->end >= first && parent->end <= last)
            return true;
    }
    return false;
}

/* Whether the valid WAL ends where a later timeline took over from the file's, or after that. */
static bool reaches_a_switchpoint(struct store *store, const struct wal_scan *scan,
                                  uint32_t timeline)
{
    return has_switchpoint(store, timeline, scan->start + 1, scan->start + wal_scan_length(scan));
}

/* A standby may read the segment of a switchpoint from the later timeline's file. It then keeps the
 * older timeline's as it was, recycled or half received, and archives that once it is promoted.
 * The file has nothing that the later one lacks, and a refusal would stop the archiver for good. */
static bool may_be_left_over(struct store *store, struct wal_name name, uint64_t size)
{
    struct cluster_identity cluster = store_cluster(store);
    if (name.kind != WAL_SEGMENT || size == 0 || size != cluster.segment_size ||
        !wal_name_fits(&cluster, name))
        return false;
    lsn_t start = wal_name_start(&cluster, name);
    return has_switchpoint(store, name.timeline, start, start + size - 1);
}

static bool skip_rest(const struct peeked *peeked, struct error *err)
{
    struct byte_source rest = *peeked->source;
    rest.size -= sizeof(peeked->header);
    return source_each(&rest, NULL, NULL, err);
}

static bool accept_scan(struct store *store, const struct wal_scan *scan,
                        const struct wal_history *history, struct wal_name *name, struct error *err)
{
    const struct wal_checker *checker = &scan->checker;
    const struct wal_branch *own = wal_history_last(history);
    /* Under a finished segment's name, a standby archives the padded copy that it restored, and
     * a timeline's last segment, whatever a recycled file left at its end. */
    if (name->kind == WAL_SEGMENT && scan->stopped &&
        (wal_scan_is_padded(scan) || reaches_a_switchpoint(store, scan, name->timeline)))
        name->kind = WAL_PARTIAL;
    if (scan->stopped && (name->kind == WAL_SEGMENT ||
                          checker->decoder.position < scan->start + WAL_LONG_HEADER_SIZE ||
                          checker->decoder.page_timeline == 0)) {
        *err = scan->stop;
        return false;
    }
    bool begins_here =
        history->count > 1 && segment_start(&checker->cluster, own->begin) == scan->start;
    if (checker->decoder.page_timeline == own->timeline || begins_here)
        return true;
    fail(err, "it is misnamed: its WAL is of timeline %u", checker->decoder.page_timeline);
    return with_hint(err, "If timeline %u begins in this segment, push its history file first.",
                     own->timeline);
}

/* A file that is left over is not to be installed. */
static bool stage_wal(struct store *store, struct wal_name name, const struct byte_source *source,
                      struct wal_scan *scan, struct archive_file *staged, bool *left_over,
                      struct error *err)
{
    struct peeked peeked = {.source = source, .pending = true};
    struct byte_source whole = {read_peeked, &peeked, source->size};
    AUTO_HISTORY struct wal_history history = {0};
    struct cluster_identity cluster;
    struct decoder_state decoder;
    if (!peek_header(&peeked, err))
        return false;
    *left_over = all_zero(peeked.header, sizeof(peeked.header)) &&
                 may_be_left_over(store, name, source->size);
    if (*left_over)
        return skip_rest(&peeked, err);
    if (!check_header(store, name, &peeked, &cluster, err) ||
        !store_history(store, name.timeline, &history, err) ||
        !starting_decoder(store, &history, wal_name_start(&cluster, name), &decoder, err))
        return false;
    wal_scan_begin(scan, &cluster, name.timeline, decoder);
    /* The archiver waits for a push, so unlike the drain it may take several cores. */
    struct compression compression = store_compression(store);
    compression.threads = (int)min_u64(thread_core_count(), COMPRESSION_THREADS_MAX);
    if (!archive_stage(store->archive, name, compression, &whole, scan, staged, err))
        return false;
    if (accept_scan(store, scan, &history, &staged->entry.name, err))
        return store_bind(store, &cluster, err);
    return *left_over = scan->stopped && may_be_left_over(store, name, source->size);
}

/* After the primary's crash, its archiver may be quicker than the receiver. */
static bool postpone(const struct snapshot *snapshot, struct wal_name name, struct error *err)
{
    fail(err,
         "\"%s\" differs from the stored WAL after " LSN_FORMAT
         ", which the primary had not flushed",
         wal_name_format(name).text, LSN_ARGS(snapshot->ring.flushed.lsn));
    return with_hint(err, "Try again once pmwal has connected to the primary%s.",
                     snapshot->store->options.stream ? "" : ", for which it needs stream = on");
}

/* The ring may stream other bytes after this. They then win when they are installed. */
static bool agrees_with_ring(struct snapshot *snapshot, struct archive_file *staged,
                             struct error *err)
{
    struct stored_copy pushed = copy_of_file(&snapshot->cluster, staged);
    struct stored_copy streamed = find_streamed(snapshot, pushed.name);
    bool agree = true;
    /* A damaged ring has no say, and this file may be what repairs it. */
    if (streamed.exists && !copies_agree(snapshot->store, &streamed, &pushed, &agree, err))
        return err->kind == ERROR_DAMAGE;
    if (agree)
        return true;
    struct stored_copy flushed = find_streamed(without_tail(snapshot), pushed.name);
    agree = !flushed.exists;
    if (flushed.exists && flushed.info.length < streamed.info.length &&
        !copies_agree(snapshot->store, &flushed, &pushed, &agree, err))
        return false;
    return agree ? postpone(snapshot, pushed.name, err)
                 : archive_refuse(snapshot->store->archive, staged, err);
}

bool store_push(struct store *store, struct wal_name name, const struct byte_source *source,
                uint32_t live_timeline, struct error *err)
{
    AUTO_STAGED struct archive_file staged = {0};
    struct wal_scan scan;
    bool wal = wal_name_holds_wal(name);
    bool left_over = is_empty_and_unneeded(store, name, source->size);
    if (!store_is_open_to_wal(store, err) ||
        !(left_over ? pass_over(store, name, "", 0, "empty", err)
          : wal     ? stage_wal(store, name, source, &scan, &staged, &left_over, err)
                    : stage_text(store, name, source, &staged, &left_over, err)))
        return with_context(err, "could not archive \"%s\"", wal_name_format(name).text);
    if (left_over)
        return true;
    if (!ON_SNAPSHOT(store, snapshot,
                     admit_timeline(snapshot, &staged, live_timeline, err) &&
                         (!wal || agrees_with_ring(snapshot, &staged, err)),
                     err) ||
        !store_install(store, &staged, err))
        return false;
    if (wal && staged.entry.name.kind == WAL_SEGMENT) {
        HOLD(&store->mutex);
        store->pushed_set_aside = archive_set_aside_count(store->archive);
        store->pushed_timeline = name.timeline;
        store->pushed_decoder = scan.checker.decoder;
    }
    return true;
}

static bool look_in_ring(struct snapshot *snapshot, struct wal_name name, struct stored_copy *copy,
                         struct error *err)
{
    if (!snapshot_know_end(snapshot, err))
        return false;
    *copy = find_streamed(snapshot, name);
    return true;
}

bool store_find_copy(struct store *store, struct wal_name name, struct store_copy *copy,
                     struct error *err)
{
    AUTO_ARCHIVE_READER struct archive_reader *reader = NULL;
    struct stored_copy streamed;
    struct archive_file file;
    *copy = (struct store_copy){0};
    if (name.kind != WAL_SEGMENT)
        return true;
    for (bool progress = true; progress;) {
        if (!ON_SNAPSHOT(store, snapshot, look_in_ring(snapshot, name, &streamed, err), err))
            return false;
        if (!streamed.exists)
            break;
        if (!streamed.info.finished || !store_drain(store, &progress, err))
            return true;
    }
    if (store_find_listed(store, name, &file) && archive_reader_open(&file, &reader, err))
        *copy = (struct store_copy){store_cluster(store).segment_size, file.entry.length,
                                    file.entry.content_digest};
    return true;
}
