#include "archive/reserve.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "archive/internal.h"

/* It grows by these, since a request that fails may allocate nothing. */
#define PIECE (128 * KIB)

static struct path reserve_path(const struct archive *archive)
{
    return path_format("%s/pmwal/reserve", archive->directory.text);
}

/* A segment's copy for forward_command, a rewritten catalog, and a new entry for each file. */
static uint64_t wanted_size(struct archive *archive)
{
    AUTO_LISTING const struct listing *listing = archive_listing(archive);
    return archive->reserve.segment_size + PIECE +
           align_up(2 * (listing->count + 1) * sizeof(struct catalog_entry), PIECE);
}

/* Others may share the disk, so a failure keeps no more of it than the reserve once had. */
static bool fill(struct archive *archive, struct error *err)
{
    struct reserve *reserve = &archive->reserve;
    struct path path = reserve_path(archive);
    uint64_t size;
    if (reserve->segment_size == 0)
        return true;
    AUTO_CLOSE int fd = file_open(path.text, O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK, err);
    if (fd < 0 || !file_size(fd, path.text, &size, err))
        return false;
    reserve->largest = max_u64(reserve->largest, size);
    int code = 0;
    for (uint64_t wanted = wanted_size(archive); size < wanted && (code == 0 || code == EINTR);) {
        code = posix_fallocate(fd, (off_t)size, PIECE);
        size += code == 0 ? PIECE : 0;
    }
    if (code == 0) {
        reserve->largest = size;
        return true;
    }
    if (TEMP_FAILURE_RETRY(ftruncate(fd, (off_t)min_u64(size, reserve->largest))) == 0)
        errno = code;
    return fail_errno(err, "could not allocate \"%s\"", path.text);
}

bool archive_fill_reserve(struct archive *archive, uint32_t segment_size, struct error *err)
{
    if (!archive->reserve.kept)
        return true;
    HOLD(&archive->reserve.mutex);
    archive->reserve.segment_size = segment_size;
    return fill(archive, err);
}

bool archive_keep_reserve(struct archive *archive, uint32_t segment_size, struct error *err)
{
    struct path path = reserve_path(archive);
    struct stat file;
    /* A sparse copy of the store has the file's size, and none of its space. */
    if (stat(path.text, &file) == 0 && file.st_blocks * S_BLKSIZE < file.st_size)
        unlink(path.text);
    archive->reserve.kept = true;
    return archive_fill_reserve(archive, segment_size, err);
}

bool archive_with_reserve(struct archive *archive, reserve_task *task, void *context,
                          struct error *err)
{
    struct error ignored;
    if (task(context, err))
        return true;
    if (err->kind != ERROR_FULL)
        return false;
    HOLD(&archive->reserve.mutex);
    if (TEMP_FAILURE_RETRY(unlink(reserve_path(archive).text)) != 0)
        return false;
    bool done = task(context, err);
    fill(archive, &ignored);
    return done;
}
