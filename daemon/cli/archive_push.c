/* pmwal archive-push. */
#include <fcntl.h>

#include "cli/each.h"

struct input {
    int fd;
    const char *path;
    uint64_t size;
    uint64_t offset;
};

static bool read_input(void *context, void *data, size_t size, struct error *err)
{
    struct input *input = context;
    input->offset += size;
    return file_read(input->fd, input->path, input->offset - size, data, size, err);
}

static bool is_stored(struct client *client, Pmwal__FileName *name, const struct input *input,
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
    if (!file_digest(input->fd, input->path, reply->copy->length, &digest, err))
        return false;
    *stored = digest == reply->copy->digest;
    return true;
}

static bool push(const struct errand *errand, struct client *client, json_t *report,
                 struct error *err)
{
    (void)report;
    const char *path = errand->call->operands[0];
    Pmwal__FileName name = PMWAL__FILE_NAME__INIT;
    struct wal_name parsed;
    bool stored;
    name.name = basename(path);
    if (!wal_name_parse(name.name, &parsed, err))
        return false;
    AUTO_CLOSE int fd = file_open(path, O_RDONLY | O_NONBLOCK, err);
    struct input input = {.fd = fd, .path = path};
    if (fd < 0 || !file_size(fd, path, &input.size, err) ||
        !is_stored(client, &name, &input, &stored, err))
        return false;
    struct byte_source source = {read_input, &input, input.size};
    return stored || client_call(client, REQUEST(PUSH, push, &name),
                                 &(struct exchange){.upload = &source}, err);
}

static int run_push(const struct invocation *call)
{
    return each_daemon(&(struct errand){.run = push, .call = call});
}

const struct command archive_push_command = {
    .name = "archive-push",
    .operands = "PATH",
    .summary = "Store a WAL file, as PostgreSQL's archive_command",
    .description =
        "Takes a segment, or a `.partial`, `.history` or `.backup` file, and exits 0 only when it "
        "is checked and durable. If the store already has the segment, the two are compared by "
        "checksum and nothing is sent. A file that contradicts the store is set aside, and the "
        "push fails.\n"
        "It needs the daemon. PostgreSQL keeps the file and tries again while that is "
        "down." EACH_DESCRIPTION,
    .example = "pmwal archive-push pg_wal/000000010000000000000003\n"
               "pmwal archive-push --server 'host=wal1 user=db1' pg_wal/00000002.history",
    .takes = TAKES_STORE | TAKES_SERVER | TAKES_SEVERAL,
    .run = run_push,
};
