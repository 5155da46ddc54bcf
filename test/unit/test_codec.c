#include <fcntl.h>

#include "archive/codec.h"
#include "unit/support.h"
#include "util/digest.h"

#define CONTENT_MAX (3 * CHUNK_SIZE + 17)

static struct error err;
static char content[CONTENT_MAX];
static char decoded[2 * CONTENT_MAX + 1];

/* Noise, then zeros, as in a segment that ends with a switch. */
static int fill_content(void **state)
{
    (void)state;
    uint64_t seed = 1;
    random_fill(&seed, content, 2 * CHUNK_SIZE);
    return 0;
}

static int encoded_file(const char *directory, enum codec codec, size_t size, uint64_t *stored)
{
    int fd = file_open(path_format("%s/file", directory).text, O_RDWR | O_CREAT | O_TRUNC, &err);
    assert_succeeds(fd >= 0);
    AUTO_COMPRESSOR struct compressor *compressor = NULL;
    assert_succeeds(compressor_open((struct compression){codec, 0, size == CONTENT_MAX ? 2 : 0}, fd,
                                    "file", &compressor, &err));
    for (size_t done = 0; done < size; done += CHUNK_SIZE)
        assert_succeeds(
            compressor_write(compressor, content + done, min_u64(CHUNK_SIZE, size - done), &err));

    uint64_t digest = digest_add(0, content, size);
    uint64_t size_on_disk, digest_on_disk;
    assert_succeeds(compressor_finish(compressor, stored, &digest, &err));
    assert_succeeds(file_size(fd, "file", &size_on_disk, &err));
    assert_succeeds(file_digest(fd, "file", size_on_disk, &digest_on_disk, &err));
    assert_int_equal(*stored, size_on_disk);
    assert_int_equal(digest, digest_on_disk);
    return fd;
}

static bool decode_all(enum codec codec, int fd, size_t piece, size_t *total)
{
    AUTO_DECOMPRESSOR struct decompressor *decompressor = NULL;
    assert_succeeds(decompressor_open(codec, fd, "file", &decompressor, &err));
    *total = 0;
    for (size_t got = piece; got == piece && *total < sizeof(decoded);) {
        bool read = decompressor_read(decompressor, decoded + *total,
                                      min_u64(piece, sizeof(decoded) - *total), &got, &err);
        *total += got;
        if (!read)
            return false;
    }
    return true;
}

static void any_size_comes_back_in_pieces_of_any_size(void **state)
{
    static const size_t sizes[] = {0, 1, CHUNK_SIZE, CONTENT_MAX};
    static const size_t pieces[] = {40, 8191, CHUNK_SIZE, CONTENT_MAX + 1};
    for (enum codec codec = 0; codec < CODEC_COUNT; codec++) {
        for (size_t i = 0; i < COUNT_OF(sizes); i++) {
            uint64_t stored;
            AUTO_CLOSE int fd = encoded_file(*state, codec, sizes[i], &stored);
            for (size_t j = 0; j < COUNT_OF(pieces); j++) {
                size_t total;
                assert_succeeds(decode_all(codec, fd, pieces[j], &total));
                assert_int_equal(total, sizes[i]);
                assert_memory_equal(decoded, content, total);
            }
        }
    }
}

static void a_cut_off_file_is_damage_and_gives_what_came_before(void **state)
{
    for (enum codec codec = CODEC_ZSTD; codec < CODEC_COUNT; codec++) {
        uint64_t stored;
        AUTO_CLOSE int fd = encoded_file(*state, codec, CONTENT_MAX, &stored);
        const size_t cuts[][2] = {
            {stored - 1, CONTENT_MAX}, {CHUNK_SIZE + 1000, CHUNK_SIZE}, {3, 0}, {0, 0}};
        for (size_t i = 0; i < COUNT_OF(cuts); i++) {
            size_t total;
            assert_int_equal(ftruncate(fd, (off_t)cuts[i][0]), 0);
            assert_fails(decode_all(codec, fd, 100000, &total), ERROR_DAMAGE, "truncated");
            assert_in_range(total, cuts[i][1], CONTENT_MAX);
            assert_memory_equal(decoded, content, total);
        }
    }
}

static void changed_content_fails_the_frames_own_checksum(void **state)
{
    for (enum codec codec = CODEC_ZSTD; codec < CODEC_COUNT; codec++) {
        uint64_t stored;
        size_t total;
        char byte;
        AUTO_CLOSE int fd = encoded_file(*state, codec, CONTENT_MAX, &stored);
        assert_succeeds(file_read(fd, "file", 5000, &byte, 1, &err));
        byte ^= 1;
        assert_succeeds(file_write(fd, "file", 5000, &byte, 1, &err));
        assert_fails(decode_all(codec, fd, CHUNK_SIZE, &total), ERROR_DAMAGE, "decompress");
    }
}

static void another_frame_may_follow_but_nothing_else(void **state)
{
    for (enum codec codec = CODEC_ZSTD; codec < CODEC_COUNT; codec++) {
        uint64_t stored;
        size_t total;
        AUTO_CLOSE int fd = encoded_file(*state, codec, 1000, &stored);
        assert_succeeds(file_read(fd, "file", 0, decoded, stored, &err));
        assert_succeeds(file_write(fd, "file", stored, decoded, stored, &err));
        assert_succeeds(decode_all(codec, fd, CHUNK_SIZE, &total));
        assert_int_equal(total, 2000);

        assert_succeeds(file_write(fd, "file", 2 * stored, "trailing garbage", 16, &err));
        assert_fails(decode_all(codec, fd, CHUNK_SIZE, &total), ERROR_DAMAGE, "decompress");
    }
}

static void compression_is_spelt_as_for_pg_receivewal(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        struct compression meaning;
    } good[] = {
        {"none", {CODEC_NONE, 0, 0}},     {"0", {CODEC_NONE, 0, 0}},
        {"9", {CODEC_GZIP, 9, 0}},        {"ZSTD", {CODEC_ZSTD, 0, 0}},
        {"zstd:-5", {CODEC_ZSTD, -5, 0}}, {"lz4:level=12", {CODEC_LZ4, 12, 0}},
    };
    static const char *const bad[][2] = {
        {"", "unknown"},          {"zst", "unknown"},       {"xz:3", "\"xz\""},
        {"10", "0 to 9"},         {"zstd:", "-100 to 22"},  {"zstd:23", "-100 to 22"},
        {"lz4:fast", "\"fast\""}, {"gzip:1x", "not a num"}, {"none:1", "no level"},
    };
    struct compression parsed;
    for (size_t i = 0; i < COUNT_OF(good); i++) {
        assert_succeeds(compression_parse(good[i].text, &parsed, &err));
        assert_memory_equal(&parsed, &good[i].meaning, sizeof(parsed));
    }
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_fails(compression_parse(bad[i][0], &parsed, &err), ERROR_OTHER, bad[i][1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        test_in_directory(any_size_comes_back_in_pieces_of_any_size),
        test_in_directory(a_cut_off_file_is_damage_and_gives_what_came_before),
        test_in_directory(changed_content_fails_the_frames_own_checksum),
        test_in_directory(another_frame_may_follow_but_nothing_else),
        cmocka_unit_test(compression_is_spelt_as_for_pg_receivewal),
    };
    return cmocka_run_group_tests(tests, fill_content, NULL);
}
