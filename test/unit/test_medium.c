#include "unit/support.h"

#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>

#include "medium/medium.h"

#define SIZE (6 * MIB)

static struct error err;
static const enum persist media[] = {PERSIST_DIRECT, PERSIST_FDATASYNC, PERSIST_EMULATE};

static struct path new_file(const char *directory)
{
    struct path path = path_format("%s/ring", directory);
    assert_succeeds(medium_create_file(path.text, SIZE, &err));
    return path;
}

static struct medium *opened(struct path path, enum persist persist)
{
    struct medium *medium = NULL;
    assert_succeeds(medium_open(path.text, persist, &medium, &err));
    return medium;
}

static void assert_holds(struct medium *medium, const uint8_t *model, uint64_t from, uint64_t to)
{
    AUTO_FREE uint8_t *found = malloc(to - from + 1);
    assert_succeeds(medium->ops->read(medium, from, found, to - from, &err));
    assert_true(memcmp(found, model + from, to - from) == 0);
}

/* Appends pieces of every size, and now and then steps back, as a new timeline does. */
static void append_at_random(struct medium *medium, uint8_t *model, uint64_t seed)
{
    uint64_t end = 0;
    for (int batch = 0; batch < 100; batch++) {
        if (random_below(&seed, 10) == 0)
            end = random_below(&seed, end + 1);
        uint64_t start = end;
        for (uint64_t writes = 1 + random_below(&seed, 3); writes > 0; writes--) {
            size_t size = 1 + random_below(&seed, 1 << random_below(&seed, 15));
            random_fill(&seed, model + end, size);
            assert_succeeds(medium->ops->write(medium, end, model + end, size, &err));
            end += size;
        }
        assert_succeeds(medium->ops->barrier(medium, &err));
        assert_holds(medium, model, random_below(&seed, start + 1), end);
    }
    assert_holds(medium, model, 0, end);
}

static void every_medium_reads_back_what_a_barrier_covered(void **state)
{
    AUTO_FREE uint8_t *model = malloc(SIZE);
    for (size_t i = 0; i < COUNT_OF(media); i++) {
        AUTO_MEDIUM struct medium *medium = opened(new_file(*state), media[i]);
        assert_int_equal(medium->persist, media[i]);
        assert_int_equal(medium->size, SIZE);
        append_at_random(medium, model, i);
    }
}

static void a_reader_beside_the_writer_sees_one_huge_batch(void **state)
{
    AUTO_FREE uint8_t *model = calloc(SIZE, 1);
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT_OF(media); i++) {
        struct path path = new_file(*state);
        AUTO_MEDIUM struct medium *writer = opened(path, media[i]);
        AUTO_MEDIUM struct medium *reader = NULL;
        assert_succeeds(medium_open_read_only(path.text, &reader, &err));

        random_fill(&seed, model + 3, SIZE - 3);
        assert_succeeds(writer->ops->write(writer, 3, model + 3, SIZE - 3, &err));
        assert_succeeds(writer->ops->barrier(writer, &err));
        assert_holds(reader, model, 0, SIZE);
    }
}

static void a_write_elsewhere_keeps_the_block_being_appended_to(void **state)
{
    for (size_t i = 0; i < COUNT_OF(media); i++) {
        AUTO_MEDIUM struct medium *medium = opened(new_file(*state), media[i]);
        char found[7] = "";
        assert_succeeds(medium->ops->write(medium, MIB, "abc", 3, &err));
        assert_succeeds(medium->ops->write(medium, 0, "header", 6, &err));
        assert_succeeds(medium->ops->write(medium, MIB + 3, "def", 3, &err));
        assert_succeeds(medium->ops->barrier(medium, &err));
        assert_succeeds(medium->ops->read(medium, MIB, found, 6, &err));
        assert_string_equal(found, "abcdef");
        assert_succeeds(medium->ops->read(medium, 0, found, 6, &err));
        assert_string_equal(found, "header");
    }
}

static void an_ordinary_disk_is_never_taken_for_persistent_memory(void **state)
{
    struct path path = new_file(*state);
    AUTO_MEDIUM struct medium *medium = opened(path, PERSIST_AUTO);
    assert_int_equal(medium->persist, PERSIST_DIRECT);
    assert_null(medium->warning);
    medium_close(&medium);

    assert_fails(medium_open(path.text, PERSIST_PMEM, &medium, &err), ERROR_OTHER,
                 "is not on persistent memory");
    medium = opened(path, PERSIST_EMULATE);
    assert_non_null(medium->warning);
}

static void auto_refuses_a_file_system_in_memory(void **state)
{
    (void)state;
    struct path path = path_format("/dev/shm/pmwal-test-%d", getpid());
    AUTO_MEDIUM struct medium *medium = NULL;
    assert_succeeds(medium_create_file(path.text, MIB, &err));
    assert_fails(medium_open(path.text, PERSIST_AUTO, &medium, &err), ERROR_OTHER,
                 "does not survive a power cut");
    medium = opened(path, PERSIST_FDATASYNC);
    remove(path.text);
    assert_non_null(medium->warning);
}

static void a_medium_has_one_writer_at_a_time(void **state)
{
    struct path path = new_file(*state);
    for (size_t i = 0; i < COUNT_OF(media); i++) {
        AUTO_MEDIUM struct medium *first = opened(path, media[i]);
        AUTO_MEDIUM struct medium *second = NULL;
        assert_fails(medium_open(path.text, media[i], &second, &err), ERROR_OTHER, "in use");
    }
}

static void a_missing_or_short_file_is_no_medium(void **state)
{
    struct path path = path_format("%s/ring", (char *)*state);
    struct medium *medium = NULL;
    assert_fails(medium_open(path.text, PERSIST_AUTO, &medium, &err), ERROR_ABSENT, path.text);
    assert_succeeds(medium_create_file(path.text, 100, &err));
    assert_fails(medium_open(path.text, PERSIST_AUTO, &medium, &err), ERROR_DAMAGE, "too short");
}

/* A mapped page beyond the end of its file raises SIGBUS, as a poisoned one does. */
static void a_bus_error_is_an_error_not_a_crash(void **state)
{
    struct path path = new_file(*state);
    AUTO_MEDIUM struct medium *medium = opened(path, PERSIST_EMULATE);
    char bytes[512] = "x";
    assert_int_equal(truncate(path.text, MIB), 0);

    assert_fails(medium->ops->write(medium, 2 * MIB, bytes, sizeof(bytes), &err), ERROR_DAMAGE,
                 "SIGBUS");
    assert_fails(medium->ops->read(medium, 2 * MIB, bytes, sizeof(bytes), &err), ERROR_DAMAGE,
                 "SIGBUS");
    assert_succeeds(medium->ops->write(medium, 0, bytes, sizeof(bytes), &err));
}

/* The kernel sends this to every process that maps a page which has turned out to be poisoned. */
static void news_of_poison_that_was_not_touched_is_no_crash(void **state)
{
    AUTO_MEDIUM struct medium *medium = opened(new_file(*state), PERSIST_EMULATE);
    siginfo_t news = {.si_signo = SIGBUS, .si_code = BUS_MCEERR_AO};
    assert_int_equal(syscall(SYS_rt_tgsigqueueinfo, getpid(), gettid(), SIGBUS, &news), 0);
    assert_succeeds(medium->ops->write(medium, 0, "x", 1, &err));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        test_in_directory(every_medium_reads_back_what_a_barrier_covered),
        test_in_directory(a_reader_beside_the_writer_sees_one_huge_batch),
        test_in_directory(a_write_elsewhere_keeps_the_block_being_appended_to),
        test_in_directory(an_ordinary_disk_is_never_taken_for_persistent_memory),
        cmocka_unit_test(auto_refuses_a_file_system_in_memory),
        test_in_directory(a_medium_has_one_writer_at_a_time),
        test_in_directory(a_missing_or_short_file_is_no_medium),
        test_in_directory(a_bus_error_is_an_error_not_a_crash),
        test_in_directory(news_of_poison_that_was_not_touched_is_no_crash),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
