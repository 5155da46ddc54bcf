/* Root may be the only one who can read the store or the passwords, but must not write in a
 * directory that another user controls. The file system's user ID is a thread's own, and so lets it
 * be both. */
#include <pwd.h>
#include <sys/fsuid.h>
#include <sys/stat.h>

#include "cli/restore/restore.h"

#define SERVER_USER "postgres"

bool user_choose(struct restore *restore, struct error *err)
{
    const char *path = restore->directory.text;
    struct stat status;
    bool exists = stat(path, &status) == 0;
    restore->user = geteuid();
    restore->group = getegid();
    if (restore->user != 0) {
        if (!exists || status.st_uid == restore->user)
            return true;
        fail(err, "\"%s\" belongs to user %u", path, (unsigned)status.st_uid);
        return with_hint(err, "Run this as the user that the server runs as, or as root.");
    }
    bool owned = exists && status.st_uid != 0;
    const struct passwd *user = owned ? getpwuid(status.st_uid) : getpwnam(SERVER_USER);
    if (!owned && !user) {
        fail(err, "PostgreSQL does not run as root, and there is no user \"" SERVER_USER "\"");
        return with_hint(err, "Give --to an empty directory that belongs to the server's user.");
    }
    restore->user = user ? user->pw_uid : status.st_uid;
    restore->group = user ? user->pw_gid : status.st_gid;
    return true;
}

void user_switch(uid_t user, gid_t group)
{
    if (geteuid() != 0)
        return;
    setfsgid(group);
    setfsuid(user);
}

bool user_assume(const struct restore *restore, struct error *err)
{
    if (geteuid() != 0)
        return true;
    if (!take_groups_of(restore->user, restore->group))
        return fail_errno(err, "could not act as user %u", (unsigned)restore->user);
    user_switch(restore->user, restore->group);
    return (uid_t)setfsuid((uid_t)-1) == restore->user ||
           fail(err, "could not act as user %u", (unsigned)restore->user);
}

static struct program_setup as_user(const struct restore *restore, const struct programs *programs)
{
    return (struct program_setup){.programs = programs,
                                  .directory = "/",
                                  .user = geteuid() == 0 ? restore->user : 0,
                                  .group = restore->group,
                                  .keeps_groups = true};
}

bool user_run(const struct restore *restore, const char *const *words, char **output,
              struct error *err)
{
    struct program_setup setup = as_user(restore, &restore->programs);
    return program_run_with(&setup, words, output, err);
}

bool user_remove_tree(const struct restore *restore, const char *path, struct error *err)
{
    struct program_setup setup = as_user(restore, NULL);
    return program_run_with(&setup, WORDS("rm", "-rf", "--", path), NULL, err);
}
