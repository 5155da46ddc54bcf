/* A walsender ends an old timeline from the next timeline's file, and fails if a second promotion
 * in that segment has renamed it. The newest timeline's file has the same bytes, but the stream
 * cannot change timeline inside a record. So the segments before it go in as if they were pushed.
 */
#include "walreceiver/internal.h"

struct remote_wal {
    struct connection *conn;
    uint32_t timeline;
    lsn_t next;
};

static bool read_remote(void *context, void *data, size_t size, struct error *err)
{
    struct remote_wal *remote = context;
    remote->next += size;
    return survey_wal(remote->conn, remote->timeline, remote->next - size, data, size, err);
}

bool detour_to_fork(struct receiver *receiver, const struct stream_start *start, struct error *err)
{
    struct store *store = receiver->env.store;
    const struct wal_history *history = &start->server.history;
    const struct cluster_identity *cluster = &start->server.cluster;
    struct store_end end;
    if (start->timeline == wal_history_last(history)->timeline)
        return true;
    if (!store_end(store, &end, err))
        return false;
    struct remote_wal remote = {&receiver->conn, start->timeline,
                                segment_start(cluster, end.resume)};
    struct byte_source source = {read_remote, &remote, cluster->segment_size};
    while (wal_history_file_timeline(history, cluster, remote.next) == start->timeline) {
        struct wal_name name = wal_name_at(cluster, start->timeline, remote.next, WAL_SEGMENT);
        if (!store_push(store, name, &source, 0, err))
            return err->kind == ERROR_ABSENT;
    }
    return true;
}
