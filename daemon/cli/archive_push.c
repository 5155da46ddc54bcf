/* pmwal archive-push. */
#include <fcntl.h>

#include "archive/archive.h"
#include "cli/each.h"

/* PostgreSQL's largest segment. */
#define CONTENT_MAX GIB

struct input {
    const char *path;
    int fd;
    enum codec codec;
    uint64_t size; /* of its content */
    struct decompressor *decompressor;
};

static void input_close(struct input *input)
{
    decompressor_free(&input->decompressor);
    cleanup_close(&input->fd);
}

static bool input_rewind(struct input *input, struct error *err)
{
    decompressor_free(&input->decompressor);
    return decompressor_open(input->codec, input->fd, input->path, &input->decompressor, err);
}

static bool read_input(void *context, void *data, size_t size, struct error *err)
{
    struct input *input = context;
    size_t got;
    return decompressor_read(input->decompressor, data, size, &got, err) &&
           (got == size || fail(err, "\"%s\" is truncated", input->path));
}

/* A push begins with the size, which a compressed file tells only at its end. */
static bool measure_content(struct input *input, struct error *err)
{
    AUTO_FREE void *chunk = malloc(CHUNK_SIZE);
    if (!chunk)
        return fail_memory(err);
    if (!input_rewind(input, err))
        return false;
    input->size = 0;
    for (size_t got = CHUNK_SIZE; got == CHUNK_SIZE; input->size += got) {
        if (input->size > CONTENT_MAX)
            return fail(err, "\"%s\" holds more than any WAL segment", input->path);
        if (!decompressor_read(input->decompressor, chunk, CHUNK_SIZE, &got, err))
            return false;
    }
    return true;
}

/* Always fails. Another tool's name for compressed WAL is better explained by the content. */
static bool refuse_name(const char *path, struct error *err)
{
    struct wal_name name;
    struct error ignored;
    char start[8];
    wal_name_parse(basename(path), &name, err);
    AUTO_CLOSE int fd = file_open(path, O_RDONLY | O_NONBLOCK, &ignored);
    return fd >= 0 && file_read(fd, path, 0, start, sizeof(start), &ignored) &&
           !check_not_compressed(start, sizeof(start), err) &&
           with_context(err, "could not archive \"%s\"", path);
}

static bool input_open(struct input *input, struct wal_name *name, struct error *err)
{
    if (!archive_parse_name(basename(input->path), name, &input->codec))
        return refuse_name(input->path, err);
    input->fd = file_open(input->path, O_RDONLY | O_NONBLOCK, err);
    return input->fd >= 0 && file_size(input->fd, input->path, &input->size, err) &&
           (input->codec == CODEC_NONE || measure_content(input, err));
}

static bool is_stored(struct client *client, Pmwal__FileName *name, struct input *input,
                      bool *stored, struct error *err)
{
    AUTO_REPLY Pmwal__Reply *reply = NULL;
    uint64_t digest;
    *stored = false;
    if (!client_ask(client, REQUEST(FIND_COPY, find_copy, name), PMWAL__REPLY__KIND_COPY, &reply,
                    err))
        return false;
    if (reply->copy->size == 0 || reply->copy->size != input->size)
        return true;
    if (!input_rewind(input, err) ||
        !source_digest(&(struct byte_source){read_input, input, reply->copy->length}, &digest, err))
        return false;
    *stored = digest == reply->copy->digest;
    return true;
}

static bool push(const struct task *task, struct client *client, json_t *report, struct error *err)
{
    (void)report;
    CLEANUP(input_close) struct input input = {.path = task->call->operands[0], .fd = -1};
    Pmwal__FileName name = PMWAL__FILE_NAME__INIT;
    struct wal_name parsed;
    bool stored;
    if (!input_open(&input, &parsed, err))
        return false;
    struct wal_name_text bare = wal_name_format(parsed);
    name.name = bare.text;
    if (!is_stored(client, &name, &input, &stored, err))
        return false;
    struct byte_source source = {read_input, &input, input.size};
    return stored ||
           (input_rewind(&input, err) && client_call(client, REQUEST(PUSH, push, &name),
                                                     &(struct exchange){.upload = &source}, err));
}

static int run_push(const struct invocation *call)
{
    return each_daemon(&(struct task){.run = push, .call = call});
}

const struct command archive_push_command = {
    .name = "archive-push",
    .operands = "PATH",
    .summary = "Store a WAL file, as PostgreSQL's archive_command",
    .description =
        "Takes a segment, or a `.partial`, `.history` or `.backup` file, and exits 0 only when it "
        "is checked and durable. If the store already has the segment, the two are compared by "
        "checksum and nothing is sent. A file that contradicts the store is set aside, and the "
        "push fails. A name that ends in `.zst`, `.lz4` or `.gz` is decompressed first.\n"
        "It needs the daemon. PostgreSQL keeps the file and tries again while that is "
        "down." EACH_DESCRIPTION,
    .example = "pmwal archive-push pg_wal/000000010000000000000003\n"
               "pmwal archive-push --server 'host=wal1 user=db1' pg_wal/00000002.history",
    .takes = TAKES_STORE | TAKES_SERVER | TAKES_SEVERAL,
    .run = run_push,
};
