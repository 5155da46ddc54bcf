/* Reads along a timeline's ancestry, whichever files hold it. */
#include "store/internal.h"
#include "store/writer.h"

bool store_read_history(struct store_file *file, uint32_t timeline, struct wal_history *history,
                        struct error *err)
{
    size_t size = store_file_info(file).size;
    AUTO_FREE char *text = malloc(size + 1);
    if (!text)
        return fail_memory(err);
    return store_file_read(file, text, size, err) &&
           wal_history_parse(timeline, text, size, history, err);
}

bool store_history(struct store *store, uint32_t timeline, struct wal_history *history,
                   struct error *err)
{
    AUTO_STORE_FILE struct store_file *file = NULL;
    if (timeline == 1 || !store_open_file(store, wal_history_name(timeline), &file, err))
        return (timeline == 1 || err->kind == ERROR_ABSENT) &&
               wal_history_parse(timeline, "", 0, history, err);
    return store_read_history(file, timeline, history, err);
}

bool store_open_lineage(struct store *store, const struct wal_history *history, lsn_t end,
                        struct store_file **opened, struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    lsn_t start = segment_start(&cluster, end - 1);
    /* Each timeline that began later in the segment has a copy of these bytes too. */
    for (const struct wal_branch *branch = wal_history_at(history, end - 1);
         branch <= wal_history_last(history) && branch->begin < start + cluster.segment_size;
         branch++) {
        AUTO_STORE_FILE struct store_file *file = NULL;
        struct wal_name name = wal_name_at(&cluster, branch->timeline, start, WAL_SEGMENT);
        if (!store_open_file(store, name, &file, err)) {
            if (err->kind != ERROR_ABSENT)
                return false;
        } else if (store_file_info(file).finished || store_file_info(file).length >= end - start) {
            *opened = TAKE(file);
            return true;
        }
    }
    return fail_as(err, ERROR_ABSENT, "the store lacks WAL before " LSN_FORMAT, LSN_ARGS(end));
}

bool store_read_wal(struct store *store, const struct wal_history *history, lsn_t lsn, void *data,
                    size_t size, struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    for (lsn_t at = lsn; at < lsn + size; at = segment_end(&cluster, at)) {
        AUTO_STORE_FILE struct store_file *file = NULL;
        lsn_t end = min_u64(lsn + size, segment_end(&cluster, at));
        if (!store_open_lineage(store, history, end, &file, err) ||
            !store_file_skip(file, at - segment_start(&cluster, at), err) ||
            !store_file_read(file, (char *)data + (at - lsn), end - at, err))
            return false;
    }
    return true;
}

bool store_check_file(struct store *store, struct store_file *file, uint32_t timeline,
                      struct decoder_state *decoder, struct error *err)
{
    struct cluster_identity cluster = store_cluster(store);
    struct wal_checker checker = wal_checker_at(&cluster, timeline, *decoder);
    struct store_file_info info = store_file_info(file);
    uint64_t length = store_file_held(&info);
    AUTO_FREE void *chunk = malloc(CHUNK_SIZE);
    if (!chunk)
        return fail_memory(err);
    for (uint64_t done = 0; done < length; done += CHUNK_SIZE) {
        size_t size = min_u64(CHUNK_SIZE, length - done);
        if (!store_file_read(file, chunk, size, err) || !wal_check(&checker, chunk, size, err))
            return false;
    }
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
    if (!store_open_lineage(store, history, start, &file, err) ||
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
