/* What archive-get asks. */
#include "admin/handlers.h"
#include "admin/offsite_answers.h"

/* libpq allocates each frame, and in a daemon that heals a whole chunk would cost a mapping. */
#define FRAME_SIZE (CHUNK_SIZE / 2)

static bool send_part(const struct call *call, struct store_file *file, uint64_t from, uint64_t to,
                      struct error *err)
{
    AUTO_FREE char *chunk = malloc(FRAME_SIZE);
    if (!chunk)
        return fail_memory(err);
    if (!store_file_skip(file, from, err))
        return false;
    for (uint64_t offset = from; offset < to; offset += FRAME_SIZE) {
        size_t size = min_u64(FRAME_SIZE, to - offset);
        if (!store_file_read(file, chunk, size, err) || !call_send(call, chunk, size, err))
            return false;
    }
    return true;
}

static bool send_file(const struct call *call, struct store_file *file, struct error *err)
{
    const Pmwal__FileName *wanted = call->request->get;
    struct store_file_info info = store_file_info(file);
    Pmwal__File header = PMWAL__FILE__INIT;
    header.size = info.size;
    header.length = store_file_held(&info);
    header.finished = info.finished;
    header.time = store_file_time(file);
    header.digest = store_file_digest(file);
    header.offset = min_u64(wanted->offset, header.length);
    uint64_t rest = header.length - header.offset;
    uint64_t to = header.offset + (wanted->length ? min_u64(wanted->length, rest) : rest);
    if (call_reply(call, REPLY(FILE, file, &header), err) &&
        send_part(call, file, header.offset, to, err))
        return true;
    /* Once it has been found, nothing may make the file look absent. */
    err->kind = err->kind == ERROR_ABSENT ? ERROR_DAMAGE : err->kind;
    return false;
}

static bool send_digest(const struct call *call, struct wal_name name, struct error *err)
{
    Pmwal__File header = PMWAL__FILE__INIT;
    return store_get_digest(call->store, name, &header.digest, err) &&
           call_reply(call, REPLY(FILE, file, &header), err);
}

bool handle_get(const struct call *call, struct error *err)
{
    AUTO_STORE_FILE struct store_file *file = NULL;
    struct wal_name name;
    if (!wal_name_parse(call->request->get->name, &name, err))
        return false;
    if (call->request->get->digest_only)
        return send_digest(call, name, err);
    if (!(call->request->get->flushed_only ? store_get_flushed : store_get)(call->store, name,
                                                                            &file, err))
        return read_through_after_miss(call, err);
    return send_file(call, file, err);
}
