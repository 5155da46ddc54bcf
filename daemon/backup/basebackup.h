/* Finds pg_basebackup, runs it, and follows what it says. */
#pragma once

#include "archive/codec.h"
#include "base/text.h"

struct basebackup_program {
    struct path path;
    int version;
};

/* With a directory, which may be empty, only that one's. The daemon will run the program, so one
 * from a client's directory must be root's or the daemon's own. */
bool basebackup_find(int server_version, const char *directory, bool from_client,
                     struct basebackup_program *program, struct error *err);
/* The nearest that this version can do. */
struct compression basebackup_compression(const struct basebackup_program *program,
                                          struct compression wanted);

struct basebackup_order {
    const char *conninfo;
    const char *password; /* may be empty */
    const char *directory;
    const char *label;
    const char *parent_manifest; /* NULL for a full backup */
    struct compression compression;
    bool spread_checkpoint;
    uint64_t file_size_max; /* UINT64_MAX for none */
};

struct basebackup {
    pid_t pid; /* 0 once it has ended */
    int fd;
    bool copying;   /* the checkpoint is over */
    bool too_large; /* it has failed at file_size_max */
    uint64_t done_bytes;
    uint64_t total_bytes;
    char warning[512]; /* the server's latest; the caller may empty it */

    char line[1024];
    size_t line_length;
    char messages[700];
};

#define BASEBACKUP_INIT                                                                            \
    {                                                                                              \
        .fd = -1                                                                                   \
    }
#define AUTO_BASEBACKUP CLEANUP(basebackup_end)

/* It writes tar files and a manifest, and syncs nothing. */
bool basebackup_start(const struct basebackup_program *program,
                      const struct basebackup_order *order, struct basebackup *run,
                      struct error *err);
/* Takes in what it has said, waiting for that at most this long. Fails if the program has. */
bool basebackup_follow(struct basebackup *run, int timeout_ms, struct error *err);
/* After a failure: whether it was built without the method of compression. */
bool basebackup_lacked_compression(const struct basebackup *run);
/* Kills it if it still runs. */
void basebackup_end(struct basebackup *run);
