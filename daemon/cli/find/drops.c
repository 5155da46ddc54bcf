#include "cli/find/drops.h"

#define FILES "; rels:"

/* With wal_level = logical, invalidations come between a transaction's work and its commit. */
static bool is_work(const struct wal_record *record)
{
    return !record_is(record, "INVALIDATION");
}

static bool is_delete(const struct wal_record *record)
{
    return record_is(record, "DELETE ");
}

static bool overwrites_shared_catalog(const struct wal_record *record)
{
    return record_is(record, "INPLACE ") && strstr(record->text, " rel 1664/0/");
}

/* DROP DATABASE takes four steps. A restore must stop before the first.
 *   1. It marks the row of pg_database invalid, in place and perhaps without an xid.
 *   2. It deletes the row, right afterwards.
 *   3. It waits for a checkpoint, and removes the files: "DROP dir TABLESPACE/DATABASE ...".
 *   4. It commits. */
static bool find_dropped_database(const struct waldump *dump, lsn_t from,
                                  const struct commit *commit, struct drops *drops,
                                  struct error *err)
{
    const struct waldump quiet = waldump_passing_holes(dump);
    struct path own = path_format("--xid=%u", commit->xid);
    AUTO_RECORD struct wal_record removal = {0};
    AUTO_RECORD struct wal_record deletion = {0};
    AUTO_RECORD struct wal_record mark = {0};
    if (!waldump_last(&quiet, own.text, from, commit->lsn, is_work, &removal, err))
        return false;
    const char *slash = removal.lsn ? strchr(removal.text, '/') : NULL;
    if (!slash || !record_is(&removal, "DROP dir "))
        return true;
    if (!waldump_last(&quiet, own.text, from, removal.lsn, is_delete, &deletion, err))
        return false;
    lsn_t near = deletion.lsn - min_u64(deletion.lsn, dump->wal->cluster.segment_size);
    if (!waldump_last(&quiet, "--rmgr=Heap", max_u64(from, near), deletion.lsn,
                      overwrites_shared_catalog, &mark, err))
        return false;
    drops->database = (uint32_t)strtoul(slash + 1, NULL, 10);
    drops->last_whole = mark.lsn ? mark.prev : removal.prev;
    return true;
}

bool drops_of(const struct waldump *dump, lsn_t from, const struct commit *commit,
              struct drops *drops, struct error *err)
{
    const char *files = strstr(commit->details, FILES);
    *drops = (struct drops){.files = files ? files + strlen(FILES) : ""};
    drops->files_length = strcspn(drops->files, ";");
    /* Only commands on databases and tablespaces force a synchronous commit. */
    return !strstr(commit->details, "; sync") ||
           find_dropped_database(dump, from, commit, drops, err);
}
