#include "backup/tar.h"

#include <archive.h>
#include <archive_entry.h>

#include "archive/codecs/method.h"

#define BLOCKS 4
#define BLOCK_SIZE (2 * CHUNK_SIZE)

struct tar_reader {
    struct path name;
    struct tar_visitor visitor;
    const struct codec_method *method; /* NULL for a plain file */
    void *decoder;
    bool frame_ended;
    size_t filling; /* bytes in the block after the filled ones */
    pthread_t thread;
    bool running;

    pthread_mutex_t mutex;
    pthread_cond_t changed;
    uint64_t filled; /* these two count blocks */
    uint64_t visited;
    bool lent; /* libarchive has the block after the visited ones */
    bool no_more;
    bool failed;
    struct error failure;
    size_t sizes[BLOCKS];
    char blocks[BLOCKS][BLOCK_SIZE];
};

bool tar_codec_of(const char *name, enum codec *codec)
{
    for (*codec = 0; *codec < CODEC_COUNT; (*codec)++) {
        struct path end = path_format(".tar%s", codec_suffix(*codec));
        if (strlen(name) > strlen(end.text) &&
            strcmp(name + strlen(name) - strlen(end.text), end.text) == 0)
            return true;
    }
    return false;
}

/* ---- the visiting thread ---- */

static la_ssize_t next_block(struct archive *tar, void *context, const void **data)
{
    struct tar_reader *reader = context;
    (void)tar;
    HOLD(&reader->mutex);
    reader->visited += reader->lent;
    pthread_cond_signal(&reader->changed);
    while (reader->visited == reader->filled && !reader->no_more)
        pthread_cond_wait(&reader->changed, &reader->mutex);
    reader->lent = reader->visited < reader->filled;
    *data = reader->blocks[reader->visited % BLOCKS];
    return reader->lent ? (la_ssize_t)reader->sizes[reader->visited % BLOCKS] : 0;
}

static bool fail_tar(const struct tar_reader *reader, struct archive *tar, struct error *err)
{
    const char *cause = archive_error_string(tar);
    return fail_as(err, ERROR_DAMAGE, "could not read \"%s\": %s", reader->name.text,
                   cause ? cause : "it is not a tar file");
}

static bool clean_name(const char *given, struct path *name)
{
    if (!given || given[0] == '/' || strlen(given) >= DIRECTORY_MAX ||
        strstr(path_format("/%s/", given).text, "/../"))
        return false;
    while (strncmp(given, "./", 2) == 0)
        given += 1 + strspn(given + 1, "/");
    *name = path_format("%s", given[0] ? given : ".");
    for (size_t n = strlen(name->text); name->text[n - 1] == '/'; n--)
        name->text[n - 1] = '\0';
    return true;
}

static bool visit_member(struct tar_reader *reader, struct archive *tar,
                         struct archive_entry *entry, struct error *err)
{
    const struct tar_visitor *visitor = &reader->visitor;
    const char *given = archive_entry_pathname(entry);
    mode_t type = archive_entry_filetype(entry);
    struct path name;
    if (!clean_name(given, &name))
        return fail_as(err, ERROR_DAMAGE, "\"%s\" holds \"%.200s\", which leads outside it",
                       reader->name.text, given ? given : "");
    if ((type != AE_IFREG && type != AE_IFDIR && type != AE_IFLNK) ||
        archive_entry_hardlink(entry) || archive_entry_sparse_count(entry) > 0)
        return fail_as(err, ERROR_DAMAGE, "\"%s\" holds \"%s\", which is not an ordinary file",
                       reader->name.text, name.text);
    struct member member = {name.text, MEMBER_FILE, (uint64_t)archive_entry_size(entry),
                            archive_entry_perm(entry)};
    if (type != AE_IFREG)
        member.type = type == AE_IFDIR ? MEMBER_DIRECTORY : MEMBER_LINK;
    if (!visitor->begin(visitor->context, &member, err))
        return false;

    const void *data;
    size_t size;
    la_int64_t offset;
    int result;
    while ((result = archive_read_data_block(tar, &data, &size, &offset)) == ARCHIVE_OK) {
        if (member.type == MEMBER_FILE && !visitor->data(visitor->context, data, size, err))
            return false;
    }
    return result == ARCHIVE_EOF ? visitor->end(visitor->context, &member, err)
                                 : fail_tar(reader, tar, err);
}

static bool visit_members(struct tar_reader *reader, struct archive *tar, struct error *err)
{
    struct archive_entry *entry;
    int result;
    if (archive_read_support_format_tar(tar) != ARCHIVE_OK ||
        archive_read_open(tar, reader, NULL, next_block, NULL) != ARCHIVE_OK)
        return fail_tar(reader, tar, err);
    while ((result = archive_read_next_header(tar, &entry)) == ARCHIVE_OK) {
        if (!visit_member(reader, tar, entry, err))
            return false;
    }
    if (result != ARCHIVE_EOF)
        return fail_tar(reader, tar, err);
    /* Padding may follow the last member. */
    for (const void *ignored; next_block(tar, reader, &ignored) > 0;)
        continue;
    return true;
}

static void *visit(void *context)
{
    struct tar_reader *reader = context;
    struct archive *tar = archive_read_new();
    bool visited =
        tar ? visit_members(reader, tar, &reader->failure) : fail_memory(&reader->failure);
    archive_read_free(tar);
    HOLD(&reader->mutex);
    reader->failed = !visited;
    pthread_cond_signal(&reader->changed);
    return NULL;
}

/* ---- the caller's thread ---- */

bool tar_reader_open(const char *name, struct tar_visitor visitor, struct tar_reader **reader,
                     struct error *err)
{
    enum codec codec;
    if (!tar_codec_of(name, &codec))
        return fail(err, "\"%s\" is not the name of a tar file", name);
    AUTO_TAR_READER struct tar_reader *opened = calloc(1, sizeof(*opened));
    if (!opened)
        return fail_memory(err);
    opened->name = path_format("%s", name);
    opened->visitor = visitor;
    opened->method = codec_method(codec);
    pthread_mutex_init(&opened->mutex, NULL);
    pthread_cond_init(&opened->changed, NULL);
    if (opened->method && !(opened->decoder = opened->method->decode.open((struct compression){0})))
        return fail_memory(err);
    if ((errno = pthread_create(&opened->thread, NULL, visit, opened)) != 0)
        return fail_errno(err, "could not start a thread");
    opened->running = true;
    *reader = TAKE(opened);
    return true;
}

/* Returns once there is another block to fill. */
static bool hand_over(struct tar_reader *reader, struct error *err)
{
    HOLD(&reader->mutex);
    reader->sizes[reader->filled++ % BLOCKS] = reader->filling;
    reader->filling = 0;
    pthread_cond_signal(&reader->changed);
    while (reader->filled - reader->visited >= BLOCKS && !reader->failed)
        pthread_cond_wait(&reader->changed, &reader->mutex);
    if (reader->failed)
        *err = reader->failure;
    return !reader->failed;
}

static const char *decode(struct tar_reader *reader, struct codec_step *step)
{
    if (reader->method)
        return reader->method->decode.step(reader->decoder, step);
    size_t size = min_u64(step->in_left, step->out_left);
    memcpy(step->out, step->in, size);
    codec_step_advance(step, size, size);
    return NULL;
}

bool tar_reader_write(struct tar_reader *reader, const void *data, size_t size, struct error *err)
{
    struct codec_step step = {.in = data, .in_left = size};
    /* After a full block the library may still hold output, though it has taken all the input. */
    for (bool full = false; step.in_left > 0 || (full && !step.ended);) {
        step.out = reader->blocks[reader->filled % BLOCKS] + reader->filling;
        step.out_left = BLOCK_SIZE - reader->filling;
        const char *fault = decode(reader, &step);
        if (fault)
            return fail_as(err, ERROR_DAMAGE, "could not decompress \"%s\": %s", reader->name.text,
                           fault);
        reader->frame_ended = step.ended;
        reader->filling = BLOCK_SIZE - step.out_left;
        full = step.out_left == 0;
        if (full && !hand_over(reader, err))
            return false;
    }
    return true;
}

static void end_thread(struct tar_reader *reader)
{
    if (!reader->running)
        return;
    pthread_mutex_lock(&reader->mutex);
    reader->no_more = true;
    pthread_cond_signal(&reader->changed);
    pthread_mutex_unlock(&reader->mutex);
    pthread_join(reader->thread, NULL);
    reader->running = false;
}

bool tar_reader_finish(struct tar_reader *reader, struct error *err)
{
    if (reader->method && !reader->frame_ended)
        return fail_as(err, ERROR_DAMAGE, "\"%s\" is truncated", reader->name.text);
    if (reader->filling > 0 && !hand_over(reader, err))
        return false;
    end_thread(reader);
    if (reader->failed)
        *err = reader->failure;
    return !reader->failed;
}

void tar_reader_free(struct tar_reader **reader)
{
    AUTO_FREE struct tar_reader *ended = TAKE(*reader);
    if (!ended)
        return;
    end_thread(ended);
    if (ended->decoder)
        ended->method->decode.close(ended->decoder);
    pthread_cond_destroy(&ended->changed);
    pthread_mutex_destroy(&ended->mutex);
}
