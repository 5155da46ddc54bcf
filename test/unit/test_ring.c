/* The ring on real files: damage, mirrors and poison. test/crash covers crashes. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>

#include "ring/internal.h"
#include "store/internal.h"
#include "unit/store_rig.h"

static const enum persist media[] = {PERSIST_EMULATE, PERSIST_AUTO, PERSIST_FDATASYNC};

struct records {
    lsn_t end[4];
};

static struct records stream_records(struct rig *rig)
{
    struct records records;
    for (size_t i = 0; i < COUNT_OF(records.end); i++)
        records.end[i] = write_record(&rig->wal, 20000);
    rig_stream(rig, rig->wal.end);
    return records;
}

static struct rig *rig_in(void **state, size_t number, enum persist persist, bool mirrored)
{
    struct path directory = path_format("%s/%zu", (const char *)*state, number);
    return rig_new(directory.text, persist, mirrored);
}

static void assert_refuses_end(const struct rig *rig, struct store *store, lsn_t after)
{
    struct store_file *file = NULL;
    struct error err;
    assert_fails(store_get(store, rig_name(rig, 1, after), &file, &err), ERROR_DAMAGE,
                 path_format(LSN_FORMAT, LSN_ARGS(after)).text);
}

static void damage_below_the_durable_end_is_reported_until_it_is_fetched_again(void **state)
{
    for (size_t i = 0; i < COUNT_OF(media); i++) {
        AUTO_RIG struct rig *rig = rig_in(state, i, media[i], false);
        struct records records = stream_records(rig);
        rig_close(rig);
        flip_byte(rig->ring_path[0].text, rig_offset(records.end[1] + 100));

        AUTO_STORE struct store *reader = rig_reader(rig);
        assert_refuses_end(rig, reader, records.end[1]);
        rig_open(rig);
        assert_non_null(
            strstr(rig->notice.message,
                   path_format("damaged after " LSN_FORMAT ", below its durable end " LSN_FORMAT,
                               LSN_ARGS(records.end[1]), LSN_ARGS(records.end[3]))
                       .text));
        /* Recovery has erased the evidence, so only the header remembers. */
        rig_close(rig);
        rig_open(rig);
        assert_refuses_end(rig, rig->store, records.end[1]);
        rig_stream(rig, records.end[2]);
        assert_refuses_end(rig, rig->store, records.end[2]);
        rig_stream(rig, records.end[3]);
        assert_serves(rig, rig->store, 1, records.end[3]);
    }
}

static void damage_to_the_first_byte_is_not_an_empty_store(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_FDATASYNC, false);
    stream_records(rig);
    rig_close(rig);
    flip_byte(rig->ring_path[0].text, rig_offset(RIG_START + PAGE_ADDRESS_AT));
    rig_open(rig);
    assert_refuses_end(rig, rig->store, RIG_START);
}

static void a_damaged_first_record_does_not_pass_for_an_abandoned_one(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_FDATASYNC, false);
    write_record(&rig->wal, 100);
    write_abandoned_record(&rig->wal, RIG_START + 8 * KIB);
    rig_stream(rig, write_record(&rig->wal, 42));
    rig_close(rig);
    flip_byte(rig->ring_path[0].text, rig_offset(RIG_START + WAL_LONG_HEADER_SIZE + 2));
    rig_open(rig);
    assert_refuses_end(rig, rig->store, RIG_START);
}

static void skip_gap_gives_up_damaged_wal(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_FDATASYNC, false);
    struct records records = stream_records(rig);
    struct error err;
    rig_close(rig);
    flip_byte(rig->ring_path[0].text, rig_offset(records.end[1] + 100));
    rig_open(rig);
    assert_succeeds(store_skip_gap(rig->store, 0, 0, &err));
    assert_serves(rig, rig->store, 1, records.end[1]);
}

static void a_torn_tail_is_not_damage(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_FDATASYNC, false);
    lsn_t end = stream_records(rig).end[3];
    rig_stream(rig, write_record(&rig->wal, 20000) - 5000);
    rig_close(rig);
    rig_open(rig);
    assert_string_equal(rig->notice.message, "");
    assert_serves(rig, rig->store, 1, end);
}

static void damage_is_never_drained(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_FDATASYNC, false);
    struct records records = stream_records(rig);
    struct error err;
    bool progress;
    rig_stream(rig, write_switch(&rig->wal));
    flip_byte(rig->ring_path[0].text, rig_offset(records.end[1] + 100));
    assert_fails(store_drain(rig->store, &progress, &err), ERROR_DAMAGE,
                 path_format(LSN_FORMAT, LSN_ARGS(records.end[1])).text);
    assert_int_equal(store_ring_phase(rig->store), RING_SUSPECT);
    assert_int_equal(ring_view(rig->store->ring).base.position, RIG_START);
}

/* With the other copy gone, the repaired one must stand alone. */
static void assert_each_copy_is_whole(struct rig *rig, lsn_t end)
{
    struct error err;
    rig_close(rig);
    for (size_t copy = 0; copy < RING_COPIES_MAX; copy++) {
        struct path away = path_format("%s.away", rig->ring_path[copy].text);
        assert_succeeds(file_rename(rig->ring_path[copy].text, away.text, &err));
        AUTO_STORE struct store *reader = rig_reader(rig);
        assert_serves(rig, reader, 1, end);
        assert_succeeds(file_rename(away.text, rig->ring_path[copy].text, &err));
    }
}

static void each_copy_repairs_the_other(void **state)
{
    for (size_t i = 0; i < 2 * COUNT_OF(media); i++) {
        AUTO_RIG struct rig *rig = rig_in(state, i, media[i / 2], true);
        struct records records = stream_records(rig);
        rig_close(rig);
        flip_byte(rig->ring_path[i % 2].text, rig_offset(records.end[1] + 100));
        AUTO_STORE struct store *reader = rig_reader(rig);
        assert_serves(rig, reader, 1, records.end[3]);
        rig_open(rig);
        assert_non_null(strstr(rig->notice.message, "were repaired"));
        assert_each_copy_is_whole(rig, records.end[3]);
    }
}

static void copies_with_different_damage_repair_each_other(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_AUTO, true);
    struct records records = stream_records(rig);
    rig_close(rig);
    flip_byte(rig->ring_path[0].text, rig_offset(records.end[0] + 100));
    flip_byte(rig->ring_path[1].text, rig_offset(records.end[1] + 100));
    flip_byte(rig->ring_path[0].text, rig_offset(records.end[2] + 100));
    flip_byte(rig->ring_path[1].text, 20);
    rig_open(rig);
    assert_each_copy_is_whole(rig, records.end[3]);
}

static void a_record_with_a_cleared_block_in_each_copy_is_repaired(void **state)
{
    static const uint8_t zeros[512];
    for (size_t i = 0; i < COUNT_OF(media); i++) {
        AUTO_RIG struct rig *rig = rig_in(state, i, media[i], true);
        struct records records = stream_records(rig);
        rig_close(rig);
        for (size_t copy = 0; copy < RING_COPIES_MAX; copy++) {
            AUTO_CLOSE int fd = open(rig->ring_path[copy].text, O_WRONLY);
            off_t offset = (off_t)rig_offset(records.end[1] + 1000 + copy * 9000);
            assert_int_equal(pwrite(fd, zeros, sizeof(zeros), offset), sizeof(zeros));
        }
        rig_open(rig);
        assert_each_copy_is_whole(rig, records.end[3]);
    }
}

static void damage_to_both_copies_is_reported(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_AUTO, true);
    struct records records = stream_records(rig);
    rig_close(rig);
    for (size_t copy = 0; copy < RING_COPIES_MAX; copy++)
        flip_byte(rig->ring_path[copy].text, rig_offset(records.end[1] + 100));
    rig_open(rig);
    assert_refuses_end(rig, rig->store, records.end[1]);
}

static void either_state_slot_is_enough(void **state)
{
    for (size_t slot = 1; slot <= 2; slot++) {
        AUTO_RIG struct rig *rig = rig_in(state, slot, PERSIST_EMULATE, false);
        lsn_t end = stream_records(rig).end[3];
        rig_close(rig);
        flip_byte(rig->ring_path[0].text, slot * MEDIUM_BLOCK_MAX + 30);
        rig_open(rig);
        assert_serves(rig, rig->store, 1, end);
    }
}

static void either_state_slot_is_enough_just_after_room_is_reused(void **state)
{
    for (size_t slot = 1; slot <= 2; slot++) {
        AUTO_RIG struct rig *rig = rig_in(state, slot, PERSIST_FDATASYNC, false);
        rig_stream(rig, write_record(&rig->wal, 100));
        while (rig->wal.end < RIG_START + 3 * MIB + MIB / 2)
            stream_records(rig);
        rig_drain(rig);
        while (rig->wal.end < RIG_START + 4 * MIB + MIB / 2)
            stream_records(rig);
        store_close(&rig->store); /* as if killed: the end is not recorded */
        flip_byte(rig->ring_path[0].text, slot * MEDIUM_BLOCK_MAX + 30);
        rig_open(rig);
        assert_serves(rig, rig->store, 1, rig->wal.end);
    }
}

static void a_ring_without_a_state_is_refused(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_FDATASYNC, false);
    struct error err;
    stream_records(rig);
    rig_close(rig);
    for (size_t slot = 1; slot <= 2; slot++)
        flip_byte(rig->ring_path[0].text, slot * MEDIUM_BLOCK_MAX + 30);
    assert_fails(store_open(&rig->options, &rig->store, &err), ERROR_DAMAGE, "header of ring");
}

/* Maps a page of an empty file over the ring's, so that touching it raises a real SIGBUS. */
static void poison(const struct rig *rig, size_t copy, lsn_t lsn)
{
    size_t page = (size_t)getpagesize();
    char line[2 * DIRECTORY_MAX];
    char *address = NULL;
    FILE *maps = fopen("/proc/self/maps", "r");
    assert_non_null(maps);
    while (!address && fgets(line, sizeof(line), maps)) {
        if (strstr(line, strstr(rig->ring_path[copy].text, "/pmwal-")))
            assert_int_equal(sscanf(line, "%p", (void **)&address), 1);
    }
    fclose(maps);
    assert_non_null(address);
    AUTO_CLOSE int empty = memfd_create("poison", 0);
    address += align_down(rig_offset(lsn), page);
    assert_ptr_equal(mmap(address, page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, empty, 0),
                     address);
}

static void poison_in_a_read_is_damage(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_EMULATE, false);
    struct store_file *file = NULL;
    struct error err;
    poison(rig, 0, stream_records(rig).end[1]);
    assert_fails(store_get(rig->store, rig_name(rig, 1, RIG_START), &file, &err), ERROR_DAMAGE,
                 "SIGBUS");
    assert_int_equal(store_ring_phase(rig->store), RING_SUSPECT);
}

static void a_mirror_is_read_in_place_of_poison(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_EMULATE, true);
    struct records records = stream_records(rig);
    poison(rig, 0, records.end[1]);
    assert_serves(rig, rig->store, 1, records.end[3]);
}

static void poison_in_a_write_is_not_acknowledged(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_EMULATE, false);
    lsn_t end = stream_records(rig).end[3];
    struct error err;
    write_record(&rig->wal, 200000);
    poison(rig, 0, end + 150000);
    assert_fails(store_append(rig->store, wal_writer_at(&rig->wal, end), rig->wal.end - end, &err),
                 ERROR_DAMAGE, "SIGBUS");
    assert_int_equal(store_ring_phase(rig->store), RING_FAILED);
    assert_int_equal(ring_view(rig->store->ring).end, end);
    rig_close(rig);
    rig_open(rig);
    rig_stream(rig, rig->wal.end);
    assert_serves(rig, rig->store, 1, rig->wal.end);
}

/* With a mutex that checks for errors, a commit that took it would leave it unlocked, not hang. */
static void the_first_commit_after_a_drain_takes_no_lock(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_EMULATE, false);
    struct ring *ring = rig->store->ring;
    rig_stream(rig, write_switch(&rig->wal));
    rig_drain(rig);
    ring->mutex = (pthread_mutex_t)PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
    assert_int_equal(pthread_mutex_lock(&ring->mutex), 0);
    rig_stream(rig, write_record(&rig->wal, 100));
    assert_int_equal(pthread_mutex_unlock(&ring->mutex), 0);
    assert_int_equal(ring->recorded.base.position, RIG_START + MIB);
}

static void a_ring_goes_through_its_phases(void **state)
{
    AUTO_RIG struct rig *rig = rig_new(*state, PERSIST_FDATASYNC, false);
    struct error err;
    lsn_t end = stream_records(rig).end[3];
    assert_int_equal(store_ring_phase(rig->store), RING_ACTIVE);
    store_suspect_ring(rig->store);
    assert_int_equal(store_ring_phase(rig->store), RING_SUSPECT);
    assert_succeeds(store_archive_all(rig->store, &err));
    assert_int_equal(store_ring_phase(rig->store), RING_EMPTY_FAILED);
    assert_fails(store_resume(rig->store, 1, end, 0, &err), ERROR_OTHER, "recovered first");
    assert_succeeds(store_attach(rig->store, &rig->wal.cluster, &err));
    assert_int_equal(store_ring_phase(rig->store), RING_EMPTY);
    assert_succeeds(store_resume(rig->store, 1, end, 0, &err));
    assert_int_equal(store_ring_phase(rig->store), RING_ACTIVE);
    assert_serves(rig, rig->store, 1, end);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        test_in_directory(damage_below_the_durable_end_is_reported_until_it_is_fetched_again),
        test_in_directory(damage_to_the_first_byte_is_not_an_empty_store),
        test_in_directory(a_damaged_first_record_does_not_pass_for_an_abandoned_one),
        test_in_directory(skip_gap_gives_up_damaged_wal),
        test_in_directory(a_torn_tail_is_not_damage),
        test_in_directory(damage_is_never_drained),
        test_in_directory(each_copy_repairs_the_other),
        test_in_directory(copies_with_different_damage_repair_each_other),
        test_in_directory(a_record_with_a_cleared_block_in_each_copy_is_repaired),
        test_in_directory(damage_to_both_copies_is_reported),
        test_in_directory(either_state_slot_is_enough),
        test_in_directory(either_state_slot_is_enough_just_after_room_is_reused),
        test_in_directory(a_ring_without_a_state_is_refused),
        test_in_directory(poison_in_a_read_is_damage),
        test_in_directory(a_mirror_is_read_in_place_of_poison),
        test_in_directory(poison_in_a_write_is_not_acknowledged),
        test_in_directory(the_first_commit_after_a_drain_takes_no_lock),
        test_in_directory(a_ring_goes_through_its_phases),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
