/* Answers the requests that only read from an off-site copy: in place of a store, for a command
 * that was given --offsite, or for what a store has pruned. A process reads one remote at a time.
 */
#pragma once

#include "admin/request.h"
#include "offsite/view.h"
#include "store/inventory.h"

/* ---- offsite_answers.c ---- */

/* From here on the remote is this process's store. It is read with the first request. The strings
 * must last until offsite_answers_end, and the store's ID may be NULL. */
void offsite_answers_begin(const struct remote *remote, const char *store_id);
bool offsite_answers_all(void);
/* NULL until a request has been answered. */
const struct offsite_view *offsite_answers_view(void);
/* Any thread may call this. */
bool offsite_answer(const struct call *call, struct error *err);
/* Stops and removes all downloads, those of reading through too. No request may be under way. */
void offsite_answers_end(void);

/* Serves the call from this view, whatever the call's own store is. */
bool answer_from_view(struct offsite_view *view, const struct call *call, struct error *err);

/* ---- offsite_verify.c ---- */

bool verify_view(struct offsite_view *view, const struct call *call, struct error *err);

/* ---- read_through.c ---- */

/* Each does nothing unless the request has read_through, and the settings name a remote. A list
 * goes on without a remote that cannot be read, and says so in a Finding. */

/* For a handler that has failed with this error. It stands, unless the remote has the object. */
bool read_through_after_miss(const struct call *call, struct error *err);
/* Adds the remote's WAL that comes before the store's. */
bool read_through_inventory(const struct call *call, struct inventory *inventory,
                            struct error *err);
/* Sends the Span or Backup replies about backups that only the remote has. */
bool read_through_backups(const struct call *call, struct error *err);
void read_through_end(void);
