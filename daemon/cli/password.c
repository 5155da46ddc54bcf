#include "cli/password.h"

#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "util/file.h"

bool password_ask(char **password, struct error *err)
{
    char *typed = getpass("Password: ");
    if (!typed)
        return fail_errno(err, "could not read a password");
    *password = strdup(typed);
    explicit_bzero(typed, strlen(typed));
    return *password || fail_memory(err);
}

/* Newer versions of systemd grant a credential through an ACL. That shows as group access, for
 * which libpq ignores a file. So libpq gets a private copy, which lasts as long as the process. */
static bool adopt_credential(const char *path, struct error *err)
{
    AUTO_FREE char *text = NULL;
    size_t size;
    if (!file_read_text(path, MIB, &text, &size, err))
        return err->kind == ERROR_ABSENT;
    if (!strchr(text, ':'))
        return true; /* the unit's fallback */
    int copy = memfd_create("pgpass", MFD_CLOEXEC);
    if (copy < 0 || fchmod(copy, S_IRUSR | S_IWUSR) != 0)
        return fail_errno(err, "could not copy \"%s\"", path);
    setenv("PGPASSFILE", path_format("/proc/%d/fd/%d", getpid(), copy).text, true);
    return file_write(copy, "pgpass", 0, text, size, err);
}

bool password_file_adopt(const char *settings_file, struct error *err)
{
    const char *credentials = getenv("CREDENTIALS_DIRECTORY");
    const char *suffix = settings_file ? strrchr(settings_file, '.') : NULL;
    if (getenv("PGPASSFILE"))
        return true;
    if (credentials)
        return adopt_credential(path_format("%s/pgpass", credentials).text, err);
    if (!suffix || strcmp(suffix, ".conf") != 0)
        return true;
    struct path beside = path_format("%.*s.pgpass", (int)(suffix - settings_file), settings_file);
    if (access(beside.text, R_OK) == 0)
        setenv("PGPASSFILE", beside.text, true);
    return true;
}
