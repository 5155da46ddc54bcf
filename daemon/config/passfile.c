#include "config/passfile.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "util/file.h"

/* Like the environment, these belong to the process. */
static bool adopted;
static int private_copy = -1;

struct choice {
    struct path path; /* empty for none */
    int64_t changed;
};

static void consider(struct choice *choice, struct path path)
{
    struct stat status;
    if (access(path.text, R_OK) != 0 || stat(path.text, &status) != 0)
        return;
    int64_t changed = status.st_ctim.tv_sec * NS_PER_S + status.st_ctim.tv_nsec;
    if (changed >= choice->changed)
        *choice = (struct choice){path, changed};
}

/* An empty path leaves libpq to its default. Only the first call adds the variable. Later ones swap
 * a pointer, and glibc frees no old value, so other threads may be reading it. */
static bool point_libpq_at(const char *path, struct error *err)
{
    return setenv("PGPASSFILE", path, true) == 0 || fail_memory(err);
}

/* Newer versions of systemd grant a credential through an ACL. That shows as group access, for
 * which libpq ignores a file. So libpq gets a private copy, which is replaced in one step. */
static bool use_copy(const char *path, struct error *err)
{
    AUTO_FREE char *text = NULL;
    size_t size;
    if (!file_read_text(path, MIB, &text, &size, err))
        return false;
    if (!strchr(text, ':'))
        return point_libpq_at("", err); /* the unit's fallback */
    AUTO_CLOSE int copy = memfd_create("pgpass", MFD_CLOEXEC);
    if (copy < 0 || fchmod(copy, S_IRUSR | S_IWUSR) != 0)
        return fail_errno(err, "could not copy \"%s\"", path);
    if (!file_write(copy, "pgpass", 0, text, size, err))
        return false;
    int kept =
        private_copy < 0 ? fcntl(copy, F_DUPFD_CLOEXEC, 0) : dup3(copy, private_copy, O_CLOEXEC);
    if (kept < 0)
        return fail_errno(err, "could not copy \"%s\"", path);
    private_copy = kept;
    return point_libpq_at(path_format("/proc/%d/fd/%d", getpid(), kept).text, err);
}

bool password_file_reload(const char *settings_file, struct error *err)
{
    const char *credentials = getenv("CREDENTIALS_DIRECTORY");
    const char *reloaded = getenv("PMWAL_RELOADED_PASSFILE");
    const char *suffix = settings_file ? strrchr(settings_file, '.') : NULL;
    struct choice choice = {0};
    if (!adopted)
        return true;
    if (suffix && strcmp(suffix, ".conf") == 0)
        consider(&choice, path_format("%.*s.pgpass", (int)(suffix - settings_file), settings_file));
    if (credentials)
        consider(&choice, path_format("%s/pgpass", credentials));
    if (reloaded)
        consider(&choice, path_format("%s", reloaded));
    return credentials && *choice.path.text ? use_copy(choice.path.text, err)
                                            : point_libpq_at(choice.path.text, err);
}

bool password_file_adopt(const char *settings_file, struct error *err)
{
    const char *given = getenv("PGPASSFILE");
    if (adopted || (given && *given))
        return true;
    adopted = true;
    return password_file_reload(settings_file, err);
}
