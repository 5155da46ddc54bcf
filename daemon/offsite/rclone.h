/* Drives rclone. A call costs a process and a connection, so each takes a batch. Any thread may
 * call these. A failure of the remote is ERROR_UNREACHABLE or ERROR_FULL, and names its cause. */
#pragma once

#include "config/remote.h"
#include "util/array.h"
#include "util/file.h"

/* rclone's configuration, as it was at one moment. */
struct config_pin {
    struct path path; /* empty if the remote needs none */
    uint64_t digest;
};

struct remote {
    const char *name;             /* REMOTE:PATH, or an absolute path */
    const char *config;           /* NULL or empty for rclone's own */
    int stop_fd;                  /* a call ends once this is readable; -1 for none */
    const struct config_pin *pin; /* if set, a call fails once the configuration differs */
};

bool config_pin_take(const struct remote *remote, struct config_pin *pin, struct error *err);
bool config_pin_holds(const struct config_pin *pin);

/* Names are relative to the remote's root, or to the directory that a call is given. */
struct remote_object {
    char name[160];
    uint64_t size;
};

struct remote_objects {
    ARRAY_MEMBERS(struct remote_object);
};

bool remote_objects_add(struct remote_objects *objects, const char *name, uint64_t size,
                        struct error *err);
void remote_objects_sort(struct remote_objects *objects);
/* In a sorted list. NULL if it is not there. */
const struct remote_object *remote_objects_find(const struct remote_objects *objects,
                                                const char *name);

/* How rclone names an object or a directory of the remote. */
struct path remote_path(const struct remote *remote, const char *name);

/* Every object below a directory, sorted. One that does not exist has none. */
bool rclone_list(const struct remote *remote, const char *directory, struct remote_objects *objects,
                 struct error *err);
/* Those at the root. */
bool rclone_list_directories(const struct remote *remote, struct remote_objects *directories,
                             struct error *err);
/* Adds the lines SIZE;NAME of this text, which it changes, and sorts the list. */
bool rclone_parse_listing(char *text, struct remote_objects *objects, struct error *err);
/* Into the same names below a local directory. It succeeds although an object does not exist or
 * cannot be decrypted, so the caller must check what has arrived. */
bool rclone_download(const struct remote *remote, const char *directory,
                     const struct remote_objects *objects, const char *local, struct error *err);
/* Downloads the objects directly in the directory whose names match one of rclone's patterns. If
 * one cannot be decrypted, that is ERROR_DAMAGE. */
bool rclone_download_matching(const struct remote *remote, const char *directory,
                              const char *pattern, const char *local, struct error *err);
/* Streams one object. A missing one may seem empty. */
bool rclone_read(const struct remote *remote, const char *name,
                 bool (*take)(void *context, const void *data, size_t size, struct error *err),
                 void *context, struct error *err);
/* From the same names below a local directory, through symbolic links. To resume is to leave an
 * object alone that is there with the right size. */
bool rclone_upload(const struct remote *remote, const char *local,
                   const struct remote_objects *objects, const char *directory, bool resume,
                   struct error *err);
bool rclone_delete(const struct remote *remote, const char *directory,
                   const struct remote_objects *objects, struct error *err);

/* Whether the remote's type is crypt. */
bool rclone_is_encrypted(const struct remote *remote, bool *encrypted, struct error *err);
/* Whether the root of a crypt remote has names that its key does not decrypt. */
bool rclone_has_foreign_names(const struct remote *remote, bool *found, struct error *err);
/* Copies a message of rclone's, cut to fit, without what may be secret. */
void rclone_copy_without_secrets(char *to, size_t size, const char *from);
