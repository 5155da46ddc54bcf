/* The stored formats: control file, ring header and catalog. The input replaces them in a real
 * store, with their checksums put right, and the store is then opened, read and written. */
#include <fcntl.h>

#include "fuzz/harness.h"
#include "ring/internal.h"
#include "store/tail.h"
#include "store/writer.h"
#include "unit/wal_writer.h"
#include "util/digest.h"

#define START (3 * MIB)
#define CONTROL_HEAD offsetof(struct control, ring_path)
#define ENTRIES_MAX 32
/* Reading and writing are slow, so an input's digest picks one in this many for them. */
#define READ_ONE_IN 4
#define WRITE_ONE_IN 64

struct headers {
    uint64_t unsealed; /* a bit for each structure that keeps the input's checksum */
    uint64_t salt;
    uint8_t control[CONTROL_HEAD];
    struct ring_identity identity;
    struct ring_state state[2];
};

struct input {
    struct headers headers;
    struct catalog_entry catalog[ENTRIES_MAX]; /* its header has an entry's size and checksum */
};

static struct wal_writer writer;
static struct control pristine;

static bool open_store(enum store_mode mode, struct store **store, struct error *err)
{
    struct path directory = fuzz_path("store");
    struct store_options options = {.directory = directory.text,
                                    .mode = mode,
                                    .stream = true,
                                    .persist = PERSIST_FDATASYNC,
                                    .compression = {.codec = CODEC_LZ4}};
    return store_open(&options, store, err);
}

static void transfer(const char *name, bool write, uint64_t offset, void *data, size_t size)
{
    struct error err;
    struct path path = fuzz_path(name);
    AUTO_CLOSE int fd = file_open(path.text, O_RDWR, &err);
    fuzz_require(write ? file_write(fd, name, offset, data, size, &err)
                       : file_read(fd, name, offset, data, size, &err),
                 &err);
}

static void transfer_ring_header(struct headers *headers, bool write)
{
    transfer("store/pmwal/ring", write, 0, &headers->identity, sizeof(headers->identity));
    for (size_t i = 0; i < 2; i++)
        transfer("store/pmwal/ring", write, (i + 1) * MEDIUM_BLOCK_MAX, &headers->state[i],
                 sizeof(headers->state[i]));
}

static void feed(struct store *store, lsn_t until)
{
    struct error err;
    lsn_t lsn = store_insert_position(store);
    if (lsn >= START && lsn < until && until - lsn <= store_ring_room(store) &&
        store_append(store, wal_writer_at(&writer, lsn), until - lsn, &err))
        store_commit(store, &err);
}

/* One archived segment, a history file, and some records in the ring. */
static void build_store(void)
{
    const char history[] = "1\t0/500000\n";
    AUTO_STORE struct store *store = NULL;
    struct error err;
    bool progress;
    struct path directory = fuzz_path("store");
    fuzz_require(directory_create(fuzz_path("store/pmwal").text, &err) &&
                     file_remove(fuzz_path("store/pmwal/ring").text, &err) &&
                     archive_create(directory.text, &err) &&
                     control_write(directory.text, &pristine, &err) &&
                     open_store(STORE_CREATE, &store, &err) &&
                     store_attach(store, &writer.cluster, &err) &&
                     store_resume(store, 1, START, 0, &err),
                 &err);
    feed(store, START + MIB + 20 * KIB);
    fuzz_require(store_drain(store, &progress, &err) && store_record_end(store, &err) &&
                     store_put_history(store, 2, history, strlen(history), &err),
                 &err);
    assert(progress);
}

static void set_checksum(struct input *input, struct control *control, size_t entries)
{
    uint64_t unsealed = input->headers.unsealed;
    if (!(unsealed & 1))
        SET_CHECKSUM(control);
    if (!(unsealed & 2))
        SET_CHECKSUM(&input->headers.identity);
    for (size_t i = 0; i < 2; i++) {
        if (!(unsealed >> (2 + i) & 1))
            SET_CHECKSUM(&input->headers.state[i]);
    }
    for (size_t i = 0; i < entries; i++) {
        if (!(unsealed >> (4 + i) & 1))
            SET_CHECKSUM(&input->catalog[i]);
    }
}

static void read_store(struct store *store)
{
    struct cluster_identity cluster = store_cluster(store);
    struct store_status status;
    struct store_end end;
    struct error err;
    char bytes[256];
    if (store_status(store, &status, &err) && cluster.segment_size == MIB)
        store_end(store, &end, &err);
    for (uint32_t i = 0; i < 4; i++) {
        AUTO_STORE_FILE struct store_file *file = NULL;
        struct wal_name name = {1 + i / 3, 0, 3 + i % 3, 0, WAL_SEGMENT};
        if (store_get_flushed(store, name, &file, &err))
            store_file_read(file, bytes, sizeof(bytes), &err);
        store_file_close(&file);
        if (store_get(store, name, &file, &err))
            store_file_read(file, bytes, sizeof(bytes), &err);
    }
}

static void write_store(struct store *store)
{
    struct store_end end;
    struct error err;
    bool progress;
    if (!store_attach(store, &writer.cluster, &err) || !store_end(store, &end, &err) ||
        (flushed_limit(end.flushed) < end.last.end &&
         !store_take_back(store, end.flushed.lsn, 0, &err)) ||
        !store_end(store, &end, &err) || end.timeline == 0 ||
        !store_resume(store, end.timeline, end.resume, end.lost_end, &err))
        return;
    feed(store, writer.end);
    store_drain(store, &progress, &err);
}

static bool remove_file(void *directory, const char *name, struct error *err)
{
    return file_remove(path_format("%s/%s", (char *)directory, name).text, err) || errno == EISDIR;
}

static void empty(const char *name)
{
    struct error ignored;
    struct path path = fuzz_path(name);
    directory_each(path.text, remove_file, path.text, &ignored);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct input input;
    struct control control = {0};
    struct store *store = NULL;
    struct error err;
    uint64_t lot = digest_add(0, data, size);
    size_t catalog_size = min_u64(size, sizeof(input)) - min_u64(size, sizeof(input.headers));
    fuzz_take(&data, &size, &input, sizeof(input));
    /* The ring's paths stay empty, which keeps it inside the store. */
    memcpy(&control, input.headers.control, CONTROL_HEAD);
    set_checksum(&input, &control, catalog_size / sizeof(input.catalog[0]));
    fuzz_write(fuzz_path("store/pmwal/control").text, &control, sizeof(control));
    fuzz_write(fuzz_path("store/pmwal/catalog").text, input.catalog, catalog_size);
    transfer_ring_header(&input.headers, true);

    if (open_store(STORE_READ_ONLY, &store, &err) && lot % READ_ONE_IN == 0)
        read_store(store);
    store_close(&store);
    if (lot % WRITE_ONE_IN != 0 || control.owner.cluster.segment_size != MIB)
        return 0;
    if (open_store(STORE_CREATE, &store, &err))
        write_store(store);
    store_close(&store);
    empty("store");
    empty("store/pmwal/set-aside");
    build_store();
    return 0;
}

void fuzz_prepare(void)
{
    struct input input = {0};
    size_t catalog_size = 3 * sizeof(input.catalog[0]);
    struct error err;
    writer = wal_writer_new(START, 3);
    write_record(&writer, 100);
    write_switch(&writer);
    for (int i = 0; i < 10; i++)
        write_record(&writer, 3000);
    write_switch(&writer);
    write_record(&writer, 100);
    /* A fixed identifier keeps a corpus valid from one run to the next. */
    fuzz_require(control_new(&pristine, &err), &err);
    memset(pristine.owner.store_id, 7, sizeof(pristine.owner.store_id));
    build_store();

    transfer("store/pmwal/control", false, 0, input.headers.control, CONTROL_HEAD);
    transfer("store/pmwal/catalog", false, 0, input.catalog, catalog_size);
    transfer_ring_header(&input.headers, false);
    for (size_t i = 1; i < 3; i++)
        input.catalog[i].time = 0;
    size_t size = sizeof(input.headers) + catalog_size;
    fuzz_seed(&input, size);
    while (digest_add(0, &input, size) % WRITE_ONE_IN != 0)
        input.headers.salt++;
    fuzz_seed(&input, size);
}
