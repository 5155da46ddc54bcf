#include "backup/unpack.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <sys/stat.h>

#include "backup/tar.h"

/* The disk starts on each piece of this size, so the caller's sync is short. */
#define WRITE_BEHIND (8 * MIB)

struct unpacker {
    struct tar_reader *reader;
    struct path directory;
    int directory_fd;

    struct path path; /* of the member */
    int fd;
    uint64_t offset;
    uint64_t started; /* the disk has been given the file up to here */
};

static bool begin_member(void *context, const struct member *member, struct error *err)
{
    struct unpacker *unpacker = context;
    const char *path = unpacker->path.text;
    unpacker->path = path_format("%s/%s", unpacker->directory.text, member->name);
    if (member->type == MEMBER_LINK)
        return strcmp(path_parent(member->name).text, "pg_tblspc") == 0 ||
               fail_as(err, ERROR_DAMAGE, "the backup holds a symbolic link, \"%s\"", member->name);
    if (member->type == MEMBER_DIRECTORY)
        return mkdirat(unpacker->directory_fd, member->name, 0700 | (member->mode & 0050)) == 0 ||
               errno == EEXIST || fail_errno(err, "could not create directory \"%s\"", path);
    unpacker->offset = unpacker->started = 0;
    unpacker->fd = openat(unpacker->directory_fd, member->name,
                          O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600 | (member->mode & 0140));
    return unpacker->fd >= 0 || fail_errno(err, "could not create \"%s\"", path);
}

static bool write_member(void *context, const void *data, size_t size, struct error *err)
{
    struct unpacker *unpacker = context;
    if (!file_write(unpacker->fd, unpacker->path.text, unpacker->offset, data, size, err))
        return false;
    unpacker->offset += size;
    uint64_t whole = align_down(unpacker->offset, WRITE_BEHIND);
    if (whole > unpacker->started)
        sync_file_range(unpacker->fd, (off_t)unpacker->started, (off_t)(whole - unpacker->started),
                        SYNC_FILE_RANGE_WRITE);
    unpacker->started = whole;
    return true;
}

static bool end_member(void *context, const struct member *member, struct error *err)
{
    struct unpacker *unpacker = context;
    int fd = unpacker->fd;
    unpacker->fd = -1;
    return member->type != MEMBER_FILE || close(fd) == 0 ||
           fail_errno(err, "could not write \"%s\"", unpacker->path.text);
}

bool unpacker_open(const char *name, const char *directory, struct unpacker **unpacker,
                   struct error *err)
{
    AUTO_UNPACKER struct unpacker *opened = calloc(1, sizeof(*opened));
    if (!opened)
        return fail_memory(err);
    opened->fd = -1;
    opened->directory = path_format("%s", directory);
    opened->directory_fd = file_open(directory, O_RDONLY | O_DIRECTORY, err);
    struct tar_visitor visitor = {begin_member, write_member, end_member, opened};
    if (opened->directory_fd < 0 || !tar_reader_open(name, visitor, &opened->reader, err))
        return false;
    *unpacker = TAKE(opened);
    return true;
}

bool unpacker_write(void *unpacker, const void *data, size_t size, struct error *err)
{
    return tar_reader_write(((struct unpacker *)unpacker)->reader, data, size, err);
}

bool unpacker_finish(struct unpacker *unpacker, struct error *err)
{
    return tar_reader_finish(unpacker->reader, err);
}

void unpacker_free(struct unpacker **unpacker)
{
    AUTO_FREE struct unpacker *ended = TAKE(*unpacker);
    if (!ended)
        return;
    tar_reader_free(&ended->reader);
    cleanup_close(&ended->fd);
    cleanup_close(&ended->directory_fd);
}
