/* A timeline's number and a position do not name one history: two promotions may choose the same
 * number, and a server may have been rolled back. So the daemon's last record is looked up on the
 * server too. */
#include <poll.h>

#include "cli/failover/failover.h"
#include "wal/check.h"

#define SAMPLE_MAX (4 * KIB)
#define MISMATCH_TIMEOUT (2 * NS_PER_S)

/* The bytes before the end of a segment's last record. A switch's padding would prove nothing. */
struct sampler {
    struct wal_name name;
    lsn_t next;
    lsn_t end;
    struct cluster_identity cluster;
    struct wal_checker checker;

    lsn_t lsn;
    size_t size;
    char bytes[SAMPLE_MAX];
};

static bool take_sample(void *context, const void *data, size_t size, struct error *err)
{
    struct sampler *sampler = context;
    lsn_t lsn = sampler->next;
    size = min_u64(size, sampler->end - lsn);
    sampler->next += size;
    if (sampler->checker.timeline == 0) {
        if (size < WAL_LONG_HEADER_SIZE || !wal_read_identity(data, &sampler->cluster, err))
            return fail(err, "the segment has no valid header");
        sampler->checker =
            wal_checker_at(&sampler->cluster, sampler->name.timeline, decoder_at_segment(lsn));
    }
    if (!wal_check(&sampler->checker, data, size, err))
        return false;
    lsn_t record_end = sampler->checker.decoder.last.record_end;
    if (record_end > lsn && record_end <= sampler->next) {
        sampler->size = min_u64(SAMPLE_MAX, record_end - lsn);
        sampler->lsn = record_end - sampler->size;
        memcpy(sampler->bytes, (const char *)data + (sampler->lsn - lsn), sampler->size);
    }
    return true;
}

static bool fetch_sample(const struct failover *failover, const struct failover_daemon *daemon,
                         struct sampler *sampler, struct error *err)
{
    struct cluster_identity cluster = {.segment_size = daemon->status->status->segment_size};
    AUTO_CLIENT struct client client = client_for(daemon->conninfo, failover->settings);
    Pmwal__FileName request = PMWAL__FILE_NAME__INIT;
    *sampler = (struct sampler){
        .name = wal_name_at(&cluster, daemon->timeline, daemon->end - 1, WAL_SEGMENT),
        .next = segment_start(&cluster, daemon->end - 1),
        .end = daemon->end};
    struct wal_name_text name = wal_name_format(sampler->name);
    request.name = name.text;
    return client_call(&client, REQUEST(GET, get, &request),
                       &(struct exchange){.on_data = take_sample, .context = sampler}, err) &&
           (sampler->size > 0 || fail(err, "no record ends in its last segment"));
}

/* Each time recovery restores a segment again, it first removes the file. So on a standby, only a
 * mismatch that lasts is one. */
static bool look_up(struct standby *standby, const struct sampler *sampler, bool *differs,
                    struct error *err)
{
    uint64_t offset = sampler->lsn % sampler->cluster.segment_size;
    for (int64_t until = monotonic_ns() + MISMATCH_TIMEOUT;; poll(NULL, 0, FAILOVER_POLL_MS)) {
        bool compared = standby_differs(standby, sampler->name, offset, sampler->bytes,
                                        sampler->size, differs, err);
        bool mismatch = compared ? *differs : err->kind == ERROR_ABSENT;
        if (!mismatch || !standby->in_recovery || monotonic_ns() > until)
            return compared;
    }
}

bool failover_compare(struct failover *failover, const struct failover_daemon *daemon,
                      struct error *err)
{
    struct standby *standby = &failover->standby;
    struct sampler sampler;
    if (!standby_refresh(standby, err))
        return false;
    bool differs = !standby->in_recovery && standby->flushed < daemon->end;
    /* A daemon that has died, or whose user may not read, must not bar a failover. */
    if (!differs && (!fetch_sample(failover, daemon, &sampler, err) ||
                     !look_up(standby, &sampler, &differs, err)))
        say("Warning: the server's WAL could not be compared with that of %s: %s", daemon->label,
            err->message);
    if (!differs)
        return true;
    fail_as(err, ERROR_CONFLICT,
            "the server does not have the WAL that %s has before " LSN_FORMAT
            " on timeline %u, so it would lose commits",
            daemon->label, LSN_ARGS(daemon->end), daemon->timeline);
    return with_hint(err, "Promote another standby, or restore a base backup from pmwal.");
}
