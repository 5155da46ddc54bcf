/* What a store serves while WAL moves through it. */
#include "store/backlog.h"
#include "store/forward_queue.h"
#include "store/internal.h"
#include "store/rescan.h"
#include "store/wal_reader.h"
#include "unit/store_rig.h"

static void a_reader_follows_a_segment_out_of_the_ring(void **state)
{
    static uint8_t content[MIB];
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_AUTO, false);
    struct error err;
    lsn_t end = write_record(&rig->wal, 300000);
    rig_stream(rig, end);
    AUTO_STORE struct store *reader = rig_reader(rig);
    struct store *stores[] = {rig->store, reader};
    struct store_file *files[COUNT_OF(stores)];
    for (size_t i = 0; i < COUNT_OF(stores); i++) {
        assert_succeeds(store_get(stores[i], rig_name(rig, 1, RIG_START), &files[i], &err));
        assert_succeeds(store_file_read(files[i], content, KIB, &err));
    }
    rig_fill_segments(rig, RING_SEGMENTS_MIN + 1);
    for (size_t i = 0; i < COUNT_OF(stores); i++) {
        assert_succeeds(store_file_read(files[i], content + KIB, MIB - KIB, &err));
        assert_true(memcmp(content, rig->wal.bytes, end - RIG_START) == 0);
        assert_true(all_zero(content + (end - RIG_START), RIG_START + MIB - end));
        store_file_close(&files[i]);
    }
}

static void the_end_of_a_switch_record_is_a_whole_segment(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_AUTO, false);
    write_record_until(&rig->wal, RIG_START + MIB - 8);
    rig_stream(rig, write_switch(&rig->wal));
    assert_serves(rig, rig->store, 1, RIG_START + 2 * MIB);
    assert_false(ring_needs_recovery(store_ring_phase(rig->store)));
    rig_drain(rig);
    assert_serves(rig, rig->store, 1, RIG_START + 2 * MIB);
}

static void a_new_timeline_has_all_that_was_pushed_before_its_switchpoint(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_AUTO, false);
    struct error err;
    lsn_t streamed = write_record(&rig->wal, 100);
    lsn_t switchpoint = write_record(&rig->wal, 100);
    struct path history = path_format("1\t" LSN_FORMAT "\n", LSN_ARGS(switchpoint));
    write_switch(&rig->wal);
    rig_stream(rig, streamed);
    assert_succeeds(rig_push(rig, RIG_START, &err));
    assert_succeeds(store_put_history(rig->store, 2, history.text, strlen(history.text), &err));
    assert_serves(rig, rig->store, 2, switchpoint);
    assert_succeeds(store_resume(rig->store, 2, streamed, 0, &err));
    assert_serves(rig, rig->store, 2, switchpoint);
}

static void a_commit_before_a_record_longer_than_the_ring_is_served(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_AUTO, false);
    lsn_t commit = write_record(&rig->wal, 100);
    lsn_t end = write_record(&rig->wal, 6 * MIB);
    for (lsn_t lsn = RIG_START + MIB; lsn < end; lsn += MIB) {
        rig_stream(rig, lsn);
        rig_drain(rig);
        assert_serves(rig, rig->store, 1, commit);
    }
    rig_stream(rig, end);
    rig_drain(rig);
    for (lsn_t lsn = RIG_START; lsn < end; lsn += MIB)
        assert_serves(rig, rig->store, 1, min_u64(lsn + MIB, end));
}

static void a_provisional_file_that_was_never_listed_goes_with_its_segment(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_AUTO, false);
    struct path leftover = path_format("%s.provisional", rig_archived(rig, RIG_START).text);
    struct error err;
    assert_succeeds(file_replace(leftover.text, FILE_MODE, NULL, 0, &err));
    rig_fill_segments(rig, 1);
    assert_int_equal(access(leftover.text, F_OK), -1);
}

static bool add_next(struct rig *rig, struct backlog *backlog, struct error *err)
{
    struct byte_span span = {(const char *)wal_writer_at(&rig->wal, backlog->decoder.position)};
    return backlog_add(backlog, &(struct byte_source){span_read, &span, MIB}, err);
}

static void a_backlog_installs_no_segment_before_its_last_record_is_checked(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_AUTO, false);
    struct error err;
    rig_stream(rig, write_record(&rig->wal, 100));
    while (rig->wal.end < RIG_START + 3 * MIB)
        write_record(&rig->wal, 300000);
    *wal_writer_at(&rig->wal, RIG_START + 2 * MIB - 1) ^= 1;

    AUTO_BACKLOG struct backlog backlog = {0};
    assert_succeeds(backlog_begin(rig->store, &backlog, &err));
    assert_succeeds(add_next(rig, &backlog, &err));
    assert_succeeds(add_next(rig, &backlog, &err));
    assert_fails(add_next(rig, &backlog, &err), ERROR_DAMAGE, "CRC");
    assert_int_equal(access(rig_archived(rig, RIG_START + MIB).text, F_OK), -1);

    *wal_writer_at(&rig->wal, RIG_START + 2 * MIB - 1) ^= 1;
    assert_succeeds(backlog_move_ring(&backlog, &err));
    assert_int_equal(store_insert_position(rig->store), RIG_START + MIB);
    rig_stream(rig, rig->wal.end);
    for (lsn_t lsn = RIG_START; lsn < rig->wal.end; lsn += MIB)
        assert_serves(rig, rig->store, 1, min_u64(lsn + MIB, rig->wal.end));
}

static void a_new_ring_goes_on_from_the_stream_and_not_from_what_was_pushed(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_AUTO, false);
    struct store_end end;
    struct error err;
    lsn_t streamed = write_record(&rig->wal, 100);
    rig_stream(rig, streamed);
    while (write_switch(&rig->wal) < RIG_START + 3 * MIB)
        write_record(&rig->wal, 100);
    assert_succeeds(rig_push(rig, RIG_START + 2 * MIB, &err));
    rig_close(rig);

    for (int resizes = 1; resizes <= 2; resizes++) {
        store_close(&rig->store);
        rig->options.ring_size = (RING_SEGMENTS_MIN + resizes) * MIB;
        assert_succeeds(store_open(&rig->options, &rig->store, &err));
        assert_succeeds(store_end(rig->store, &end, &err));
        assert_int_equal(end.resume, streamed);
        assert_int_equal(end.last.end, streamed);
    }
}

static void a_foreign_history_is_set_aside_although_it_is_not_listed(void **state)
{
    static const char text[] = "1\t0/500000\tclone\n";
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_AUTO, false);
    struct path foreign = path_format("%s/00000002.history", rig->directory.text);
    struct store_file *file = NULL;
    struct error err;
    size_t count;
    assert_succeeds(file_replace(foreign.text, FILE_MODE,
                                 &(struct iovec){(void *)text, strlen(text)}, 1, &err));
    assert_succeeds(store_set_aside_foreign(rig->store, 1, &count, &err));
    assert_int_equal(count, 1);
    assert_fails(store_get(rig->store, wal_history_name(2), &file, &err), ERROR_ABSENT, "");
}

static void a_standby_can_start_in_a_segment_that_a_switch_record_crosses_into(void **state)
{
    static uint8_t content[MIB];
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_AUTO, false);
    AUTO_WAL_READER struct wal_reader *reader = NULL;
    struct error err;
    size_t got;
    write_record_until(&rig->wal, RIG_START + MIB - 8);
    rig_stream(rig, write_switch(&rig->wal));
    assert_succeeds(wal_reader_open(rig->store, 1, RIG_START + MIB, &reader, &err));
    assert_succeeds(wal_reader_read(reader, content, MIB, &got, &err));
    assert_int_equal(got, MIB);
    assert_memory_equal(content, wal_writer_at(&rig->wal, RIG_START + MIB), MIB);
    assert_int_equal(store_ring_phase(rig->store), RING_ACTIVE);
}

static void forward_next(struct rig *rig, lsn_t expected)
{
    struct forward_queue queue;
    struct error err;
    assert_succeeds(store_forward_queue(rig->store, 1, &queue, &err));
    assert_int_equal(queue.files, 1);
    assert_int_equal(wal_name_start(&rig->wal.cluster, queue.next.name), expected);
    assert_succeeds(store_mark_forwarded(rig->store, &queue.next, &err));
}

/* A flag is cleared behind the catalog's back: a walk of the forwarded files would find it. */
static void forwarding_neither_walks_nor_copies_what_it_has_done(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_AUTO, false);
    rig_fill_segments(rig, 4);
    forward_next(rig, RIG_START);
    forward_next(rig, RIG_START + MIB);
    const struct listing *listing = archive_listing(rig->store->archive);
    struct catalog_entry *first = (struct catalog_entry *)listing->items;
    first->flags &= ~ENTRY_FORWARDED;
    listing_release(&listing);
    forward_next(rig, RIG_START + 2 * MIB);
    forward_next(rig, RIG_START + 3 * MIB);
    listing = archive_listing(rig->store->archive);
    assert_ptr_equal(listing->items, first);
    listing_release(&listing);
}

static void a_listing_stays_as_it_was_taken(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_AUTO, false);
    rig_fill_segments(rig, 1);
    AUTO_LISTING const struct listing *listing = archive_listing(rig->store->archive);
    forward_next(rig, RIG_START);
    rig_fill_segments(rig, 1);
    assert_int_equal(listing->count, 1);
    assert_int_equal(listing->items[0].flags, ENTRY_STREAMED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        test_in_directory(a_reader_follows_a_segment_out_of_the_ring),
        test_in_directory(the_end_of_a_switch_record_is_a_whole_segment),
        test_in_directory(a_new_timeline_has_all_that_was_pushed_before_its_switchpoint),
        test_in_directory(a_commit_before_a_record_longer_than_the_ring_is_served),
        test_in_directory(a_provisional_file_that_was_never_listed_goes_with_its_segment),
        test_in_directory(a_backlog_installs_no_segment_before_its_last_record_is_checked),
        test_in_directory(a_new_ring_goes_on_from_the_stream_and_not_from_what_was_pushed),
        test_in_directory(a_foreign_history_is_set_aside_although_it_is_not_listed),
        test_in_directory(a_standby_can_start_in_a_segment_that_a_switch_record_crosses_into),
        test_in_directory(forwarding_neither_walks_nor_copies_what_it_has_done),
        test_in_directory(a_listing_stays_as_it_was_taken),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
