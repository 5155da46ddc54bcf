#include "base/owner.h"

#include <grp.h>
#include <pwd.h>
#include <sys/stat.h>

#include "util/file.h"

static bool is_root_in_anothers_store(const char *archive_dir, struct stat *store)
{
    return geteuid() == 0 && stat(path_format("%s/pmwal", archive_dir).text, store) == 0 &&
           store->st_uid != 0;
}

bool owner_assume(const char *archive_dir, struct error *err)
{
    struct stat store;
    if (!is_root_in_anothers_store(archive_dir, &store))
        return true;
    const struct passwd *user = getpwuid(store.st_uid);
    return ((!user || initgroups(user->pw_name, store.st_gid) == 0) && setegid(store.st_gid) == 0 &&
            seteuid(store.st_uid) == 0) ||
           fail_errno(err, "could not act as the owner of \"%s\"", archive_dir);
}

bool owner_leave(struct error *err)
{
    return getuid() != 0 || (seteuid(0) == 0 && setegid(getgid()) == 0) ||
           fail_errno(err, "could not act as root again");
}

bool owner_check(const char *archive_dir, struct error *err)
{
    struct stat store;
    if (!is_root_in_anothers_store(archive_dir, &store))
        return true;
    fail(err, "store \"%s\" belongs to user %u, who could not use the files that root would add",
         archive_dir, (unsigned)store.st_uid);
    return with_hint(err, "Start the service, or run pmwal as that user.");
}

mode_t owner_admit_group(void)
{
    mode_t before = umask(S_IWGRP | S_IRWXO);
    umask(before & (S_IWGRP | S_IRWXO));
    return before;
}
