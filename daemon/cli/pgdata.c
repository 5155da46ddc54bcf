#include "cli/pgdata.h"

#include <fcntl.h>
#include <sys/stat.h>

char *pgdata_read(const char *pgdata, const char *name)
{
    struct path path = path_format("%s/%s", pgdata, name);
    char *text = NULL;
    struct error ignored;
    size_t size;
    return file_read_text(path.text, MIB, &text, &size, &ignored) ? text : NULL;
}

bool pgdata_system_id(const char *pgdata, uint64_t *system_id)
{
    struct path path = path_format("%s/global/pg_control", pgdata);
    struct error ignored;
    AUTO_CLOSE int fd = file_open(path.text, O_RDONLY | O_NONBLOCK, &ignored);
    return fd >= 0 && file_read(fd, path.text, 0, system_id, sizeof(*system_id), &ignored);
}

bool pgdata_write(const char *pgdata, const char *path, const char *text, struct error *err)
{
    struct stat directory;
    mode_t group = stat(pgdata, &directory) == 0 ? directory.st_mode & S_IRGRP : 0;
    return file_replace(path, S_IRUSR | S_IWUSR | group,
                        &(struct iovec){(void *)text, strlen(text)}, 1, err);
}
