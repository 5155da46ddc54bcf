/* Reads stored WAL by position, for those who go on from it. */
#include "store/internal.h"
#include "store/writer.h"

static bool open_wal(struct snapshot *snapshot, const struct wal_history *history, lsn_t end,
                     struct store_file **file, struct error *err)
{
    struct stored_copy copy;
    if (!find_wal(snapshot, history, end, &copy, err))
        return false;
    if (segment_start(&snapshot->cluster, end - 1) + store_file_held(&copy.info) < end)
        return fail_as(err, ERROR_ABSENT, "the store lacks WAL before " LSN_FORMAT, LSN_ARGS(end));
    return open_copy(snapshot->store, &copy, file, err);
}

bool store_open_wal(struct store *store, const struct wal_history *history, lsn_t end,
                    struct store_file **file, struct error *err)
{
    return ON_SNAPSHOT(store, snapshot, open_wal(snapshot, history, end, file, err), err);
}

bool store_read_wal(struct store *store, const struct wal_history *history, lsn_t lsn, void *data,
                    size_t size, struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    for (lsn_t at = lsn; at < lsn + size; at = segment_end(&cluster, at)) {
        AUTO_STORE_FILE struct store_file *file = NULL;
        lsn_t end = min_u64(lsn + size, segment_end(&cluster, at));
        if (!store_open_wal(store, history, end, &file, err) ||
            !store_file_skip(file, at - segment_start(&cluster, at), err) ||
            !store_file_read(file, (char *)data + (at - lsn), end - at, err))
            return false;
    }
    return true;
}

static bool check_chunk(void *checker, const void *data, size_t size, struct error *err)
{
    return wal_check(checker, data, size, err);
}

bool store_check_file(struct store *store, struct store_file *file, uint32_t timeline,
                      struct decoder_state *decoder, struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    struct wal_checker checker = wal_checker_at(&cluster, timeline, *decoder);
    struct store_file_info info = store_file_info(file);
    struct byte_source wal = store_file_source(file, store_file_held(&info));
    if (!source_each(&wal, check_chunk, &checker, err))
        return false;
    *decoder = checker.decoder;
    return true;
}

bool store_decoder_before(struct store *store, const struct wal_history *history, lsn_t start,
                          struct decoder_state *decoder, struct error *err)
{
    AUTO_STORE_FILE struct store_file *file = NULL;
    struct decoder_state previous = decoder_at_segment(start - store_cluster(store).segment_size);
    *decoder = decoder_at_segment(start);
    if (start == 0)
        return true;
    /* Damage there is reported by whoever needs that segment, and must not bar the next one. */
    if (!store_open_wal(store, history, start, &file, err) ||
        !store_check_file(store, file, wal_history_last(history)->timeline, &previous, err))
        return err->kind == ERROR_ABSENT || err->kind == ERROR_DAMAGE;
    *decoder = previous;
    return true;
}

bool store_last_record_before(struct store *store, uint32_t timeline, lsn_t start,
                              struct last_record *last, struct error *err)
{
    AUTO_HISTORY struct wal_history history = {0};
    struct decoder_state decoder;
    if (!store_history(store, timeline, &history, err) ||
        !store_decoder_before(store, &history, start, &decoder, err))
        return false;
    *last = decoder.last;
    return true;
}
