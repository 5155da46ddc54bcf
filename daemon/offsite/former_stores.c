/* The copies that earlier stores of this cluster have left in the remote. */
#include "offsite/audit.h"

bool check_continues(const struct ledger *ledger, struct error *err)
{
    struct cluster_identity cluster = offsite_cluster(ledger->head);
    lsn_t first = UINT64_MAX, reached = 0;
    bool have_backups = false;
    FOR_EACH (file, &ledger->files) {
        if (wal_name_holds_wal(offsite_file_name(*file)))
            first = min_u64(first, wal_name_start(&cluster, offsite_file_name(*file)));
    }
    FOR_EACH (other, &ledger->others) {
        have_backups |= other->head && other->head->n_backups > 0;
        reached = max_u64(reached, other->head ? other->head->end_lsn : 0);
    }
    if (ledger->backups.count > 0 || !have_backups || reached >= first)
        return true;
    fail_as(err, ERROR_GAP,
            "the off-site copy has a gap from " LSN_FORMAT
            ", where an earlier store's WAL ends, to " LSN_FORMAT
            ", so its backups cannot restore what follows",
            LSN_ARGS(reached), LSN_ARGS(first));
    return with_hint(err, "Run \"pmwal backup create\".");
}

bool head_is_outlived(const Pmwal__OffsiteHead *other, const struct ledger *ledger,
                      const struct expiry *expiry)
{
    const Pmwal__OffsiteHead *own = ledger->head;
    /* A primary that has been replaced may run on, and far beyond its successor's positions. */
    bool replaced = own->fenced_timeline >= own->timeline || own->met_diverged ||
                    max_u64(other->timeline, other->store_timeline) > own->timeline;
    return !replaced && other->time < expiry->oldest_time && other->end_lsn <= own->kept_lsn;
}

bool remove_outlived_store(const struct remote *remote, const char *store_id, struct error *err)
{
    AUTO_ARRAY struct remote_objects heads = {0}, listed = {0}, ours = {0};
    if (!rclone_list(remote, store_id, &listed, err))
        return false;
    for (int copy = 0; copy < HEAD_COPIES; copy++)
        if (!remote_objects_add(&heads, offsite_head_name(store_id, copy).text, 0, err))
            return false;
    FOR_EACH (object, &listed) {
        if (offsite_name_is_ours(object->name) && !array_add(&ours, *object, err))
            return false;
    }
    log_message(LEVEL_INFO, "the off-site copy of the former store %s has expired", store_id);
    return rclone_delete(remote, HEADS_DIRECTORY, &heads, err) &&
           rclone_delete(remote, store_id, &ours, err);
}
