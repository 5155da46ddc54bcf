/* The background jobs. One that is started and stopped has taken at least one step. */
#include "jobs/retention.h"
#include "unit/store_rig.h"

static lsn_t no_consumer(void *context)
{
    (void)context;
    return UINT64_MAX;
}

static uint64_t files_after_retention(struct rig *rig, bool rescanning)
{
    AUTO_FREE struct problems *problems = problems_new();
    struct live_settings live;
    struct job_env env = {rig->store, problems, &live, .oldest_needed = no_consumer};
    struct rescan_job rescan = {.busy = rescanning};
    struct retention_job retention;
    struct store_status status;
    struct error err;
    live_settings_init(&live, &(struct settings){.retain_size = 1},
                       &(struct conninfo_overrides){0});
    assert_succeeds(retention_start(&retention, &env, &rescan, &err));
    job_stop(&retention.job);
    assert_succeeds(store_status(rig->store, &status, &err));
    return status.archive.files;
}

static void retention_removes_nothing_during_a_rescan(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_FDATASYNC, false);
    write_record_until(&rig->wal, RIG_START + 3 * MIB);
    rig_stream(rig, write_record(&rig->wal, KIB));
    rig_drain(rig);
    assert_int_equal(files_after_retention(rig, true), 3);
    assert_in_range(files_after_retention(rig, false), 0, 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        test_in_directory(retention_removes_nothing_during_a_rescan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
