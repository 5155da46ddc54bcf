/* The store's directory, and the settings file. */
#include <pwd.h>
#include <sys/stat.h>

#include "base/owner.h"
#include "base/text.h"
#include "cli/setup/setup.h"
#include "config/syntax.h"
#include "server/accounts.h"

#define HEADING "# Written by pmwal setup.\n"

bool setup_read_file(const char *path, char **text, struct error *err)
{
    size_t size;
    if (!path_is_missing(path))
        return file_read_text(path, MIB, text, &size, err);
    return (*text = strdup("")) || fail_memory(err);
}

bool setup_write_file(const char *path, mode_t mode, const char *text, struct error *err)
{
    AUTO_FREE char *real = realpath(path, NULL);
    struct stat old;
    bool exists = real && stat(real, &old) == 0;
    return file_replace(exists ? real : path, exists ? old.st_mode & ACCESSPERMS : mode,
                        &(struct iovec){(char *)text, strlen(text)}, 1, err) &&
           (!exists || chown(real, old.st_uid, old.st_gid) == 0 ||
            fail_errno(err, "could not give \"%s\" back to its owner", path));
}

/* ---- The store ---- */

static bool read_retired_accounts(const struct setup *setup, struct account **accounts,
                                  size_t *count, struct error *err)
{
    *count = 0;
    return !setup->store_retired || accounts_read(setup->before.archive_dir, accounts, count, err);
}

static bool plan_store(struct setup *setup, FILE *plan, struct error *err)
{
    AUTO_FREE struct account *accounts = NULL;
    size_t count;
    if (!read_retired_accounts(setup, &accounts, &count, err))
        return false;
    if (path_is_missing(setup->settings.archive_dir))
        say_to(plan, "Create \"%s\" for the store.", setup->settings.archive_dir);
    if (count > 0)
        say_to(plan, "Copy %zu account%s from the retired store \"%s\".", count, plural(count),
               setup->before.archive_dir);
    return true;
}

/* The service could not create it in a directory of root's. What exists is left as it is. */
static bool create_for_service(const struct setup *setup, const char *path, struct error *err)
{
    if (!path_is_missing(path))
        return true;
    if (!create_for_service(setup, path_parent(path).text, err) || !directory_create(path, err))
        return false;
    const struct passwd *user = geteuid() == 0 ? getpwnam(setup->service_user.text) : NULL;
    return !user || lchown(path, user->pw_uid, user->pw_gid) == 0 ||
           fail_errno(err, "could not give \"%s\" to user \"%s\"", path, user->pw_name);
}

/* The accounts come before the settings, which until then still name the retired store. */
static bool apply_store(struct setup *setup, struct error *err)
{
    const char *directory = setup->settings.archive_dir;
    AUTO_FREE struct account *accounts = NULL;
    size_t count;
    if (!create_for_service(setup, directory, err) ||
        !read_retired_accounts(setup, &accounts, &count, err))
        return false;
    if (count == 0)
        return true;
    bool copied = create_for_service(setup, path_format("%s/pmwal", directory).text, err) &&
                  owner_assume(directory, err);
    for (size_t i = 0; copied && i < count; i++)
        copied = accounts_add(directory, &accounts[i], true, err);
    return owner_leave(err) && copied;
}

const struct setup_step store_step = {"Preparing the store", plan_store, apply_store};

/* ---- The settings ---- */

static bool changes(const struct setup *setup, const struct setting *setting,
                    char value[static SETTING_TEXT_MAX])
{
    char old[SETTING_TEXT_MAX];
    setting_format(setting, &setup->before, old);
    setting_format(setting, &setup->settings, value);
    return strcmp(old, value) != 0;
}

/* These hold what belongs to one store. */
static bool check_places_are_new(const struct setup *setup, struct error *err)
{
    static const char *const places[] = {"ring_path", "mirror_ring_path", "backup_dir"};
    char value[SETTING_TEXT_MAX];
    for (const struct setting *row = setting_table; setup->store_retired && row->name; row++)
        for (size_t i = 0; i < COUNT_OF(places); i++)
            if (strcmp(row->name, places[i]) == 0 && !changes(setup, row, value) && *value) {
                fail(err, "%s \"%.500s\" belongs to the retired store", row->name, value);
                return with_hint(err, "Give the new store its own, with --set %s=PATH.", row->name);
            }
    return true;
}

static bool holds_password(const struct setting *setting, const char *value)
{
    if (setting->check == peers_check)
        return conninfo_may_be_secret(value) && (strstr(value, "password") || strstr(value, "://"));
    if (setting->check != conninfo_check)
        return false;
    AUTO_FREE char *whole = conninfo_moved(value, NULL, NULL);
    AUTO_FREE char *plain = conninfo_without_secrets(value, NULL);
    return !whole || !plain || strcmp(whole, plain) != 0;
}

static bool plan_settings(struct setup *setup, FILE *plan, struct error *err)
{
    char value[SETTING_TEXT_MAX];
    for (const struct setting *row = setting_table; row->name; row++) {
        if (!changes(setup, row, value))
            continue;
        if (setup->established && row->change != CHANGE_ON_RELOAD) {
            fail(err, "\"%s\" already serves this primary, so setup does not change its %s",
                 setup->file.text, row->name);
            return with_hint(err, "Edit that file. For a second daemon, give --name.");
        }
        if (holds_password(row, value)) {
            fail(err, "%s has a password, and everybody may read the settings", row->name);
            return with_hint(err, "Put it in \"%s\" instead.", setup->passfile.text);
        }
        if (!setup->writes_settings)
            say_to(plan, "Write to \"%s\":", setup->file.text);
        setup->writes_settings = true;
        fputs("    ", plan);
        syntax_write_line(plan, row->name, value);
    }
    return check_places_are_new(setup, err);
}

static bool is_outdated(const struct setup *setup, const char *line, size_t length)
{
    AUTO_FREE char *copy = strndup(line, length);
    char value[SETTING_TEXT_MAX];
    struct assignment assignment;
    const struct setting *setting;
    struct error ignored;
    return copy && syntax_parse_line(copy, &assignment, &ignored) && assignment.name &&
           setting_find(assignment.name, &setting, &ignored) && changes(setup, setting, value);
}

/* New values go last, where they override any included file. The old ones stay as comments. */
static bool apply_settings(struct setup *setup, struct error *err)
{
    AUTO_FREE char *old = NULL;
    AUTO_FREE char *text = NULL;
    char value[SETTING_TEXT_MAX];
    size_t size;
    if (!setup_read_file(setup->file.text, &old, err))
        return false;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        return fail_memory(err);
    for (const char *line = old; *line;) {
        size_t length = strcspn(line, "\r\n");
        size_t whole = length + strspn(line + length, "\r\n");
        fprintf(out, "%s%.*s%s", is_outdated(setup, line, length) ? "#" : "", (int)whole, line,
                whole == length ? "\n" : "");
        line += whole;
    }
    fprintf(out, "%s" HEADING, *old ? "\n" : "");
    for (const struct setting *row = setting_table; row->name; row++)
        if (changes(setup, row, value))
            syntax_write_line(out, row->name, value);
    return (fclose(out) == 0 || fail_memory(err)) &&
           setup_write_file(setup->file.text, 0644, text, err);
}

const struct setup_step settings_step = {"Writing the settings", plan_settings, apply_settings};
