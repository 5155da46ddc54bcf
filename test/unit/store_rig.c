#include "unit/store_rig.h"

#include <fcntl.h>

static struct rig *current;

static void remember(const struct error *notice)
{
    current->notice = *notice;
}

struct rig *rig_new(const char *directory, enum persist persist, bool mirrored)
{
    struct rig *rig = current = calloc(1, sizeof(*rig));
    assert_non_null(rig);
    rig->directory = path_format("%s/store", directory);
    rig->ring_path[0] = path_format("%s/ring", directory);
    rig->ring_path[1] = path_format("%s/mirror", directory);
    rig->options = (struct store_options){.directory = rig->directory.text,
                                          .stream = true,
                                          .ring_path = rig->ring_path[0].text,
                                          .mirror_path = mirrored ? rig->ring_path[1].text : NULL,
                                          .persist = persist,
                                          .notice = remember};
    rig->wal = wal_writer_new(RIG_START, 12);
    rig_open(rig);
    return rig;
}

void rig_free(struct rig **rig)
{
    store_close(&(*rig)->store);
    wal_writer_free(&(*rig)->wal);
    free(*rig);
}

void rig_close(struct rig *rig)
{
    struct error err;
    assert_succeeds(store_record_end(rig->store, &err));
    store_close(&rig->store);
}

void rig_open(struct rig *rig)
{
    struct store_end end;
    struct error err;
    assert_succeeds(store_open(&rig->options, &rig->store, &err));
    assert_succeeds(store_attach(rig->store, &rig->wal.cluster, &err));
    assert_succeeds(store_end(rig->store, &end, &err));
    assert_succeeds(store_resume(rig->store, rig->wal.timeline,
                                 end.timeline ? end.resume : RIG_START, end.lost_end, &err));
}

void rig_stream(struct rig *rig, lsn_t end)
{
    struct error err;
    lsn_t lsn = store_insert_position(rig->store);
    assert_succeeds(store_append(rig->store, wal_writer_at(&rig->wal, lsn), end - lsn, &err));
    assert_succeeds(store_commit(rig->store, &err));
}

void rig_drain(struct rig *rig)
{
    struct error err;
    assert_succeeds(store_drain_all(rig->store, &err));
}

uint64_t rig_offset(lsn_t lsn)
{
    return RING_HEADER_SIZE + lsn % (RING_SEGMENTS_MIN * MIB);
}

void flip_byte(const char *path, uint64_t offset)
{
    struct error err;
    uint8_t byte = 0;
    AUTO_CLOSE int fd = file_open(path, O_RDWR, &err);
    assert_succeeds(fd >= 0 && file_read(fd, path, offset, &byte, 1, &err));
    byte ^= 0x10;
    assert_succeeds(file_write(fd, path, offset, &byte, 1, &err));
}

struct wal_name rig_name(const struct rig *rig, uint32_t timeline, lsn_t lsn)
{
    return wal_name_at(&rig->wal.cluster, timeline, lsn, WAL_SEGMENT);
}

void assert_serves(const struct rig *rig, struct store *store, uint32_t timeline, lsn_t end)
{
    static uint8_t content[MIB];
    AUTO_STORE_FILE struct store_file *file = NULL;
    lsn_t start = align_down(end - 1, MIB);
    struct error err;
    assert_succeeds(store_get(store, rig_name(rig, timeline, start), &file, &err));
    assert_succeeds(store_file_read(file, content, MIB, &err));
    assert_int_equal(store_file_info(file).finished, end == start + MIB);
    assert_true(memcmp(content, wal_writer_at(&rig->wal, start), end - start) == 0);
    assert_true(all_zero(content + (end - start), start + MIB - end));
}

struct store *rig_reader(const struct rig *rig)
{
    struct store_options options = rig->options;
    struct store *store = NULL;
    struct error err;
    options.mode = STORE_READ_ONLY;
    assert_succeeds(store_open(&options, &store, &err));
    return store;
}

void rig_fill_segments(struct rig *rig, int count)
{
    for (int i = 0; i < count; i++) {
        write_record(&rig->wal, 600000);
        rig_stream(rig, write_switch(&rig->wal));
        rig_drain(rig);
    }
}

struct path rig_archived(const struct rig *rig, lsn_t lsn)
{
    return path_format("%s/%s", rig->directory.text, wal_name_format(rig_name(rig, 1, lsn)).text);
}

bool rig_push(struct rig *rig, lsn_t start, struct error *err)
{
    struct byte_span span = {(const char *)wal_writer_at(&rig->wal, start)};
    return store_push(rig->store, rig_name(rig, 1, start),
                      &(struct byte_source){span_read, &span, MIB}, 0, err);
}
