#include "cli/find/waldump.h"

#include <fcntl.h>

#include "base/scratch.h"
#include "base/text.h"
#include "wal/scan.h"

/* The segments that are in the scratch directory, and how far they have been decoded. */
struct window {
    const struct waldump *dump;
    struct scratch scratch;
    lsn_t oldest;  /* the start of the first segment there */
    lsn_t decoded; /* every record that starts before this has been visited */
    struct wal_scan scan;
    struct decoder_state decoder; /* at the start of the segment that is arriving */
    struct path path;             /* of that segment */
    int fd;
};

struct search {
    const char *filter;
    lsn_t from;
    lsn_t to;
    record_visit *visit;
    void *context;
};

static void close_window(struct window *window)
{
    scratch_remove(&window->scratch);
}

static uint32_t timeline_of(const struct window *window)
{
    return wal_history_last(&window->dump->wal->history)->timeline;
}

/* pg_waldump reads one timeline's files, so the ancestors' go under its name too. */
static struct path segment_path(const struct window *window, lsn_t start)
{
    struct wal_name name =
        wal_name_at(&window->dump->wal->cluster, timeline_of(window), start, WAL_SEGMENT);
    return path_format("%s/%s", window->scratch.path.text, wal_name_format(name).text);
}

static bool add_data(void *context, const void *data, size_t size, struct error *err)
{
    struct window *window = context;
    uint64_t offset = window->scan.size;
    if (offset == 0) {
        struct cluster_identity cluster;
        if (size < WAL_LONG_HEADER_SIZE)
            return true;
        if (!wal_read_identity(data, &cluster, err))
            return false;
        wal_scan_begin(&window->scan, &cluster, timeline_of(window), window->decoder);
    }
    wal_scan_add(&window->scan, data, size);
    return all_zero(data, size) ||
           file_write(window->fd, window->path.text, offset, data, size, err) ||
           with_hint(err, "Set TMPDIR to a directory with room for a few segments.");
}

/* The scan finds where its records end, which pg_waldump does not tell. */
static bool fetch_segment(struct window *window, lsn_t start, struct error *err)
{
    const struct remote_wal *wal = window->dump->wal;
    window->path = segment_path(window, start);
    window->scan = (struct wal_scan){.checker.decoder = window->decoder};
    AUTO_CLOSE int fd = file_open(window->path.text, O_WRONLY | O_CREAT | O_EXCL, err);
    window->fd = fd;
    if (fd < 0)
        return false;
    if (ftruncate(fd, wal->cluster.segment_size) != 0)
        return fail_errno(err, "could not write \"%s\"", window->path.text);
    if (!remote_wal_copy(wal, start, min_u64(start + wal->cluster.segment_size, window->dump->end),
                         add_data, window, err))
        return false;
    if (window->scan.stopped) {
        *err = window->scan.stop;
        return false;
    }
    window->decoder = window->scan.checker.decoder;
    return true;
}

static bool remove_before(struct window *window, lsn_t lsn, struct error *err)
{
    uint32_t size = window->dump->wal->cluster.segment_size;
    for (; window->oldest + size <= lsn; window->oldest += size)
        if (!file_remove(segment_path(window, window->oldest).text, err))
            return false;
    return true;
}

static const char *after(const char *line, const char *label)
{
    const char *found = strstr(line, label);
    return found ? found + strlen(label) : NULL;
}

/* A restore point's name may break a line, so one that is not a record's is no fault. */
bool waldump_parse_line(const char *line, struct wal_record *record)
{
    const char *xid = after(line, ", tx: ");
    const char *lsn = after(line, ", lsn: ");
    const char *prev = after(line, ", prev ");
    const char *rest;
    record->text = after(line, ", desc: ");
    record->xid = xid ? (uint32_t)strtoul(xid, NULL, 10) : 0;
    return after(line, "rmgr: ") && xid && lsn && prev && record->text &&
           lsn_parse(lsn, &record->lsn, &rest) && lsn_parse(prev, &record->prev, &rest);
}

static enum visit visit_lines(FILE *lines, const struct search *search, struct error *err)
{
    AUTO_FREE char *line = NULL;
    size_t room = 0;
    enum visit result = VISIT_NEXT;
    while (result == VISIT_NEXT && getline(&line, &room, lines) > 0) {
        struct wal_record record;
        line[strcspn(line, "\n")] = '\0';
        if (waldump_parse_line(line, &record) && record.lsn >= search->from &&
            record.lsn < search->to)
            result = search->visit(search->context, &record, err);
    }
    if (result == VISIT_NEXT && !feof(lines)) {
        error_set_errno(err, "could not read the output of pg_waldump");
        return VISIT_FAILED;
    }
    return result;
}

/* At the end of WAL pg_waldump fails, and names the last record that it has read. */
static bool reached_end(const struct window *window, const struct error *failure)
{
    const char *position = after(failure->message, "error in WAL record at ");
    const char *rest;
    lsn_t lsn;
    return position && lsn_parse(position, &lsn, &rest) && lsn == window->decoder.last.record_start;
}

/* It is told to end with the segment: given an end in a segment's first page, pg_waldump silently
 * leaves out that page's records. */
static enum visit decode(struct window *window, lsn_t end, const struct search *search,
                         struct error *err)
{
    if (window->decoder.last.record_start < max_u64(window->decoded, search->from))
        return VISIT_NEXT;
    struct path path = path_format("%s/output", window->scratch.path.text);
    AUTO_STREAM FILE *lines = fopen(path.text, "w+e");
    if (!lines) {
        error_set_errno(err, "could not create \"%s\"", path.text);
        return VISIT_FAILED;
    }
    struct program_setup setup = {
        .programs = window->dump->programs, .output = fileno(lines), .zone = "UTC0"};
    if (!program_run_with(&setup,
                          WORDS("pg_waldump", "--path", window->scratch.path.text, "--timeline",
                                format_number(timeline_of(window)).text, "--start",
                                format_lsn(window->decoded).text, "--end", format_lsn(end).text,
                                search->filter),
                          NULL, err) &&
        !reached_end(window, err))
        return VISIT_FAILED;
    rewind(lines);
    return visit_lines(lines, search, err);
}

static bool is_hole(const struct error *err)
{
    return err->kind == ERROR_ABSENT || err->kind == ERROR_GAP || err->kind == ERROR_DAMAGE;
}

bool waldump_each(const struct waldump *dump, const char *filter, lsn_t from, lsn_t to,
                  record_visit *visit, void *context, struct error *err)
{
    const struct search search = {filter, from, to, visit, context};
    uint32_t size = dump->wal->cluster.segment_size;
    lsn_t start = align_down(from, size);
    CLEANUP(close_window)
    struct window window = {
        .dump = dump, .oldest = start, .decoded = start, .decoder = decoder_at_segment(start)};
    if (from >= to)
        return true;
    if (!scratch_create(&window.scratch, err))
        return false;
    for (; window.decoded < to && start < dump->end; start += size) {
        if (fetch_segment(&window, start, err)) {
            enum visit result = decode(&window, start + size, &search, err);
            if (result != VISIT_NEXT)
                return result != VISIT_FAILED;
        } else if (is_hole(err)) {
            dump->on_hole(dump->context, start, err);
            window.decoder = decoder_at_segment(start + size);
        } else {
            return false;
        }
        window.decoded = window.decoder.last.end;
        if (!remove_before(&window, window.decoded, err))
            return false;
    }
    return true;
}

static void pass_hole(void *context, lsn_t start, const struct error *why)
{
    (void)context;
    (void)start;
    (void)why;
}

struct waldump waldump_passing_holes(const struct waldump *dump)
{
    return (struct waldump){dump->wal, dump->programs, dump->end, pass_hole};
}

void record_free(struct wal_record *record)
{
    free((char *)TAKE(record->text));
}

struct keeping {
    record_test *test;
    struct wal_record *last;
};

static enum visit keep_if_wanted(void *context, const struct wal_record *record, struct error *err)
{
    struct keeping *keeping = context;
    if (!keeping->test(record))
        return VISIT_NEXT;
    record_free(keeping->last);
    *keeping->last = *record;
    keeping->last->text = strdup(record->text);
    return keeping->last->text || fail_memory(err) ? VISIT_NEXT : VISIT_FAILED;
}

bool waldump_last(const struct waldump *dump, const char *filter, lsn_t from, lsn_t to,
                  record_test *test, struct wal_record *last, struct error *err)
{
    struct keeping keeping = {test, last};
    uint64_t size = dump->wal->cluster.segment_size;
    /* Each step also reads the segment after it, so the steps grow. */
    for (uint64_t step = size; from < to && last->lsn == 0; step *= 2) {
        lsn_t end = align_up(to, size);
        lsn_t begin = max_u64(from, end - min_u64(end, step));
        if (!waldump_each(dump, filter, begin, to, keep_if_wanted, &keeping, err))
            return false;
        to = begin;
    }
    return true;
}

/* Each major version has its own page magic. */
static int version_of(uint16_t magic)
{
    static const uint16_t magics[] = {0xD106, 0xD10D, 0xD110, 0xD113, 0xD116, 0xD118};
    for (size_t i = 0; i < COUNT_OF(magics); i++)
        if (magics[i] == magic)
            return 13 + (int)i;
    return 0;
}

static bool copy_bytes(void *next, const void *data, size_t size, struct error *err)
{
    (void)err;
    *(char **)next = mempcpy(*(char **)next, data, size);
    return true;
}

static bool read_magic(const struct waldump *dump, lsn_t oldest, uint16_t *magic, struct error *err)
{
    const struct cluster_identity *cluster = &dump->wal->cluster;
    for (lsn_t start = segment_start(cluster, oldest);; start += cluster->segment_size) {
        char *next = (char *)magic;
        if (remote_wal_copy(dump->wal, start, start + sizeof(*magic), copy_bytes, &next, err))
            return true;
        if (!is_hole(err) || start + cluster->segment_size >= dump->end)
            return false;
    }
}

bool waldump_find_programs(const struct waldump *dump, lsn_t oldest, const char *bindir,
                           struct programs *programs, struct error *err)
{
    uint16_t magic = 0;
    if (!read_magic(dump, oldest, &magic, err))
        return false;
    if (version_of(magic) != 0)
        return programs_find(version_of(magic), bindir, NULL, programs, err);
    if (bindir)
        return path_absolute(bindir, &programs->bindir, err);
    fail(err, "the WAL is of an unknown version of PostgreSQL, with page magic %04X", magic);
    return with_hint(err, "Give --bindir the directory with that version's server.");
}
