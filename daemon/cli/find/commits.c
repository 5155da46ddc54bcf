#include "cli/find/commits.h"

#include "cli/moment.h"

#define PLAIN "COMMIT "
#define PREPARED "COMMIT_PREPARED "

/* "COMMIT TIME UTC; ..." or "COMMIT_PREPARED XID: TIME UTC; ...". */
bool commit_parse(const struct wal_record *record, struct commit *commit, struct error *err)
{
    const char *time = record->text + strlen(PLAIN);
    *commit = (struct commit){.lsn = record->lsn, .xid = record->xid};
    if (record_is(record, PREPARED)) {
        char *rest;
        commit->xid = (uint32_t)strtoul(record->text + strlen(PREPARED), &rest, 10);
        time = rest + strspn(rest, ": ");
    }
    commit->details = moment_read_utc(time, &commit->time);
    return commit->details ||
           fail(err, "could not understand pg_waldump's \"%.100s\"", record->text);
}

struct visitor {
    commit_visit *visit;
    void *context;
};

static enum visit visit_record(void *context, const struct wal_record *record, struct error *err)
{
    const struct visitor *visitor = context;
    struct commit commit;
    if (!record_is(record, PLAIN) && !record_is(record, PREPARED))
        return VISIT_NEXT;
    return commit_parse(record, &commit, err) ? visitor->visit(visitor->context, &commit, err)
                                              : VISIT_FAILED;
}

bool commits_each(const struct waldump *dump, lsn_t from, lsn_t to, commit_visit *visit,
                  void *context, struct error *err)
{
    return waldump_each(dump, "--rmgr=Transaction", from, to, visit_record,
                        &(struct visitor){visit, context}, err);
}

static enum visit keep_first(void *first, const struct commit *commit, struct error *err)
{
    (void)err;
    *(struct commit *)first = *commit;
    return VISIT_DONE;
}

bool commits_skip_to(const struct waldump *dump, int64_t time, lsn_t *from, struct error *err)
{
    /* A hole that matters lies after the result, where the caller will meet it. */
    const struct waldump probe = waldump_passing_holes(dump);
    uint64_t size = dump->wal->cluster.segment_size;
    for (lsn_t to = dump->end; *from + 2 * size < to;) {
        lsn_t middle = align_down(*from + (to - *from) / 2, size);
        struct commit first = {0};
        if (!commits_each(&probe, middle, to, keep_first, &first, err))
            return false;
        if (first.lsn != 0 && first.time < time - COMMIT_DISORDER)
            *from = first.lsn;
        else
            to = middle;
    }
    return true;
}
