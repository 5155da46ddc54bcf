/* Compares the remote with the ledger: it finds objects that are missing or changed, and those that
 * no head needs any more. Only audit_look does I/O on the remote, and it needs no ledger. */
#pragma once

#include "offsite/round.h"

struct audit {
    struct remote_objects named; /* by the ledger, before the look */
    uint64_t sequence;           /* of its head then */
    struct head_set heads;
    struct remote_objects listed;
    struct remote_objects bad; /* a size of 0 for one that is missing */
};

#define AUTO_AUDIT CLEANUP(audit_free)

bool audit_begin(struct audit *audit, const struct ledger *ledger, struct error *err);
/* Lists the store's objects, and downloads a sample. Each sample goes on from `turn`, and advances
 * it. */
bool audit_look(struct audit *audit, const struct remote *remote, const struct control *control,
                struct stage *stage, size_t *turn, struct error *err);
/* Takes bad objects out of the ledger, so that the next round sends them again. `damage` describes
 * the worst of them, if any, and `repairable` says whether the store still has its content.
 * ERROR_CONFLICT if another daemon writes this store's head. */
bool audit_repair(struct audit *audit, struct ledger *ledger, const struct backup_env *env,
                  const struct control *control, struct error *damage, bool *repairable,
                  struct error *err);
/* The listed objects that are not named, and that something later has replaced or outlived. */
bool audit_unneeded(const struct audit *audit, const struct ledger *ledger,
                    const struct expiry *expiry, struct remote_objects *unneeded,
                    struct error *err);
void audit_free(struct audit *audit);

/* ---- former_stores.c ---- */

/* ERROR_GAP if only other stores have backups in the remote, and their WAL ends before this store's
 * begins. */
bool check_continues(const struct ledger *ledger, struct error *err);
/* Whether another store has been silent for longer than anything is kept. */
bool head_is_outlived(const Pmwal__OffsiteHead *other, const struct ledger *ledger,
                      const struct expiry *expiry);
/* Deletes its head, and then its objects. */
bool remove_outlived_store(const struct remote *remote, const char *store_id, struct error *err);
