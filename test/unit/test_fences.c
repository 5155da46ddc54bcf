/* Pins what a commit costs on persistent memory. test_ack_cost.py pins the system calls. */
#include <dlfcn.h>
#include <libpmem.h>

#include "ring/ring.h"
#include "unit/support.h"
#include "unit/wal_writer.h"

#define SEGMENTS 3

static struct error err;
static uint64_t fences;

/* Takes the place of libpmem's, and passes the call on. */
void pmem_drain(void)
{
    fences++;
    ((void (*)(void))dlsym(RTLD_NEXT, "pmem_drain"))();
}

/* The most that any commit but the first took, which also records the ring's limit. */
static uint64_t fences_per_commit(const char *directory, size_t copies, int records_a_commit,
                                  lsn_t run)
{
    AUTO_WRITER struct wal_writer writer = wal_writer_new(MIB, SEGMENTS + 1);
    AUTO_RING struct ring *ring = NULL;
    struct ring_owner owner = {.generation = 1, .cluster = writer.cluster};
    struct ring_paths paths = {.count = copies};
    for (size_t i = 0; i < copies; i++)
        paths.copy[i] = path_format("%s/ring-%zu-%d-%zu", directory, copies, records_a_commit, i);
    assert_succeeds(ring_create(&paths, &owner, RING_SEGMENTS_MIN * MIB, PERSIST_EMULATE, &err));
    assert_succeeds(ring_open(&paths, &owner, PERSIST_EMULATE, RING_WRITE, &ring, &err));
    assert_succeeds(
        ring_restart(ring, 1, decoder_at_segment(MIB), &(struct byte_source){0}, 0, &err));
    if (run != 0)
        assert_succeeds(ring_set_flushed(ring, (struct flush_point){run, MIB}, &err));

    uint64_t most = 0;
    lsn_t sent = writer.start;
    for (bool first = true; sent < writer.start + SEGMENTS * MIB; first = false) {
        lsn_t flushed = sent;
        fences = 0;
        for (int i = 0; i < records_a_commit; i++) {
            lsn_t end = write_record(&writer, 1100);
            assert_succeeds(ring_append(ring, wal_writer_at(&writer, sent), end - sent, &err));
            sent = end;
        }
        ring_note_flushed(ring, flushed);
        assert_succeeds(ring_commit(ring, &err));
        assert_int_equal(ring_flushed(ring).lsn, run != 0 ? flushed : 0);
        assert_int_equal(ring_view(ring).end, sent);
        most = first ? 0 : max_u64(most, fences);
    }
    return most;
}

/* One for the WAL, and one for the end that says so. */
static void a_commit_takes_two_fences_however_much_it_holds(void **state)
{
    assert_int_equal(fences_per_commit(*state, 1, 1, 0), 2);
    assert_int_equal(fences_per_commit(*state, 1, 100, 0), 2);
}

static void the_flush_point_is_recorded_at_no_cost(void **state)
{
    assert_int_equal(fences_per_commit(*state, 1, 1, MIB), 2);
}

static void a_mirror_takes_as_many_again(void **state)
{
    assert_int_equal(fences_per_commit(*state, 2, 1, 0), 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        test_in_directory(a_commit_takes_two_fences_however_much_it_holds),
        test_in_directory(the_flush_point_is_recorded_at_no_cost),
        test_in_directory(a_mirror_takes_as_many_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
