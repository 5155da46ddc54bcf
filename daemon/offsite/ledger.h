/* What a remote has of this store, as its daemon keeps track of it. A round changes the ledger
 * first, and the remote afterwards. So after a failure the ledger must be freed, and loaded again.
 * Callers take turns. */
#pragma once

#include "backup/record.h"
#include "offsite/fetch.h"
#include "store/contents.h"

struct ledger {
    Pmwal__OffsiteHead *head; /* the last that was written; NULL if none was */
    int next_copy;            /* which of the head's two copies is written next */
    int copies_due;           /* how many of them are out of date */
    bool unfamiliar;          /* the store does not remember writing the head it loaded */
    struct file_set files;
    struct remote_objects index; /* the parts that are in the remote, and up to date */
    ARRAY_OF(Pmwal__Backup *) backups;
    lsn_t kept;             /* retention has removed the WAL before it */
    struct head_set others; /* other stores' heads, as last seen */
};

/* `remembered` is the last head that the store wrote, or NULL. It stands in if the remote's is lost
 * or older. That, or a lost part of the index, is no failure, but is described in `damage`. */
bool ledger_load(struct ledger *ledger, const struct remote *remote, const struct control *control,
                 const Pmwal__OffsiteHead *remembered, const char *scratch, struct error *damage,
                 struct error *err);
void ledger_free(struct ledger *ledger);
/* Fails if one of the heads is another cluster's. */
bool check_one_cluster(const struct remote *remote, const struct head_set *heads,
                       const struct control *control, struct error *err);
/* Takes this store's out of the set. The caller releases its head. */
struct known_head head_set_take(struct head_set *heads, const struct control *control);

/* Copies the file, in place of any other of its name. */
bool ledger_put(struct ledger *ledger, const Pmwal__OffsiteFile *file, struct error *err);
void ledger_remove(struct ledger *ledger, struct wal_name name);
void ledger_remove_if(struct ledger *ledger, bool (*unwanted)(const void *context, struct wal_name),
                      const void *context);
void ledger_remove_timeline(struct ledger *ledger, uint32_t timeline);
bool ledger_put_backup(struct ledger *ledger, const Pmwal__Backup *backup, struct error *err);
/* NULL if there is none. */
Pmwal__Backup *ledger_backup(const struct ledger *ledger, const char *id);
void ledger_remove_backup(struct ledger *ledger, const char *id);
/* Every object that it names, sorted. */
bool ledger_objects(const struct ledger *ledger, struct remote_objects *objects, struct error *err);

/* Whether the head itself lists such a file, rather than the index. */
static inline bool is_listed_in_head(struct wal_name name)
{
    return name.kind == WAL_HISTORY || name.kind == WAL_PARTIAL;
}

/* The index lists files in parts. This gives the prefix of the name of the part for this file. */
struct short_text index_prefix(struct wal_name name);
/* The place in ledger->index of the part with this prefix. If there is none, the count. */
size_t ledger_find_index(const struct ledger *ledger, const char *prefix);
void ledger_forget_index(struct ledger *ledger, const char *prefix);
