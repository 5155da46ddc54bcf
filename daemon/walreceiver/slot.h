/* pmwal's own slot on the server that it streams from. */
#pragma once

#include "walreceiver/queries.h"

/* Makes sure of a slot that keeps WAL. For an empty store, it says from where. */
bool slot_prepare(struct connection *conn, const char *slot, const struct server_facts *server,
                  bool empty_store, lsn_t *kept, struct error *err);
/* Starts a COPY through the slot, which it creates if that is missing or invalidated. */
bool slot_start_copy(struct connection *conn, struct copy_request request, struct error *err);
/* Connects by itself. It fails if the only server that it can reach is of another cluster. */
bool slot_drop_on_primary(struct cluster_identity cluster, const struct settings *settings,
                          const struct conninfo_overrides *overrides, struct error *err);
/* Connects by itself, to the first host. It leaves the slot if that server has been promoted. */
bool slot_drop_on_standby(struct cluster_identity cluster, const struct settings *settings,
                          const struct conninfo_overrides *overrides, int interrupt_fd,
                          struct error *err);
