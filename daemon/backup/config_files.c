#include "backup/config_files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <tar.h>

#include "base/text.h"
#include "config/syntax.h"

#define TAR_BLOCK 512
#define CONFIG_SIZE_MAX (16 * MIB)
/* Debian's postgresql.conf includes this directory, and does not start without it. */
#define INCLUDED "conf.d"

static const char *const path_settings[CONFIG_FILES] = {"config_file", "hba_file", "ident_file"};

struct saver {
    const struct backup_source *source;
    struct connection conn;
    bool has_sql;
    struct path included; /* the server's path for INCLUDED */

    const char *path;
    int fd; /* -1 until there is something to save */
    uint64_t size;
    bool broken; /* it could not be written */
};

/* libarchive's writer would bring in all its formats, and their libraries. */
struct ustar_header {
    char name[100], mode[8], uid[8], gid[8], size[12], mtime[12], checksum[8], type, link[100];
    char magic[TMAGLEN], version[TVERSLEN], rest[247];
};
_Static_assert(sizeof(struct ustar_header) == TAR_BLOCK, "a stored format");

static void saver_close(struct saver *saver)
{
    connection_close(&saver->conn);
    cleanup_close(&saver->fd);
}

/* The padding is left as a hole. */
static bool append(struct saver *saver, const void *data, size_t size, struct error *err)
{
    if (saver->fd < 0)
        saver->fd = file_open(saver->path, O_WRONLY | O_CREAT | O_EXCL, err);
    saver->broken =
        saver->fd < 0 || !file_write(saver->fd, saver->path, saver->size, data, size, err);
    saver->size += align_up(size, TAR_BLOCK);
    return !saver->broken;
}

/* With NULL for the content, a directory. */
static bool add_member(struct saver *saver, const char *name, const void *content, size_t size,
                       struct error *err)
{
    struct ustar_header header = {
        .uid = "0", .gid = "0", .type = content ? REGTYPE : DIRTYPE, .magic = TMAGIC};
    unsigned sum = 0;
    if (snprintf(header.name, sizeof(header.name), "%s", name) >= (int)sizeof(header.name))
        return fail(err, "the name \"%s\" is too long", name);
    snprintf(header.mode, sizeof(header.mode), "%07o", content ? 0600 : 0700);
    snprintf(header.size, sizeof(header.size), "%011o", (unsigned)size);
    snprintf(header.mtime, sizeof(header.mtime), "%011o", (unsigned)time(NULL));
    memset(header.version, '0', sizeof(header.version));
    memset(header.checksum, ' ', sizeof(header.checksum));
    for (size_t i = 0; i < sizeof(header); i++)
        sum += ((const unsigned char *)&header)[i];
    snprintf(header.checksum, sizeof(header.checksum), "%06o", sum & 0777777);
    return append(saver, &header, sizeof(header), err) && append(saver, content, size, err);
}

/* It needs a superuser, or a grant on the function. */
static bool call_on_path(struct saver *saver, const char *function, const char *path,
                         PGresult **rows, struct error *err)
{
    AUTO_FREE char *literal =
        saver->has_sql ? PQescapeLiteral(saver->conn.pg, path, strlen(path)) : NULL;
    return literal &&
           connection_run(&saver->conn, rows, err, "SELECT pg_catalog.%s(%s)", function, literal) &&
           PQnfields(*rows) == 1;
}

/* The server names the path. It must not get this host to store just any file of the daemon's. */
static bool may_read_here(const struct saver *saver, const char *path)
{
    const char *name = strrchr(path, '/');
    bool known = strcmp(path_parent(path).text, saver->included.text) == 0;
    for (size_t i = 0; name && i < CONFIG_FILES; i++)
        known |= strcmp(name + 1, config_file_names[i]) == 0;
    return saver->source->local && known;
}

/* Whoever can put a link among the server's files must not get the daemon's passwords by it. */
static bool read_here(const char *path, char **content, size_t *size, struct error *err)
{
    struct stat status;
    AUTO_CLOSE int fd = file_open(path, O_PATH, err);
    struct path opened = path_format("/proc/self/fd/%d", fd);
    return fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
           ((status.st_mode & S_IROTH) || strcmp(path_resolved(opened.text).text, path) == 0) &&
           file_read_text(opened.text, CONFIG_SIZE_MAX, content, size, err);
}

static bool save_file(struct saver *saver, const char *path, const char *name, struct error *err)
{
    AUTO_RESULT PGresult *row = NULL;
    AUTO_FREE char *content = NULL;
    size_t size;
    if (call_on_path(saver, "pg_read_binary_file", path, &row, err) && PQntuples(row) == 1)
        content = (char *)PQunescapeBytea((unsigned char *)PQgetvalue(row, 0, 0), &size);
    return (content || (may_read_here(saver, path) && read_here(path, &content, &size, err))) &&
           add_member(saver, name, content, size, err);
}

static bool save_included_file(void *context, const char *name, struct error *err)
{
    struct saver *saver = context;
    return !is_conf_name(name) || strchr(name, '/') ||
           save_file(saver, path_format("%s/%s", saver->included.text, name).text,
                     path_format(INCLUDED "/%s", name).text, err);
}

static bool save_included(struct saver *saver, struct error *err)
{
    AUTO_RESULT PGresult *names = NULL;
    bool listed = call_on_path(saver, "pg_ls_dir", saver->included.text, &names, err);
    if (!listed && (!saver->source->local || path_is_missing(saver->included.text)))
        return saver->source->local || connection_failed_with(&saver->conn, SQLSTATE_NO_FILE);
    if (!add_member(saver, INCLUDED, NULL, 0, err))
        return false;
    if (!listed)
        return directory_each(saver->included.text, save_included_file, saver, err);
    for (int i = 0; i < PQntuples(names); i++)
        if (!save_included_file(saver, PQgetvalue(names, i, 0), err))
            return false;
    return true;
}

/* Few roles may see the paths, but any may see cluster_name, which Debian sets to "15/main". */
static struct path locate(struct saver *saver, size_t file)
{
    struct path path = server_setting(&saver->conn, path_settings[file]);
    if (path.text[0])
        return path;
    struct path cluster = server_setting(&saver->conn, "cluster_name");
    if (!strchr(cluster.text, '/') || strstr(cluster.text, ".."))
        return path;
    return path_format("/etc/postgresql/%s/%s", cluster.text, config_file_names[file]);
}

/* A restore leaves copies in the data directory, which a server with files elsewhere ignores. */
static bool is_known_to_be_outside(struct saver *saver, size_t file)
{
    struct path path = server_setting(&saver->conn, path_settings[file]);
    struct path data = server_setting(&saver->conn, "data_directory");
    return path.text[0] && !starts_with(path.text, path_format("%s/", data.text).text);
}

static void list_lack(struct path *lacking, const char *name)
{
    *lacking = path_format("%s%s%s", lacking->text, lacking->text[0] ? ", " : "", name);
}

bool config_files_save(const struct backup_source *source, const bool present[CONFIG_FILES],
                       const char *path, struct path *lacking, struct error *err)
{
    CLEANUP(saver_close) struct saver saver = {source, CONNECTION_INIT, .path = path, .fd = -1};
    *lacking = (struct path){""};
    saver.has_sql = backup_source_connect(source, "postgres", &saver.conn, err);
    bool connected = saver.has_sql || backup_source_connect(source, NULL, &saver.conn, err);
    for (size_t i = 0; i < CONFIG_FILES && !saver.broken; i++) {
        if (present[i] && !(connected && is_known_to_be_outside(&saver, i)))
            continue;
        struct path found = connected ? locate(&saver, i) : (struct path){""};
        if (!found.text[0] || !save_file(&saver, found.text, config_file_names[i], err)) {
            list_lack(lacking, config_file_names[i]);
        } else if (i == 0) {
            saver.included = path_format("%s/" INCLUDED, path_parent(found.text).text);
            if (!save_included(&saver, err))
                list_lack(lacking, INCLUDED);
        }
    }
    static const char end[2 * TAR_BLOCK];
    return !saver.broken && (saver.fd < 0 || append(&saver, end, sizeof(end), err));
}
