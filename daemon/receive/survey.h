/* Questions to a server, over a replication link. None of them sends an acknowledgement. */
#pragma once

#include "receive/link.h"
#include "receive/plan.h"

#define AUTO_FACTS CLEANUP(survey_free)

bool survey_server(struct link *link, struct server_facts *facts, struct error *err);
void survey_free(struct server_facts *facts);
/* The text lives in the result. */
bool survey_history(struct link *link, uint32_t timeline, PGresult **result, const char **text,
                    size_t *size, struct error *err);
/* Starts a COPY of WAL. The slot may be empty. */
bool survey_start(struct link *link, const char *slot, uint32_t timeline, lsn_t lsn,
                  struct error *err);
/* Fetches a range of WAL. ERROR_ABSENT if the server has removed it. */
bool survey_wal(struct link *link, uint32_t timeline, lsn_t lsn, char *wal, size_t size,
                struct error *err);
/* The start of the oldest segment that the server still has. */
bool survey_oldest(struct link *link, const struct server_facts *facts, lsn_t *oldest,
                   struct error *err);
/* The end of the first run of missing segments from a position on, or 0. survey_oldest may step
 * over such a hole, which only a removal by hand leaves. */
bool survey_past_hole(struct link *link, const struct server_facts *facts, lsn_t from, lsn_t *past,
                      struct error *err);
