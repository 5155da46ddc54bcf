#include "crash/ledger.h"

#include "crash/machine.h"
#include "store/internal.h"
#include "store/writer.h"

static size_t index_of(const struct ledger *ledger, lsn_t lsn)
{
    return (lsn - ledger->primary->start) / MIB;
}

uint32_t ledger_length(const struct ledger *ledger, uint32_t timeline, lsn_t lsn)
{
    return ledger->length[timeline][index_of(ledger, lsn)];
}

void ledger_promise(struct ledger *ledger, uint32_t timeline, lsn_t end)
{
    uint32_t *length = &ledger->length[timeline][index_of(ledger, end - 1)];
    *length = (uint32_t)max_u64(*length, end - align_down(end - 1, MIB));
}

void ledger_acknowledge(struct ledger *ledger, uint32_t timeline, lsn_t end)
{
    lsn_t from = max_u64(ledger->whole_from, ledger->primary->timeline[timeline].writer.start);
    for (lsn_t start = from; start < end; start += MIB)
        ledger_promise(ledger, timeline, min_u64(end, start + MIB));
    if (end <= from || timeline < ledger->acked_timeline)
        return;
    ledger->acked = timeline == ledger->acked_timeline ? max_u64(ledger->acked, end) : end;
    ledger->acked_timeline = timeline;
}

/* A restore that finds the history file asks for the parent's bytes under the child's name. */
void ledger_promise_history(struct ledger *ledger, uint32_t timeline)
{
    const struct timeline *child = &ledger->primary->timeline[timeline];
    lsn_t start = child->writer.start;
    lsn_t end = min_u64(child->begin, start + ledger_length(ledger, timeline - 1, start));
    ledger->history[timeline] = true;
    if (end > start)
        ledger_promise(ledger, timeline, end);
}

void ledger_forget_before(struct ledger *ledger, lsn_t lsn)
{
    for (uint32_t timeline = 1; timeline <= TIMELINES_MAX; timeline++)
        memset(ledger->length[timeline], 0, index_of(ledger, lsn) * sizeof(uint32_t));
    ledger->whole_from = max_u64(ledger->whole_from, lsn);
}

bool ledger_excuses(const struct ledger *ledger, const struct error *err)
{
    if (err->kind == ERROR_ABSENT || err->kind == ERROR_GAP)
        return machine->halted;
    return machine->faulted || (ledger->damaged && err->kind == ERROR_DAMAGE);
}

/* NULL, or what is wrong with a file that should have this timeline's WAL. */
static const char *find_fault(const struct timeline *truth, const uint8_t *content, lsn_t start,
                              uint64_t length, bool whole, lsn_t switchpoint)
{
    lsn_t end = start + length;
    if ((length > 0 && end > truth->writer.end) ||
        (!whole && length > 0 && end != switchpoint && !timeline_record_ending(truth, end)))
        return "stops where no record ends";
    /* Nothing reads the padding after a switch record, and a cut may leave old bytes in it. */
    if (whole)
        end = timeline_content_end(truth, start, end);
    return end > start && memcmp(content, wal_writer_at(&truth->writer, start), end - start) != 0
               ? "has false bytes"
               : NULL;
}

static void check_content(const struct ledger *ledger, struct store_file *file,
                          struct wal_name name, lsn_t start, uint64_t promised)
{
    static _Alignas(SIM_PAGE) uint8_t content[MIB];
    const struct timeline *truth = &ledger->primary->timeline[name.timeline];
    struct store_file_info info = store_file_info(file);
    struct wal_name_text text = wal_name_format(name);
    bool whole = info.finished && name.kind == WAL_SEGMENT;
    uint64_t length = whole ? MIB : info.length;
    uint64_t size = align_up(length + (length < MIB), CHUNK_SIZE);
    struct error err;
    if (length < promised || info.size != MIB)
        violation("%s has %" PRIu64 " bytes, but %" PRIu64 " are promised", text.text, length,
                  promised);
    for (uint64_t at = 0; at < size; at += CHUNK_SIZE) {
        if (store_file_read(file, content + at, CHUNK_SIZE, &err))
            continue;
        if (ledger_excuses(ledger, &err))
            return;
        violation("%s cannot be read: %s", text.text, err.message);
    }
    const char *fault = find_fault(truth, content, start, length, whole, 0);
    /* A restore gets the whole tail, under a later timeline's name too. */
    for (uint32_t id = 1; fault && id <= name.timeline; id++) {
        const struct stale *stale = &ledger->stale[id];
        lsn_t switchpoint = id < name.timeline ? primary_end_of(ledger->primary, id) : 0;
        if (stale->kept != 0 && start >= stale->timeline.writer.start &&
            !find_fault(&stale->timeline, content, start, length, whole, switchpoint))
            fault = NULL;
    }
    if (fault || !all_zero(content + length, size - length))
        violation("%s, of %" PRIu64 " bytes, %s", text.text, length,
                  fault ? fault : "is not padded with zeros");
}

static void check_segment(const struct ledger *ledger, struct store *store, uint32_t timeline,
                          lsn_t start)
{
    const struct cluster_identity *cluster = &ledger->primary->timeline[1].writer.cluster;
    struct wal_name name = wal_name_at(cluster, timeline, start, WAL_SEGMENT);
    uint32_t promised = ledger_length(ledger, timeline, start);
    AUTO_STORE_FILE struct store_file *file = NULL;
    struct error err;
    if (!store_get(store, name, &file, &err) && err.kind == ERROR_GAP &&
        start < ledger->whole_from) {
        /* Before a gap, the bytes are in a .partial file: this timeline's, or its parent's. */
        if (start + promised <= ledger->primary->timeline[timeline].begin &&
            promised <= ledger_length(ledger, timeline - 1, start))
            promised = 0;
        name.kind = WAL_PARTIAL;
        store_get(store, name, &file, &err);
    }
    if (file)
        check_content(ledger, file, name, start, promised);
    else if (!ledger_excuses(ledger, &err) && (promised > 0 || err.kind != ERROR_ABSENT))
        violation("%s, of which %u bytes are promised, is refused: %s", wal_name_format(name).text,
                  promised, err.message);
}

static void check_text(const struct ledger *ledger, struct store *store, struct wal_name name,
                       const char *truth, enum presence presence)
{
    AUTO_STORE_FILE struct store_file *file = NULL;
    char text[sizeof(ledger->primary->timeline[0].history)] = "";
    struct error err;
    if (!store_get(store, name, &file, &err) ||
        !store_file_read(file, text, min_u64(store_file_info(file).size, sizeof(text) - 1), &err)) {
        if (!ledger_excuses(ledger, &err) && (presence == PRESENT || err.kind != ERROR_ABSENT))
            violation("%s is refused: %s", wal_name_format(name).text, err.message);
    } else if (presence == ABSENT || (truth && strcmp(text, truth) != 0)) {
        violation("%s is false", wal_name_format(name).text);
    }
}

static size_t count_set_aside(const char *directory)
{
    struct path path = path_format("%s/pmwal/set-aside", directory);
    size_t count = 0;
    for (size_t i = 0; i < machine->visible.count; i++)
        count += path_is_in(machine->visible.name[i].path, path.text);
    return count;
}

static void check_status(const struct ledger *ledger, struct store *store)
{
    struct store_status status;
    struct store_end end;
    struct error err;
    if (!store_status(store, &status, &err) || !store_end(store, &end, &err)) {
        if (!ledger_excuses(ledger, &err))
            violation("the store has no status or no end: %s", err.message);
        return;
    }
    if (status.control.server_version < ledger->control_word ||
        status.control.retired < ledger->retired)
        violation("the control file is out of date");
    if (status.archive.damaged)
        violation("the catalog is damaged");
    ledger_check_tail(ledger, store, &status);
    if (store->options.mode == STORE_READ_ONLY && status.ring.timeline == 0)
        return;
    if (end.timeline < ledger->acked_timeline ||
        (end.timeline == ledger->acked_timeline &&
         max_u64(end.resume, end.lost_end) < ledger->acked))
        violation("the store ends at " LSN_FORMAT " on timeline %u, but acknowledged " LSN_FORMAT
                  " on timeline %u",
                  LSN_ARGS(end.resume), end.timeline, LSN_ARGS(ledger->acked),
                  ledger->acked_timeline);
}

void ledger_check(const struct ledger *ledger, struct store *store)
{
    const struct primary *primary = ledger->primary;
    bool knows_cluster = store_cluster(store).segment_size != 0;
    for (uint32_t id = 1; id <= primary->current; id++) {
        const struct wal_writer *writer = &primary->timeline[id].writer;
        lsn_t end = max_u64(writer->end, ledger->stale[id].timeline.writer.end);
        for (lsn_t start = writer->start; start <= end; start += MIB) {
            if (knows_cluster || ledger_length(ledger, id, start) > 0)
                check_segment(ledger, store, id, start);
        }
        if (id > 1)
            check_text(ledger, store, wal_history_name(id), primary->timeline[id].history,
                       ledger->history[id] ? PRESENT : MAYBE);
    }
    check_text(ledger, store, wal_history_name(FOREIGN_TIMELINE), NULL, ledger->foreign);
    if (ledger->label.timeline != 0)
        check_text(ledger, store, ledger->label, BACKUP_LABEL, PRESENT);
    check_status(ledger, store);
}

void ledger_check_reopened(const struct ledger *ledger, struct store_options options, bool recover)
{
    AUTO_STORE struct store *store = NULL;
    struct error err;
    if (count_set_aside(options.directory) < ledger->set_aside)
        violation("a file that was set aside is gone");
    if (machine_find(ledger->pruned.text))
        violation("%s was pruned, and is back", ledger->pruned.text);
    options.mode = STORE_READ_ONLY;
    if (store_open(&options, &store, &err))
        ledger_check(ledger, store);
    else if (ledger->created && !ledger_excuses(ledger, &err))
        violation("the store cannot be opened for reading: %s", err.message);
    store_close(&store);
    if (!recover)
        return;
    options.mode = STORE_CREATE;
    if (!store_open(&options, &store, &err))
        violation("the store does not recover: %s", err.message);
    ledger_check(ledger, store);
}
