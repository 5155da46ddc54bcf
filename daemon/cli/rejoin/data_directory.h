/* The data directory of a server that is not running. It becomes the working directory, so all of
 * rejoin names its files by relative paths. */
#pragma once

#include "cli/programs.h"
#include "wal/history.h"

#define NEW_BASE_BACKUP "Make the standby from a new base backup."

enum cluster_state {
    STATE_SHUT_DOWN,
    STATE_CRASHED,
    STATE_SHUT_DOWN_IN_RECOVERY,
    STATE_IN_RECOVERY, /* a standby that crashed, or what pg_rewind leaves */
};

struct data_directory {
    struct path path;
    const char *given_bindir; /* these two are the caller's: absolute, or NULL to search */
    const char *given_config_file;
    struct path config_file; /* empty if none was found */
    struct programs programs;
    int lock_fd;

    /* From pg_control, which is read on inspection and again after crash recovery. */
    struct cluster_identity cluster;
    enum cluster_state state;
    uint32_t timeline;
    lsn_t checkpoint;
    lsn_t min_recovery_point;
    bool logs_hints;
    bool has_checksums;
};

/* Acts as its owner from here on, keeps other runs out, and refuses a running server. */
bool data_directory_open(const char *path, struct data_directory *data, struct error *err);
/* Finds the programs and config_file, and reads the control file. The server's postmaster.opts is
 * in the named directory. */
bool data_directory_inspect(struct data_directory *data, const char *own_files, struct error *err);
/* Looks for config_file again, once the server's own files are back. */
void data_directory_find_config(struct data_directory *data);
bool data_directory_history(const struct data_directory *data, struct wal_history *history,
                            struct error *err);
/* The value that the server would start with. The caller frees it. */
bool data_directory_setting(const struct data_directory *data, const char *name, char **value,
                            struct error *err);
/* Runs crash recovery without opening the server to clients, and shuts it down. It goes by the
 * server's own WAL alone, and keeps any marker of direct commit. */
bool data_directory_recover(struct data_directory *data, struct error *err);
/* For a standby, which gets the rest of its WAL from the primary. */
bool data_directory_forget_direct_commit(struct error *err);

/* A slot's restart_lsn as of the last checkpoint; 0 if there is no such slot. */
lsn_t data_directory_slot_position(const char *slot);
bool data_directory_drop_slot(const char *slot, struct error *err);
