/* What a store does with WAL that the primary has not flushed. */
#include <fcntl.h>

#include "ring/internal.h"
#include "store/internal.h"
#include "store/prune.h"
#include "store/tail.h"
#include "store/wal_reader.h"
#include "unit/store_rig.h"
#include "util/digest.h"
#include "walreceiver/store_actions.h"

#define RUN MIB

static struct error err;

/* A flushed record, and then a tail that ends in the next segment. Gives the flush point. */
static lsn_t stream_a_tail(struct rig *rig)
{
    lsn_t flushed = write_record(&rig->wal, 1000);
    rig_stream(rig, flushed);
    assert_succeeds(store_begin_run(rig->store, (struct flush_point){RUN, flushed}, &err));
    write_record(&rig->wal, 1000);
    rig_stream(rig, write_record(&rig->wal, MIB));
    return flushed;
}

static void flush(struct rig *rig, lsn_t lsn)
{
    store_note_flushed(rig->store, lsn);
    assert_succeeds(store_record_end(rig->store, &err));
}

/* Unlike rig_open, it leaves the tail as it is. */
static void reopen(struct rig *rig)
{
    if (rig->store)
        rig_close(rig);
    assert_succeeds(store_open(&rig->options, &rig->store, &err));
}

static lsn_t standbys_end(struct rig *rig)
{
    static uint8_t chunk[CHUNK_SIZE];
    AUTO_WAL_READER struct wal_reader *reader = NULL;
    struct store_wal_end end;
    assert_succeeds(wal_reader_open(rig->store, 1, RIG_START, &reader, &err));
    for (size_t got = 1; got > 0;)
        assert_succeeds(wal_reader_read(reader, chunk, sizeof(chunk), &got, &err));
    assert_succeeds(store_flushed_end(rig->store, &end, &err));
    assert_int_equal(end.end, wal_reader_state(reader).position);
    return end.end;
}

static uint64_t archived_files(struct rig *rig)
{
    struct store_status status;
    rig_drain(rig);
    assert_succeeds(store_status(rig->store, &status, &err));
    return status.archive.files + status.archive.provisional;
}

static bool push(struct rig *rig, const struct wal_writer *wal, lsn_t start)
{
    struct byte_span span = {(const char *)wal_writer_at(wal, start)};
    return store_push(rig->store, rig_name(rig, 1, start),
                      &(struct byte_source){span_read, &span, MIB}, 0, &err);
}

/* Another run's WAL, which has the same records up to this one. */
static struct wal_writer rewritten_after(size_t records)
{
    struct wal_writer wal = wal_writer_new(RIG_START, 2);
    for (size_t i = 0; i < records; i++)
        write_record(&wal, 1000);
    write_record(&wal, 77);
    write_switch(&wal);
    return wal;
}

static void transfer_states(const struct rig *rig, struct ring_state *states, bool write)
{
    const char *path = rig->ring_path[0].text;
    AUTO_CLOSE int fd = file_open(path, O_RDWR, &err);
    for (size_t i = 0; i < 2; i++) {
        uint64_t offset = (i + 1) * MEDIUM_BLOCK_MAX;
        assert_succeeds(write ? file_write(fd, path, offset, &states[i], sizeof(*states), &err)
                              : file_read(fd, path, offset, &states[i], sizeof(*states), &err));
    }
}

static void assert_spare_bytes_are_zero(const struct rig *rig)
{
    struct ring_state states[2];
    transfer_states(rig, states, false);
    for (size_t i = 0; i < 2; i++)
        assert_true(all_zero((char *)&states[i] + 152, 32));
}

static void only_restores_get_the_tail(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_AUTO, false);
    AUTO_STORE_FILE struct store_file *file = NULL;
    struct store_copy copy;
    lsn_t flushed = stream_a_tail(rig);
    reopen(rig);
    assert_serves(rig, rig->store, 1, RIG_START + MIB);
    assert_serves(rig, rig->store, 1, rig->wal.end);
    assert_int_equal(standbys_end(rig), flushed);
    assert_int_equal(archived_files(rig), 0);
    assert_succeeds(store_find_copy(rig->store, rig_name(rig, 1, RIG_START), &copy, &err));
    assert_int_equal(copy.size, 0);
    assert_fails(store_get_flushed(rig->store, rig_name(rig, 1, rig->wal.end), &file, &err),
                 ERROR_ABSENT, "");
    assert_succeeds(store_get_flushed(rig->store, rig_name(rig, 1, RIG_START), &file, &err));
    assert_false(store_file_info(file).finished);
    assert_int_equal(store_file_info(file).length, flushed - RIG_START);
}

static void readers_follow_the_flush_point_once_it_is_recorded(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_FDATASYNC, false);
    lsn_t flushed = stream_a_tail(rig);
    store_note_flushed(rig->store, RIG_START + MIB);
    assert_int_equal(standbys_end(rig), flushed);
    flush(rig, RIG_START + MIB);
    assert_int_equal(standbys_end(rig), RIG_START + MIB);
    assert_int_equal(archived_files(rig), 1);
}

static void a_record_longer_than_the_ring_leaves_it_only_as_far_as_it_is_flushed(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_AUTO, false);
    assert_succeeds(store_begin_run(rig->store, (struct flush_point){RUN, RIG_START}, &err));
    write_record(&rig->wal, 6 * MIB);
    rig_stream(rig, RIG_START + 4 * MIB);
    rig_drain(rig);
    assert_int_equal(store_ring_room(rig->store), 0);
    flush(rig, RIG_START + MIB);
    rig_drain(rig);
    assert_int_equal(store_ring_room(rig->store), MIB);
}

static void a_cut_goes_back_to_a_record_that_began_before_the_ring(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_AUTO, true);
    struct store_end end;
    static uint8_t salvaged[100];
    lsn_t flushed = stream_a_tail(rig);
    assert_fails(store_take_back(rig->store, flushed - 1, 0, &err), ERROR_CONFLICT, "flushed");
    assert_succeeds(store_take_back(rig->store, RIG_START + MIB + 2, 0, &err));
    reopen(rig);
    assert_succeeds(store_end(rig->store, &end, &err));
    assert_true(end.last.end == flushed + 1000 && end.resume == RIG_START + MIB);
    assert_int_equal(end.lost_end, 0);
    assert_serves(rig, rig->store, 1, RIG_START + MIB);
    assert_succeeds(store_read_salvage(rig->store, 1, rig->wal.end - 100, salvaged, 100, &err));
    assert_memory_equal(salvaged, wal_writer_at(&rig->wal, rig->wal.end - 100), 100);
}

static void a_reader_gets_no_mixture_of_a_tail_and_its_replacement(void **state)
{
    static uint8_t content[MIB];
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_AUTO, false);
    AUTO_WRITER struct wal_writer other = rewritten_after(1);
    AUTO_STORE_FILE struct store_file *file = NULL;
    lsn_t flushed = stream_a_tail(rig);
    assert_succeeds(store_get(rig->store, rig_name(rig, 1, RIG_START), &file, &err));
    assert_succeeds(store_file_read(file, content, 2 * KIB, &err));
    assert_succeeds(store_take_back(rig->store, flushed, 0, &err));
    assert_succeeds(store_resume(rig->store, 1, flushed, 0, &err));
    assert_succeeds(
        store_append(rig->store, wal_writer_at(&other, flushed), other.end - flushed, &err));
    assert_succeeds(store_commit(rig->store, &err));
    assert_fails(store_file_read(file, content, KIB, &err), ERROR_OTHER, "while it was being read");
}

static void a_push_that_differs_only_in_the_tail_is_told_to_try_again(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_AUTO, false);
    AUTO_WRITER struct wal_writer restarted = rewritten_after(1);
    AUTO_WRITER struct wal_writer rolled_back = rewritten_after(0);
    lsn_t flushed = stream_a_tail(rig);
    assert_fails(push(rig, &restarted, RIG_START), ERROR_OTHER, "had not flushed");
    assert_int_equal(archive_set_aside_count(rig->store->archive), 0);
    assert_fails(push(rig, &rolled_back, RIG_START), ERROR_CONFLICT, "differs");
    assert_succeeds(store_take_back(rig->store, flushed, 0, &err));
    assert_succeeds(push(rig, &restarted, RIG_START));
}

static void a_pushed_segment_is_never_cut_into(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_AUTO, false);
    lsn_t flushed = stream_a_tail(rig);
    assert_succeeds(push(rig, &rig->wal, RIG_START));
    assert_fails(store_take_back(rig->store, flushed, 0, &err), ERROR_CONFLICT, "flushed");
    assert_serves(rig, rig->store, 1, rig->wal.end);
}

static void a_fence_releases_the_tail_unless_it_is_to_hold_it(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_AUTO, false);
    lsn_t flushed = stream_a_tail(rig);
    struct fence fence = {0};
    assert_fails(release_fenced_tail(rig->store, 1, rig->wal.end, &err), ERROR_OTHER, "not fenced");
    assert_succeeds(fence_store(rig->store, &fence, &err));
    assert_true(fence.final_lsn == rig->wal.end && fence.flushed.lsn == flushed);
    assert_succeeds(release_fenced_tail(rig->store, 1, flushed + 1000, &err));
    assert_int_equal(standbys_end(rig), flushed + 1000);
    fence.release_to = UINT64_MAX;
    assert_succeeds(fence_store(rig->store, &fence, &err));
    store_close(&rig->store);
    reopen(rig);
    assert_int_equal(standbys_end(rig), rig->wal.end);
    assert_int_equal(store_flushed(rig->store).run, RUN);
}

static void a_retired_store_archives_its_tail_and_remembers_the_run(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_AUTO, false);
    stream_a_tail(rig);
    assert_succeeds(store_retire(rig->store, &err));
    reopen(rig);
    assert_int_equal(archived_files(rig), 2);
    assert_serves(rig, rig->store, 1, rig->wal.end);
    assert_int_equal(store_flushed(rig->store).run, RUN);
}

static void without_a_stream_the_tail_stays_until_pushes_repeat_it(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_AUTO, false);
    stream_a_tail(rig);
    rig->options.stream = false;
    reopen(rig);
    assert_int_equal(archived_files(rig), 0);
    write_switch(&rig->wal);
    assert_succeeds(push(rig, &rig->wal, RIG_START));
    assert_int_equal(archived_files(rig), 1);
    assert_succeeds(push(rig, &rig->wal, RIG_START + MIB));
    assert_int_equal(archived_files(rig), 2);
    assert_int_equal(store_ring_phase(rig->store), RING_EMPTY);
}

static void a_ring_is_resized_only_without_a_tail(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_AUTO, false);
    stream_a_tail(rig);
    rig->options.ring_size = 6 * MIB;
    reopen(rig);
    assert_int_equal(store_ring_capacity(rig->store), 4 * MIB);
    assert_non_null(strstr(rig->notice.hint, "when the primary is idle"));
    flush(rig, rig->wal.end);
    reopen(rig);
    assert_int_equal(store_ring_capacity(rig->store), 6 * MIB);
    assert_serves(rig, rig->store, 1, rig->wal.end);
}

static void giving_up_a_lost_range_keeps_the_tail_before_it(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_AUTO, false);
    lsn_t flushed = stream_a_tail(rig);
    rig_close(rig);
    flip_byte(rig->ring_path[0].text, rig_offset(flushed + 2000));
    reopen(rig);
    assert_succeeds(store_skip_gap(rig->store, 0, 0, &err));
    reopen(rig);
    assert_serves(rig, rig->store, 1, flushed + 1000);
    assert_int_equal(standbys_end(rig), flushed);
    assert_int_equal(archived_files(rig), 0);
}

static void pruning_keeps_the_last_flushed_byte(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_AUTO, false);
    struct prune_rules rules = {.before = UINT64_MAX, .consumed = UINT64_MAX};
    struct prune_result result;
    write_record(&rig->wal, 100);
    rig_stream(rig, write_switch(&rig->wal));
    assert_succeeds(store_begin_run(rig->store, (struct flush_point){RUN, rig->wal.end}, &err));
    rig_stream(rig, write_record(&rig->wal, 100));
    assert_int_equal(archived_files(rig), 1);
    assert_succeeds(store_prune(rig->store, &rules, &result, &err));
    assert_int_equal(result.files, 0);
    flush(rig, rig->wal.end);
    assert_succeeds(store_prune(rig->store, &rules, &result, &err));
    assert_int_equal(result.files, 1);
}

static void the_spare_bytes_are_zero_before_a_tail_and_after_it(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_EMULATE, false);
    store_note_flushed(rig->store, UINT64_MAX);
    rig_stream(rig, write_record(&rig->wal, 100));
    assert_spare_bytes_are_zero(rig);
    stream_a_tail(rig);
    rig_close(rig);
    rig_open(rig);
    assert_spare_bytes_are_zero(rig);
}

/* Such a program copies the spare bytes to each new state. */
static void a_tail_that_an_older_pmwal_may_have_served_is_final(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_AUTO, false);
    struct ring_state states[2];
    stream_a_tail(rig);
    rig_close(rig);
    transfer_states(rig, states, false);
    for (size_t i = 0; i < 2; i++) {
        states[i].sequence += 2;
        SET_CHECKSUM(&states[i]);
    }
    transfer_states(rig, states, true);
    reopen(rig);
    assert_int_equal(standbys_end(rig), rig->wal.end);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        test_in_directory(only_restores_get_the_tail),
        test_in_directory(readers_follow_the_flush_point_once_it_is_recorded),
        test_in_directory(a_record_longer_than_the_ring_leaves_it_only_as_far_as_it_is_flushed),
        test_in_directory(a_cut_goes_back_to_a_record_that_began_before_the_ring),
        test_in_directory(a_reader_gets_no_mixture_of_a_tail_and_its_replacement),
        test_in_directory(a_push_that_differs_only_in_the_tail_is_told_to_try_again),
        test_in_directory(a_pushed_segment_is_never_cut_into),
        test_in_directory(a_fence_releases_the_tail_unless_it_is_to_hold_it),
        test_in_directory(a_retired_store_archives_its_tail_and_remembers_the_run),
        test_in_directory(without_a_stream_the_tail_stays_until_pushes_repeat_it),
        test_in_directory(a_ring_is_resized_only_without_a_tail),
        test_in_directory(giving_up_a_lost_range_keeps_the_tail_before_it),
        test_in_directory(pruning_keeps_the_last_flushed_byte),
        test_in_directory(the_spare_bytes_are_zero_before_a_tail_and_after_it),
        test_in_directory(a_tail_that_an_older_pmwal_may_have_served_is_final),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
