#include "quorum/sample.h"

/* One get. An older daemon sends the whole file, whatever part was asked for. */
struct reading {
    uint64_t from;
    uint64_t to;
    char *bytes;    /* takes from..to; may be NULL */
    wal_sink *sink; /* the same */
    void *context;

    uint64_t offset;      /* of the next data */
    uint64_t nonzero_end; /* just past the last byte of from..to that is not zero */
};

static bool begin_reading(void *context, const Pmwal__Reply *reply, struct error *err)
{
    struct reading *reading = context;
    if (reply->kind_case != PMWAL__REPLY__KIND_FILE || reply->file->offset > reading->from)
        return fail(err, "pmwal sent an unexpected reply");
    reading->offset = reply->file->offset;
    return true;
}

static bool take_data(void *context, const void *data, size_t size, struct error *err)
{
    struct reading *reading = context;
    const char *bytes = data;
    uint64_t start = reading->offset;
    uint64_t from = max_u64(start, reading->from);
    uint64_t to = min_u64(start + size, reading->to);
    reading->offset += size;
    if (from < to && reading->sink)
        return reading->sink(reading->context, bytes + (from - start), to - from, err);
    if (from < to && reading->bytes)
        memcpy(reading->bytes + (from - reading->from), bytes + (from - start), to - from);
    if (from >= to || all_zero(bytes + (from - start), to - from))
        return true;
    while (bytes[to - start - 1] == 0)
        to--;
    reading->nonzero_end = to;
    return true;
}

static bool read_part(struct client *client, struct wal_name name, struct reading *reading,
                      struct error *err)
{
    struct wal_name_text text = wal_name_format(name);
    Pmwal__FileName request = PMWAL__FILE_NAME__INIT;
    request.name = text.text;
    request.offset = reading->from;
    request.length = reading->to - reading->from;
    return client_call(
        client, REQUEST(GET, get, &request),
        &(struct exchange){.on_reply = begin_reading, .on_data = take_data, .context = reading},
        err);
}

bool remote_wal_may_read(struct client *client, struct error *err)
{
    return read_part(client, wal_history_name(2), &(struct reading){.to = 1}, err) ||
           err->kind == ERROR_ABSENT || err->kind == ERROR_DAMAGE;
}

bool remote_wal_open(struct client *client, uint32_t segment_size, uint32_t timeline,
                     struct remote_wal *wal, struct error *err)
{
    AUTO_FREE char *text = malloc(WAL_TEXT_FILE_MAX);
    struct reading reading = {.to = WAL_TEXT_FILE_MAX, .bytes = text};
    *wal = (struct remote_wal){.client = client, .cluster.segment_size = segment_size};
    if (!text)
        return fail_memory(err);
    if (segment_size == 0 || (segment_size & (segment_size - 1)) != 0)
        return fail(err, "pmwal sent an invalid segment size");
    if (timeline > 1 && !read_part(client, wal_history_name(timeline), &reading, err) &&
        err->kind != ERROR_ABSENT && err->kind != ERROR_DAMAGE)
        return false;
    return wal_history_parse(timeline, text, min_u64(reading.offset, reading.to), &wal->history,
                             err);
}

void remote_wal_close(struct remote_wal *wal)
{
    wal_history_free(&wal->history);
}

struct wal_name remote_wal_name(const struct remote_wal *wal, lsn_t lsn)
{
    uint32_t timeline = wal_history_file_timeline(&wal->history, &wal->cluster, lsn);
    return wal_name_at(&wal->cluster, timeline, lsn, WAL_SEGMENT);
}

static bool read_range(const struct remote_wal *wal, lsn_t lsn, uint64_t size,
                       struct reading reading, struct error *err)
{
    struct wal_name name = remote_wal_name(wal, lsn);
    reading.from = lsn % wal->cluster.segment_size;
    reading.to = reading.from + size;
    return read_part(wal->client, name, &reading, err) &&
           (reading.offset >= reading.to ||
            fail_as(err, ERROR_ABSENT, "its \"%s\" ends too early", wal_name_format(name).text));
}

bool remote_wal_read(const struct remote_wal *wal, struct wal_sample *sample, struct error *err)
{
    return read_range(wal, sample->lsn, sample->size, (struct reading){.bytes = sample->bytes},
                      err);
}

bool remote_wal_copy(const struct remote_wal *wal, lsn_t from, lsn_t to, wal_sink *sink,
                     void *context, struct error *err)
{
    return read_range(wal, from, to - from, (struct reading){.sink = sink, .context = context},
                      err);
}

static bool check_wal(void *checker, const void *data, size_t size, struct error *err)
{
    return wal_check(checker, data, size, err);
}

bool remote_wal_checker(const struct remote_wal *wal, lsn_t after, struct wal_checker *checker,
                        struct error *err)
{
    char header[WAL_LONG_HEADER_SIZE];
    struct cluster_identity cluster;
    if (!read_range(wal, segment_start(&wal->cluster, after), sizeof(header),
                    (struct reading){.bytes = header}, err) ||
        !wal_read_identity(header, &cluster, err))
        return false;
    *checker = wal_checker_at(
        &cluster, wal_history_last(&wal->history)->timeline,
        decoder_after_record(&cluster, (struct last_record){.end = after, .record_end = after}));
    return true;
}

bool remote_wal_has_record(const struct remote_wal *wal, lsn_t after, lsn_t end, bool *has,
                           struct error *err)
{
    struct wal_checker checker;
    if (!remote_wal_checker(wal, after, &checker, err))
        return false;
    for (lsn_t from = after, to; from < end && checker.decoder.last.end == after; from = to) {
        to = min_u64(min_u64(end, from + CHUNK_SIZE), segment_end(&wal->cluster, from));
        if (!remote_wal_copy(wal, from, to, check_wal, &checker, err))
            return false;
    }
    *has = checker.decoder.last.end > after;
    return true;
}

bool remote_wal_last(const struct remote_wal *wal, lsn_t end, struct wal_sample *sample,
                     struct error *err)
{
    lsn_t start = segment_start(&wal->cluster, end - 1);
    /* Padding proves nothing, and a standby that has not received it has old WAL in its place. */
    if (end == start + wal->cluster.segment_size) {
        struct reading reading = {.to = wal->cluster.segment_size};
        if (!read_part(wal->client, remote_wal_name(wal, start), &reading, err))
            return false;
        end = start + reading.nonzero_end;
    }
    sample->size = min_u64(WAL_SAMPLE_MAX, end - start);
    sample->lsn = end - sample->size;
    return (sample->size > 0 || fail_as(err, ERROR_ABSENT, "its last segment is empty")) &&
           remote_wal_read(wal, sample, err);
}

bool remote_wal_matches(const struct remote_wal *wal, const struct wal_sample *sample,
                        bool *matches, struct error *err)
{
    AUTO_FREE struct wal_sample *own = malloc(sizeof(*own));
    if (!own)
        return fail_memory(err);
    own->lsn = sample->lsn;
    own->size = sample->size;
    if (!remote_wal_read(wal, own, err))
        return false;
    *matches = memcmp(own->bytes, sample->bytes, sample->size) == 0;
    return true;
}
