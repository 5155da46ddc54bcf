/* Questions to a server, over a replication link. None of them sends an acknowledgement. */
#pragma once

#include "walreceiver/connection.h"
#include "walreceiver/plan.h"

#define AUTO_FACTS CLEANUP(survey_free)

bool survey_server(struct connection *conn, struct server_facts *facts, struct error *err);
void survey_free(struct server_facts *facts);
/* The text lives in the result. */
bool survey_history(struct connection *conn, uint32_t timeline, PGresult **result,
                    const char **text, size_t *size, struct error *err);
/* Starts a COPY of WAL. The slot may be empty. */
bool survey_start(struct connection *conn, const char *slot, uint32_t timeline, lsn_t lsn,
                  struct error *err);
/* Fetches a range of WAL. ERROR_ABSENT if the server has removed it. */
bool survey_wal(struct connection *conn, uint32_t timeline, lsn_t lsn, char *wal, size_t size,
                struct error *err);
/* The start of the oldest segment that the server still has. */
bool survey_oldest(struct connection *conn, const struct server_facts *facts, lsn_t *oldest,
                   struct error *err);
/* The end of the first run of missing segments from a position on, or 0. survey_oldest may step
 * over such a hole, which only a removal by hand leaves. */
bool survey_past_hole(struct connection *conn, const struct server_facts *facts, lsn_t from,
                      lsn_t *past, struct error *err);
