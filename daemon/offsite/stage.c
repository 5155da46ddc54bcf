#include "offsite/stage.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#define AMPLE_SPACE (256 * MIB)

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    remove(path);
    return 0;
}

static void remove_tree(const char *path)
{
    nftw(path, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

/* The store is the better place, since the next use clears what a crash has left there. A full
 * store falls back on TMPDIR: pruning waits for the copy, so the copy must not wait for room. */
static bool make_directory(struct stage *stage, struct error *err)
{
    struct statvfs space;
    const char *elsewhere = getenv("TMPDIR");
    stage->directory = path_format("%s/pmwal/%s", stage->archive_dir, stage->name);
    remove_tree(stage->directory.text);
    if (statvfs(stage->archive_dir, &space) == 0 &&
        (uint64_t)space.f_bavail * space.f_frsize >= AMPLE_SPACE &&
        mkdir(stage->directory.text, 0700) == 0)
        return true;
    struct path pattern = path_format("%.1000s/pmwal-XXXXXX", elsewhere ? elsewhere : "/tmp");
    stage->directory.text[0] = '\0';
    if (!mkdtemp(pattern.text))
        return fail_errno(err, "could not create \"%s\"", pattern.text);
    stage->directory = pattern;
    return true;
}

bool stage_open(struct stage *stage, struct error *err)
{
    if (stage->directory.text[0])
        return true;
    return make_directory(stage, err) &&
           ((mkdir(stage_path(stage, "wal").text, 0700) == 0 &&
             mkdir(stage_path(stage, "index").text, 0700) == 0) ||
            fail_errno(err, "could not create a directory in \"%s\"", stage->directory.text));
}

void stage_remove(struct stage *stage)
{
    if (stage->directory.text[0])
        remove_tree(stage->directory.text);
    free(stage->objects.items);
    *stage = (struct stage){stage->archive_dir, stage->name};
}

struct path stage_path(const struct stage *stage, const char *name)
{
    return path_format("%s/%s", stage->directory.text, name);
}

bool stage_add(struct stage *stage, const char *name, uint64_t size, struct error *err)
{
    stage->bytes += size;
    return remote_objects_add(&stage->objects, name, size, err);
}

bool stage_write(struct stage *stage, const char *name, const char *text, struct error *err)
{
    if (!stage_open(stage, err))
        return false;
    struct path path = stage_path(stage, name);
    AUTO_CLOSE int fd = file_open(path.text, O_WRONLY | O_CREAT | O_TRUNC, err);
    return fd >= 0 && file_write(fd, path.text, 0, text, strlen(text), err) &&
           stage_add(stage, name, strlen(text), err);
}
