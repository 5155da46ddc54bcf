/* A restore, in these steps:
 *
 *   1. plan      choose the daemons, timeline, end and backup, and see that the WAL is there
 *   2. claim     take the directory and the tablespaces' locations; nothing has changed before this
 *   3. fence     unless it is a copy
 *   4. unpack    into a work directory inside the one that was named
 *   5. replay    a private server gets WAL that is cut at the end, and must reach it
 *   6. publish   sync, and move the files up, PG_VERSION last
 *
 * Until the last rename the directory is no data directory, so no server starts in it. A failure
 * removes what was made, and after an interruption the next run does. */
#pragma once

#include <sys/stat.h>

#include "backup/record.h"
#include "cli/command.h"
#include "cli/moment.h"
#include "client/backup_hold.h"
#include "quorum/agreement.h"
#include "util/array.h"
#include "wal/records.h"

#define RESTORE_WORK_NAME "pmwal-restore.unfinished"

enum target_kind {
    TARGET_NONE,
    TARGET_TIME,
    TARGET_LSN,
    TARGET_NAME,
    TARGET_XID,
};

struct target {
    enum target_kind kind;
    const char *text; /* as it was typed */
    struct moment moment;
    lsn_t lsn;
    uint32_t xid;
};

struct stored_range {
    struct client *client;
    uint32_t timeline;
    lsn_t from;
    lsn_t to;
};

struct stored_timeline {
    uint32_t id;
    struct wal_history history;
    lsn_t end; /* as far as its WAL is known to go, whether or not all of that is stored */
};

struct stored_backup {
    struct client *client;
    Pmwal__Backup *facts;
};

struct tablespace {
    uint32_t oid;
    struct path original;
    struct path location;
    size_t existed; /* see path_existing_length */
    mode_t mode;    /* that it had; 0 if this run made it */
};

struct last_commit {
    uint32_t xid; /* 0 if there is none */
    int64_t time;
};

struct restore {
    const struct invocation *call;
    struct target target;
    uint32_t given_timeline;
    bool copy; /* a rehearsal is one too */
    FILE *out; /* for the account of its steps */

    /* What the daemons have. */
    struct agreement agreement;
    struct holder *source;
    const char *doubt;               /* why the source may lack acknowledged commits; or NULL */
    struct cluster_identity cluster; /* only the segment size is set */
    uint32_t newest_timeline;        /* that any daemon has met or fenced */
    ARRAY_OF(struct stored_range) ranges;
    ARRAY_OF(struct stored_timeline) timelines; /* the newest first, as are the backups */
    ARRAY_OF(struct stored_backup) backups;
    bool fenced; /* by this run */

    /* The plan. */
    const struct stored_timeline *timeline;
    lsn_t end; /* every record that ends by here is replayed */
    const struct stored_backup *backup;
    struct backup_hold *hold;
    int version;
    struct programs programs;

    /* Where it goes. */
    struct path directory;
    struct path work;
    struct path data; /* the data directory, while it is in the work directory */
    struct path mark; /* the name by which this run claims a tablespace's location */
    bool made_directory;
    size_t existed;    /* see path_existing_length */
    struct stat found; /* once it is locked, and before its owner changes; else zeros */
    bool claimed;
    int lock_fd;
    uid_t user;
    gid_t group;
    ARRAY_OF(struct tablespace) tablespaces;

    /* What the backup's configuration says, where the private server needs it. */
    char *control; /* pg_controldata's output */
    struct path libraries;
    struct path library_path;

    /* The result. */
    lsn_t reached;
    uint32_t new_timeline;
    struct last_commit last_commit;
};

/* steps.c */
/* All the steps, up to a directory that is whole but not yet published. */
bool restore_recover(struct restore *restore, struct error *err);
void restore_close(struct restore *restore);
json_t *restore_json(const struct restore *restore);

/* rehearse.c: returns the exit code. */
int restore_rehearse(struct restore *restore);

/* source.c */
bool source_connect(struct restore *restore, struct error *err);
bool source_list_wal(struct restore *restore, struct error *err);
bool source_list_backups(struct restore *restore, struct error *err);
bool source_fence(struct restore *restore, struct error *err);
void source_close(struct restore *restore);
/* client_call, with the rights of whoever ran the command. */
bool source_call(struct client *client, const Pmwal__Request *request,
                 const struct exchange *exchange, struct error *err);

/* wal.c */
/* Fails at the first position in from..to that no daemon lists. */
bool wal_is_listed(const struct restore *restore, const struct wal_history *history, lsn_t from,
                   lsn_t to, struct error *err);
/* Fails if the store knows that the timeline had, or may have had, WAL beyond its end. */
bool wal_ends_there(const struct restore *restore, const struct stored_timeline *timeline,
                    struct error *err);
bool wal_fetch_history(const struct restore *restore, uint32_t timeline, int fd, struct error *err);
/* Puts the segment at this start in the file, with zeros from `to` on, and walks it. Where some of
 * that is missing or damaged, it still walks what comes before, and then fails unless the walk is
 * done. A walk that has not begun begins here. */
bool wal_walk_segment(const struct restore *restore, const struct wal_history *history, lsn_t start,
                      lsn_t to, int fd, struct record_walk *walk, struct error *err);
/* The same for from..to, or until the walk is done. It may begin with records before `from`. */
bool wal_walk(const struct restore *restore, const struct wal_history *history, lsn_t from,
              lsn_t to, struct record_walk *walk, struct error *err);

/* plan.c */
bool plan_make(struct restore *restore, struct error *err);
/* After the fence, when the end has become final. */
bool plan_renew(struct restore *restore, struct error *err);
void plan_tell(const struct restore *restore);
/* Whether the plan is known to end with the last acknowledged commit. */
bool plan_is_complete(const struct restore *restore);
/* In words, where a plan without a target ends. */
const char *plan_end_name(const struct restore *restore);
/* NULL if the daemon that has this backup does not list its parent. */
const struct stored_backup *backup_parent(const struct restore *restore,
                                          const struct stored_backup *backup);

/* target.c: moves the plan from the newest timeline's end to the target. */
bool target_find(struct restore *restore, struct error *err);

/* user.c: root asks the daemons as root, and makes files and runs programs as the server's user. */
bool user_choose(struct restore *restore, struct error *err);
/* Each of these holds for the calling thread, and for those that it starts. */
bool user_assume(const struct restore *restore, struct error *err);
void user_switch(uid_t user, gid_t group);
bool user_run(const struct restore *restore, const char *const *words, char **output,
              struct error *err);
bool user_remove_tree(const struct restore *restore, const char *path, struct error *err);

/* directory.c */
/* Changes nothing. */
bool directory_check(const struct restore *restore, struct error *err);
bool directory_claim(struct restore *restore, struct error *err);
/* Notes, durably, a path that a failure or the next run must clear. */
bool directory_note(const struct restore *restore, const char *path, struct error *err);
/* Fails unless it is missing, or has nothing but lost+found. */
bool directory_is_empty(const char *path, struct error *err);
bool directory_publish(struct restore *restore, struct error *err);
/* Puts the directory and the tablespaces' locations back as they were found. */
bool directory_discard(struct restore *restore, struct error *err);
/* How much of an absolute path exists. What follows is the run's own, once it is made. */
size_t path_existing_length(const char *path);

/* tablespaces.c */
bool tablespaces_check_options(const struct invocation *call, struct error *err);
/* Chooses and claims the location of a tablespace, unless it has one. */
bool tablespace_place(struct restore *restore, uint32_t oid, const char *original,
                      struct error *err);
/* NULL unless it was placed. */
const struct tablespace *tablespace_find(const struct restore *restore, uint32_t oid);
bool tablespace_link(const char *data, uint32_t oid, const char *location, struct error *err);

/* space.c */
bool space_check(const struct restore *restore, struct error *err);

/* unpack.c */
bool unpack_place_tablespaces(struct restore *restore, struct error *err);
bool unpack_backup(struct restore *restore, struct error *err);

/* external.c: another tool's backup, which can be restored if it is a plain directory here. */
bool external_check(const Pmwal__Backup *backup, int *version, struct error *err);
bool external_place_tablespaces(struct restore *restore, struct error *err);
/* Without its tablespaces for OID 0. */
uint64_t external_size(const struct restore *restore, uint32_t oid);
bool external_copy(struct restore *restore, struct error *err);
/* Part of external_copy: else replay would start without the files of a tablespace in its map. */
bool external_check_links(const struct restore *restore, struct error *err);

/* configure.c */
/* Gives the directory its final configuration, and sets postgresql.auto.conf aside. */
bool configure_prepare(struct restore *restore, struct error *err);
bool configure_finish(const struct restore *restore, struct error *err);
/* The settings that pg_control records. */
void configure_print_recorded(const struct restore *restore, FILE *out);

/* replay.c */
bool replay_wal(struct restore *restore, struct error *err);
