/* A store is one cluster's WAL: a ring for the newest, an archive for the rest, and a control file.
 *
 *     DIR/                  the archive, under PostgreSQL's file names
 *     DIR/pmwal/            control, catalog, lock and, by default, ring
 *     DIR/pmwal/set-aside/  files that lost a conflict; never served, never deleted
 *
 * Any thread may call the functions here, but a read-only store belongs to one thread.
 * store/writer.h has those of the ring's one writer. */
#pragma once

#include "archive/archive.h"
#include "store/control.h"
#include "wal/history.h"

/* How long to keep trying while store_open fails with ERROR_BUSY. */
#define STORE_WAIT_MAX (300 * NS_PER_S)

enum store_mode {
    STORE_CREATE,    /* the daemon: creates what is missing, and moves the ring as configured */
    STORE_MODIFY,    /* an offline command: takes the lock, and leaves the ring where it is */
    STORE_READ_ONLY, /* takes no lock and changes nothing, so it works beside the daemon */
};

/* Stands in for the files of a read-only store that has only their catalog. */
struct file_supply {
    bool (*open)(void *context, const struct archive_file *file, struct archive_reader **reader,
                 struct error *err);
    void *context;
};

struct store_options {
    const char *directory;
    enum store_mode mode;
    bool stream;             /* whether the store needs a ring */
    const char *ring_path;   /* NULL or empty: inside the store */
    const char *mirror_path; /* NULL or empty: no mirror */
    uint64_t ring_size;
    enum persist persist;
    struct compression compression;
    /* Give up a ring that is lost, and sectors of it that cannot be read. Only for skip-gap. */
    bool salvage;
    /* Told of what the store did unasked and the operator should know. May be NULL. */
    void (*notice)(const struct error *what);
    const struct file_supply *supply; /* NULL unless its files are elsewhere */
};

struct store_status {
    struct control control; /* control.owner.cluster is the cluster's */
    struct ring_view ring;  /* empty, on timeline 0, if no ring has held WAL */
    uint64_t ring_capacity;
    struct ring_paths ring_paths;
    enum persist persist; /* PERSIST_AUTO if no medium is open for writing */
    const char *warning;  /* why acknowledged WAL would not survive a power cut, or NULL */
    bool end_unknown;     /* the ring has yet to be recovered, and shows only its recorded end */
    bool salvaged;        /* skip-gap's opening has repaired sectors, or given them up */
    bool cut_short;       /* a recovery has ended the ring's WAL at damage */
    bool ring_given_up;   /* the ring was lost, and this opening has gone on without it */
    struct archive_totals archive;
};

/* Whether no ring of the store has held WAL. */
static inline bool store_is_new(const struct store_status *status)
{
    return status->ring.timeline == 0 && status->control.former_end.timeline == 0;
}

struct store;
#define AUTO_STORE CLEANUP(store_close)

/* If a streaming daemon's ring cannot be recovered, its store opens all the same. Until
 * store_attach has recovered the ring, all that depends on the end of WAL then fails. */
bool store_open(const struct store_options *options, struct store **store, struct error *err);
void store_close(struct store **store);
bool store_is_supplied(const struct store *store);

/* Only a read-only store does I/O for this, and can fail. */
bool store_status(struct store *store, struct store_status *status, struct error *err);
/* The segment size is 0 until the first WAL arrives. */
struct cluster_identity store_cluster(struct store *store);
/* See archive/reserve.h. After a failure it is tried again for each new file. */
bool store_keep_reserve(struct store *store, struct error *err);
void store_set_compression(struct store *store, struct compression compression);
/* Durably sets a field of the control file from a variable of the same type. */
#define store_record(store, field, variable, err)                                                  \
    store_amend(store, offsetof(struct control, field), &(variable),                               \
                sizeof(((struct control *)NULL)->field), err)
bool store_amend(struct store *store, size_t offset, const void *value, size_t size,
                 struct error *err);
/* The same for a change that depends on what is there. If it fails, nothing is stored. */
typedef bool control_change(struct control *control, void *context, struct error *err);
bool store_change_control(struct store *store, control_change *change, void *context,
                          struct error *err);

/* The newest timeline with WAL, and where that ends. Pushed segments count, even beyond a gap,
 * unless their timeline leaves out WAL that was streamed. */
struct store_wal_end {
    uint32_t timeline; /* 0 if the store has no WAL */
    lsn_t end;
};

bool store_wal_end(struct store *store, struct store_wal_end *end, struct error *err);
/* The same without the unflushed tail: what a standby may have. */
bool store_flushed_end(struct store *store, struct store_wal_end *end, struct error *err);

/* A timeline's ancestry. Without a history file, that is the timeline alone. */
bool store_history(struct store *store, uint32_t timeline, struct wal_history *history,
                   struct error *err);

/* Moves at most one segment from the ring to the archive, and says whether it did. */
bool store_drain(struct store *store, bool *progress, struct error *err);
bool store_drain_all(struct store *store, struct error *err);
/* Has the ring checked and repaired before its next write. */
void store_suspect_ring(struct store *store);
/* It takes no lock. */
enum ring_phase store_ring_phase(const struct store *store);
/* The ring's base, or 0. It never waits for a disk. */
lsn_t store_drained_position(const struct store *store);

/* ---- archive-push ---- */

/* A file of this size whose first length bytes have this digest is already stored. */
struct store_copy {
    uint64_t size; /* 0 if the store has no sound, finished copy */
    uint64_t length;
    uint64_t digest;
};

/* Lets a client skip sending what the stream has delivered. */
bool store_find_copy(struct store *store, struct wal_name name, struct store_copy *copy,
                     struct error *err);
/* Succeeds once the file is checked and durable, or is found to be what a standby has left over of
 * a switchpoint's segment, or is malformed where nothing is at stake and has been set aside. Any
 * other malformed file is ERROR_DAMAGE. It may fail before it has read the source.
 * live_timeline is that of a primary that is streaming now, else 0: files of later timelines then
 * are foreign, and are set aside with ERROR_CONFLICT. */
bool store_push(struct store *store, struct wal_name name, const struct byte_source *source,
                uint32_t live_timeline, struct error *err);

/* ---- archive-get ---- */

struct store_file_info {
    uint64_t size;   /* a segment always has its full size */
    uint64_t length; /* an unfinished segment is zero from here on */
    bool finished;
};

/* How many of its bytes are not padding that a read makes up. */
static inline uint64_t store_file_held(const struct store_file_info *info)
{
    return info->finished ? info->size : info->length;
}

struct store_file;
#define AUTO_STORE_FILE CLEANUP(store_file_close)

/* Opens the best checked copy of a file, wherever it is. ERROR_ABSENT only if it is known not to
 * exist; ERROR_GAP if later WAL descends from it, or from the part of it that is missing;
 * ERROR_DAMAGE if it is damaged, or another loss cuts it short. */
bool store_get(struct store *store, struct wal_name name, struct store_file **file,
               struct error *err);
/* The same without the unflushed tail. An unfinished segment may then end inside a record. */
bool store_get_flushed(struct store *store, struct wal_name name, struct store_file **file,
                       struct error *err);
/* Whether the store can give the whole file, and the primary has flushed all of it. */
bool store_has_finished(struct store *store, struct wal_name name);
struct store_file_info store_file_info(const struct store_file *file);
/* When it was archived, in seconds since 1970, or 0 if it is in the ring. */
int64_t store_file_time(const struct store_file *file);
/* The digest of a finished file as it lies in the archive. 0 for any other. */
uint64_t store_file_digest(const struct store_file *file);
/* The same for the file that store_get would open now, if any, without reading it. */
bool store_get_digest(struct store *store, struct wal_name name, uint64_t *digest,
                      struct error *err);
/* Reads the next bytes, and follows a segment that moves from the ring to the archive. */
bool store_file_read(struct store_file *file, void *data, size_t size, struct error *err);
bool store_file_skip(struct store_file *file, uint64_t size, struct error *err);
/* A source of the next bytes. */
struct byte_source store_file_source(struct store_file *file, uint64_t size);
void store_file_close(struct store_file **file);
