/* For the commands that make one request, to one daemon. */
#pragma once

#include "cli/command.h"
#include "client/client.h"

/* Makes the request and shows its reply, which must be of this kind: as JSON under --json, else
 * with the function. Returns the exit code. */
int ask_and_show(const struct invocation *call, const Pmwal__Request *request,
                 Pmwal__Reply__KindCase kind, void (*show)(const Pmwal__Reply *reply));
/* The same, and the caller frees the reply. */
int ask_and_keep(const struct invocation *call, const Pmwal__Request *request,
                 Pmwal__Reply__KindCase kind, void (*show)(const Pmwal__Reply *reply),
                 Pmwal__Reply **reply);
