/* What the files that run rclone share. */
#pragma once

#include "offsite/rclone.h"

/* ---- process.c ---- */

struct rclone_call {
    const char *action;                   /* as in "could not ACTION the remote" */
    const char *arguments[8];             /* at most seven */
    const struct remote_objects *objects; /* if it works on just these */
    bool (*take)(void *context, const void *data, size_t size, struct error *err);
    void *context;
    bool may_miss;      /* a directory that does not exist is no failure */
    const char *sought; /* text to look for in rclone's log; found gets the answer */
    bool *found;
    /* Environment variables, as NAME=VALUE up to a NULL. The user's own take precedence. They are
     * not arguments because an older rclone refuses an option that it does not know. */
    const char *const *defaults;
};

bool rclone_run(const struct remote *remote, const struct rclone_call *call, struct error *err);
/* The caller frees its output. */
bool rclone_run_for_text(const struct remote *remote, struct rclone_call call, char **text,
                         struct error *err);

/* ---- failure.c ---- */

/* Causes that callers look for in a message. */
#define NO_BUCKET "the bucket does not exist"
#define UNKNOWN_CAUSE "rclone failed"

/* The status is waitpid's. Always false. */
bool rclone_explain_failure(const struct remote *remote, const struct rclone_call *call, int status,
                            const char *log, struct error *err);

/* ---- config.c ---- */

/* Fails if rclone's configuration cannot be read, or is not as the remote has pinned it. */
bool check_config(const struct remote *remote, struct error *err);
