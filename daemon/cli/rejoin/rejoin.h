/* Makes a former primary a standby of the current one.
 *
 * 1. check      nothing has changed yet, so what can be refused is refused here
 * 2. recover    a line in postgresql.auto.conf keeps the server from starting
 * 3. save       the server's own files and its WAL beyond the switchpoint go to the work directory
 * 4. rewind     a marker that pg_rewind leaves alone keeps the server from starting
 * 5. configure  the own files come back, then standby.signal, and only then does the marker go
 *
 * A run that finds the marker goes on at step 4. Any other starts again. */
#pragma once

#include "cli/rejoin/data_directory.h"
#include "client/group.h"
#include "walreceiver/connection.h"

struct rejoin {
    /* From the command line. Paths are absolute. Only settings and restore_command are always set.
     */
    const struct settings *settings;
    const char *restore_command; /* pmwal's */
    const char *primary_option;
    const char *source_option;
    const char *work_parent;
    bool discard_commits;

    struct group daemons; /* each reply is a status */

    struct data_directory data;
    struct wal_history own_history;
    struct path work;

    struct connection primary;
    char *primary_conninfo; /* names just the host that answered */
    struct wal_history primary_history;
    lsn_t switchpoint; /* where the two histories part */
    lsn_t own_end;     /* of the directory's last record, up to the switchpoint; 0 if unknown */
};

/* Reports its progress on standard output. The daemons have been asked, and the directory is open.
 */
bool rejoin_run(struct rejoin *rejoin, struct error *err);

/* ---- primary.c ---- */

/* Fetches each daemon's status. One must answer. */
bool rejoin_ask_daemons(struct rejoin *rejoin, struct error *err);
/* Connects, and refuses a server that is not this cluster's current primary. */
bool rejoin_find_primary(struct rejoin *rejoin, struct error *err);
/* Runs restore_command as the standby will. The file goes to RESTORED_FILE. */
bool rejoin_restore(const struct rejoin *rejoin, const char *name, struct error *err);
#define RESTORED_FILE "pg_wal/RECOVERYREJOIN"
/* The standby's primary_conninfo. */
const char *rejoin_source(const struct rejoin *rejoin);
/* Makes sure that the primary's control file, by which pg_rewind goes, has its timeline. */
bool rejoin_checkpoint_primary(struct rejoin *rejoin, struct error *err);

/* ---- own_wal.c ---- */

/* Sets own_end, by reading on from the latest checkpoint. */
bool rejoin_find_own_end(struct rejoin *rejoin, struct error *err);
/* Whether it is a crashed primary whose WAL ends before the switchpoint, as under direct commit.
 * Crash recovery would write a checkpoint there, which is not in the cluster's history. */
bool rejoin_crashed_short(const struct rejoin *rejoin);
/* Whether the patched pg_rewind would go back to a crash before the switchpoint. */
bool rejoin_resumed_short(const struct rejoin *rejoin);
/* Refuses if the rewind would undo a commit that may have been acknowledged. */
bool rejoin_check_commits(struct rejoin *rejoin, struct error *err);
/* Refuses a directory that went another way before the switchpoint, which pg_rewind cannot see. */
bool rejoin_check_ancestry(const struct rejoin *rejoin, struct error *err);

/* ---- own_files.c ---- */

/* Finds the work directory's name. With `create`, it also makes it, empty. */
bool work_open(struct rejoin *rejoin, bool create, struct error *err);
bool work_save(const struct rejoin *rejoin, struct error *err);
/* Leaves none of the files that are a server's own, whichever server's they are. */
bool own_files_remove(struct error *err);
bool own_files_put_back(const struct rejoin *rejoin, struct error *err);
/* Undoes what an interrupted pg_rewind did to the WAL that the next one reads. */
bool own_wal_put_back(const struct rejoin *rejoin, struct error *err);
/* The same for the control file, which version 13 overwrites early. */
bool own_control_file_put_back(const struct rejoin *rejoin, struct error *err);
bool work_remove(const struct rejoin *rejoin, struct error *err);

/* ---- configure.c ---- */

/* Keeps the server from starting, though not in single-user mode. */
bool configure_no_start(struct error *err);
/* A configuration with nothing but the restore_command for pg_rewind. */
bool configure_for_rewind(const struct rejoin *rejoin, struct error *err);
/* Writes standby.signal and a standby's settings, drops pmwal's slots, and lets it start. */
bool configure_standby(struct rejoin *rejoin, struct error *err);
