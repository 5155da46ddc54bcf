/* What a store serves and reports when its ring or its files are damaged. */
#include "store/abandoned.h"
#include "store/internal.h"
#include "store/prune.h"
#include "store/rescan.h"
#include "store/verify.h"
#include "unit/store_rig.h"

static void a_damaged_or_missing_file_is_refused_until_it_is_pushed(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_AUTO, false);
    struct store_file *file = NULL;
    struct error err;
    rig_fill_segments(rig, 2);
    flip_byte(rig_archived(rig, RIG_START).text, MIB - 1);
    assert_succeeds(file_remove(rig_archived(rig, RIG_START + MIB).text, &err));
    assert_fails(store_get(rig->store, rig_name(rig, 1, RIG_START), &file, &err), ERROR_DAMAGE,
                 "checksum");
    assert_fails(store_get(rig->store, rig_name(rig, 1, RIG_START + MIB), &file, &err),
                 ERROR_DAMAGE, "missing");
    for (lsn_t start = RIG_START; start < rig->wal.end; start += MIB) {
        assert_succeeds(rig_push(rig, start, &err));
        assert_serves(rig, rig->store, 1, start + MIB);
    }
}

static void with_a_damaged_catalog_nothing_is_known_to_be_absent(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_AUTO, false);
    struct store_file *file = NULL;
    struct error err;
    rig_fill_segments(rig, 1);
    assert_fails(store_get(rig->store, rig_name(rig, 1, rig->wal.end), &file, &err), ERROR_ABSENT,
                 "");
    rig_close(rig);
    flip_byte(path_format("%s/pmwal/catalog", rig->directory.text).text, 70);
    AUTO_STORE struct store *reader = rig_reader(rig);
    assert_serves(rig, reader, 1, rig->wal.end);
    assert_fails(store_get(reader, rig_name(rig, 1, rig->wal.end), &file, &err), ERROR_DAMAGE,
                 "catalog");
}

static void damage_is_still_refused_once_the_ring_has_left_its_timeline(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_AUTO, false);
    struct store_file *file = NULL;
    struct error err;
    lsn_t switchpoint = write_record(&rig->wal, 100);
    struct path history = path_format("1\t" LSN_FORMAT "\n", LSN_ARGS(switchpoint));
    rig_stream(rig, write_record(&rig->wal, 100));
    rig_close(rig);
    flip_byte(rig->ring_path[0].text, rig_offset(switchpoint + 30));
    rig_open(rig);

    assert_succeeds(store_put_history(rig->store, 2, history.text, strlen(history.text), &err));
    assert_succeeds(store_resume(rig->store, 2, switchpoint, rig->wal.end, &err));
    history = path_format("%s2\t" LSN_FORMAT "\n", history.text, LSN_ARGS(switchpoint));
    assert_succeeds(store_put_history(rig->store, 3, history.text, strlen(history.text), &err));
    assert_succeeds(store_resume(rig->store, 3, switchpoint, 0, &err));
    AUTO_STORE struct store *reader = rig_reader(rig);
    assert_serves(rig, reader, 3, switchpoint);
    assert_fails(store_get(reader, rig_name(rig, 1, switchpoint), &file, &err), ERROR_DAMAGE,
                 "damaged");
    assert_succeeds(store_give_up_lost_range(rig->store, 1, &err));
    assert_serves(rig, rig->store, 1, switchpoint);
}

/* Acknowledges two records and damages the second. Returns the start of that lost range. */
static lsn_t lose_a_record(struct rig *rig)
{
    lsn_t kept = write_record(&rig->wal, 100);
    rig_stream(rig, write_record(&rig->wal, 100));
    rig_close(rig);
    flip_byte(rig->ring_path[0].text, rig_offset(kept + 30));
    return kept;
}

static void fail_over_at(struct rig *rig, lsn_t switchpoint)
{
    struct path history = path_format("1\t" LSN_FORMAT "\n", LSN_ARGS(switchpoint));
    struct error err;
    assert_succeeds(store_put_history(rig->store, 2, history.text, strlen(history.text), &err));
    assert_succeeds(store_resume(rig->store, 2, switchpoint, 0, &err));
}

static void a_reader_sees_a_lost_range_that_leaves_the_ring_under_it(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_AUTO, false);
    struct store_file *file = NULL;
    struct error err;
    lsn_t kept = lose_a_record(rig);
    AUTO_STORE struct store *reader = rig_reader(rig);
    rig_open(rig);
    fail_over_at(rig, kept);
    assert_fails(store_get(reader, rig_name(rig, 1, kept), &file, &err), ERROR_DAMAGE,
                 "was damaged in the ring");
    assert_serves(rig, reader, 2, kept);
}

/* The findings of verify, each of which the list of losses must have word for word. */
static size_t count_losses(struct rig *rig)
{
    AUTO_VERIFICATION struct verification verification = {0};
    AUTO_INVENTORY struct inventory inventory = {0};
    struct error err;
    size_t count = 0;
    assert_succeeds(store_verify(&rig->options, NULL, &verification, &err));
    assert_succeeds(store_inventory(rig->store, INVENTORY_LISTED, &inventory, &err));
    FOR_EACH (loss, &inventory.losses) {
        if (!loss_is_reported(loss))
            continue;
        loss_explain(loss, &inventory.cluster, &err);
        assert_true(count < verification.findings.count);
        assert_string_equal(verification.findings.items[count++].message, err.message);
    }
    assert_int_equal(verification.findings.count, count);
    return count;
}

static void a_lost_range_is_reported_on_any_timeline_until_a_push_fills_it(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_AUTO, false);
    struct error err;
    lsn_t kept = lose_a_record(rig);
    rig_open(rig);
    assert_int_equal(count_losses(rig), 1);
    fail_over_at(rig, kept);
    assert_int_equal(count_losses(rig), 1);
    write_switch(&rig->wal);
    assert_succeeds(rig_push(rig, RIG_START, &err));
    assert_int_equal(count_losses(rig), 0);
    assert_serves(rig, rig->store, 1, RIG_START + MIB);
}

/* Streams on from an empty ring, and leaves it empty, with its WAL in a partial file. */
static lsn_t grow_partial_file(struct rig *rig)
{
    struct error err;
    rig_stream(rig, write_record(&rig->wal, 100));
    assert_succeeds(store_archive_all(rig->store, &err));
    return rig->wal.end;
}

static void replacing_a_partial_file_is_one_catalog_write_that_a_crash_may_miss(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_AUTO, false);
    struct path catalog = catalog_path(rig->directory.text);
    struct store_file *file = NULL;
    struct error err;
    lsn_t shorter = grow_partial_file(rig);
    assert_succeeds(store_resume(rig->store, 1, shorter, 0, &err));
    lsn_t longer = grow_partial_file(rig);
    assert_serves(rig, rig->store, 1, longer);

    /* The header and two entries: cutting one off leaves the longer file under the older entry. */
    AUTO_FREE char *bytes = NULL;
    size_t size;
    assert_succeeds(file_read_text(catalog.text, MIB, &bytes, &size, &err));
    assert_int_equal(size, 3 * sizeof(struct catalog_entry));
    assert_int_equal(truncate(catalog.text, 2 * sizeof(struct catalog_entry)), 0);
    AUTO_STORE struct store *reader = rig_reader(rig);
    assert_serves(rig, reader, 1, longer);
    store_close(&rig->store);
    assert_succeeds(store_open(&rig->options, &rig->store, &err));
    assert_succeeds(store_rescan(rig->store, NULL, &(struct rescan_result){0}, &err));
    assert_int_equal(count_losses(rig), 0);
    flip_byte(path_format("%s.partial", rig_archived(rig, RIG_START).text).text, longer % MIB - 30);
    assert_fails(store_get(rig->store, rig_name(rig, 1, RIG_START), &file, &err), ERROR_DAMAGE,
                 "checksum");
}

static void a_shorter_copy_of_a_damaged_partial_file_does_not_hide_the_rest(void **state)
{
    static char content[MIB];
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_AUTO, false);
    struct wal_name partial = wal_name_as(rig_name(rig, 1, RIG_START), WAL_PARTIAL);
    struct byte_span span = {content};
    struct store_file *file = NULL;
    struct error err;
    memcpy(content, rig->wal.bytes, write_record(&rig->wal, 100) - RIG_START);
    grow_partial_file(rig);
    flip_byte(path_format("%s.partial", rig_archived(rig, RIG_START).text).text, 100);
    assert_succeeds(
        store_push(rig->store, partial, &(struct byte_source){span_read, &span, MIB}, 0, &err));
    assert_fails(store_get(rig->store, rig_name(rig, 1, RIG_START), &file, &err), ERROR_GAP,
                 "once had more");
    assert_int_equal(count_losses(rig), 1);
}

static void a_lost_range_that_the_next_timeline_has_fetched_again_is_no_loss(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_AUTO, false);
    struct error err;
    lsn_t kept = lose_a_record(rig);
    struct path history = path_format("1\t" LSN_FORMAT "\n", LSN_ARGS(rig->wal.end));
    rig_open(rig);
    assert_succeeds(store_put_history(rig->store, 2, history.text, strlen(history.text), &err));
    assert_succeeds(store_resume(rig->store, 2, kept, rig->wal.end, &err));
    assert_int_equal(count_losses(rig), 2);
    rig_stream(rig, rig->wal.end);
    assert_int_equal(count_losses(rig), 0);
}

static void a_lost_range_is_no_loss_once_pruning_has_passed_it(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_AUTO, false);
    struct prune_rules rules = {.before = RIG_START + MIB, .consumed = UINT64_MAX};
    struct error err;
    lsn_t kept = lose_a_record(rig);
    rig_open(rig);
    fail_over_at(rig, kept);
    rig_fill_segments(rig, 3);
    assert_succeeds(store_record_end(rig->store, &err));
    assert_int_equal(count_losses(rig), 1);
    assert_succeeds(store_prune(rig->store, &rules, &(struct prune_result){0}, &err));
    assert_int_equal(count_losses(rig), 0);
}

static void abandoned_tails_outlive_dismissals_and_always_find_room(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_AUTO, false);
    struct error err;
    uint32_t timeline = 1;
    for (; timeline <= ABANDONED_TAILS_MAX; timeline++)
        assert_succeeds(store_dismiss_abandoned(rig->store, timeline, 0, &err));
    for (; timeline <= 2 * ABANDONED_TAILS_MAX + 1; timeline++)
        assert_succeeds(store_record_abandoned(rig->store, timeline, MIB, timeline * MIB, &err));
    assert_succeeds(store_dismiss_abandoned(rig->store, timeline, 0, &err));
    for (timeline = 1; timeline <= ABANDONED_TAILS_MAX; timeline++)
        assert_true(store_has_abandoned(rig->store, ABANDONED_TAILS_MAX + timeline));
}

static void an_unreadable_history_bars_only_what_its_timeline_may_need(void **state)
{
    static const char text[] = "1\t0/500028\n";
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_AUTO, false);
    struct path path = path_format("%s/00000002.history", rig->directory.text);
    struct error err;
    rig_stream(rig, write_record(&rig->wal, 100));
    assert_succeeds(store_fill_history(rig->store, 2, text, strlen(text), &err));
    assert_succeeds(file_remove(path.text, &err));
    assert_int_equal(symlink(path.text, path.text), 0);
    assert_serves(rig, rig->store, 1, rig->wal.end);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        test_in_directory(a_damaged_or_missing_file_is_refused_until_it_is_pushed),
        test_in_directory(with_a_damaged_catalog_nothing_is_known_to_be_absent),
        test_in_directory(damage_is_still_refused_once_the_ring_has_left_its_timeline),
        test_in_directory(a_reader_sees_a_lost_range_that_leaves_the_ring_under_it),
        test_in_directory(a_lost_range_is_reported_on_any_timeline_until_a_push_fills_it),
        test_in_directory(replacing_a_partial_file_is_one_catalog_write_that_a_crash_may_miss),
        test_in_directory(a_shorter_copy_of_a_damaged_partial_file_does_not_hide_the_rest),
        test_in_directory(a_lost_range_that_the_next_timeline_has_fetched_again_is_no_loss),
        test_in_directory(a_lost_range_is_no_loss_once_pruning_has_passed_it),
        test_in_directory(abandoned_tails_outlive_dismissals_and_always_find_room),
        test_in_directory(an_unreadable_history_bars_only_what_its_timeline_may_need),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
