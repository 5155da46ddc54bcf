#include "wal/scan.h"

#include "util/digest.h"

void wal_scan_begin(struct wal_scan *scan, const struct cluster_identity *cluster,
                    uint32_t timeline, struct decoder_state decoder)
{
    *scan = (struct wal_scan){.checker = wal_checker_at(cluster, timeline, decoder),
                              .start = decoder.position};
}

/* A switch record that crosses into a segment leaves it empty, and finished. A checker that did not
 * see the record begin takes the zeros for the end of WAL. */
static void accept_switch_padding(struct wal_scan *scan)
{
    struct decoder_state *decoder = &scan->checker.decoder;
    if (scan->size != scan->checker.cluster.segment_size || decoder->last.record_start != 0 ||
        !wal_scan_is_padded(scan))
        return;
    scan->stopped = false;
    decoder->position = decoder->last.end = scan->start + scan->size;
    decoder->phase = WAL_BETWEEN;
}

static void check_and_digest(struct wal_scan *scan, const uint8_t *bytes, size_t size)
{
    lsn_t from = scan->start + scan->size;
    scan->stopped = !wal_check(&scan->checker, bytes, size, &scan->stop);
    lsn_t record_end = decoder_record_end(&scan->checker.decoder);
    size_t head = record_end > from ? record_end - from : 0;
    scan->digest = digest_add(scan->digest, bytes, head);
    if (head > 0)
        scan->digest_at_record = scan->digest;
    scan->digest = digest_add(scan->digest, bytes + head, size - head);
}

void wal_scan_add(struct wal_scan *scan, const void *data, size_t size)
{
    const uint8_t *bytes = data;
    if (scan->size == 0 && scan->checker.decoder.phase == WAL_UNKNOWN)
        scan->opens_like_switch = wal_opens_like_switch(data, size);
    if (scan->stopped)
        scan->digest = digest_add(scan->digest, bytes, size);
    else
        check_and_digest(scan, bytes, size);
    if (!all_zero(data, size)) {
        size_t used = size;
        while (bytes[used - 1] == 0)
            used--;
        scan->used = scan->size + used;
    }
    scan->size += size;
    if (scan->opens_like_switch)
        accept_switch_padding(scan);
}

bool wal_scan_is_whole(const struct wal_scan *scan)
{
    return !scan->stopped && scan->size == scan->checker.cluster.segment_size;
}

uint32_t wal_scan_length(const struct wal_scan *scan)
{
    const struct last_record *last = &scan->checker.decoder.last;
    if (wal_scan_is_whole(scan) && last->end != scan->start + scan->size)
        return (uint32_t)scan->size;
    lsn_t record_end = decoder_record_end(&scan->checker.decoder);
    return (uint32_t)(max_u64(record_end, scan->start) - scan->start);
}

uint64_t wal_scan_digest(const struct wal_scan *scan)
{
    return wal_scan_length(scan) == scan->size ? scan->digest : scan->digest_at_record;
}

bool wal_scan_is_padded(const struct wal_scan *scan)
{
    return scan->stopped && scan->used > 0 && scan->used <= wal_scan_length(scan);
}
