/* For the commands that do the same on every daemon that is named, and need no agreement among
 * them. All are asked at once, and one that fails keeps no other from its turn. */
#pragma once

#include "cli/command.h"

/* The end of such a command's description. */
#define EACH_DESCRIPTION                                                                           \
    "\nWith `--server` repeated, it runs on each of those daemons, and fails if any fails."

struct task {
    /* Fills in the report, an empty object. With several daemons it runs in a thread for each. */
    bool (*run)(const struct task *task, struct client *client, json_t *report, struct error *err);
    /* Prints a report, unless --json does. May be NULL. */
    void (*show)(const struct task *task, const json_t *report);
    /* Whether a report should end in exit code 0. NULL if all do. */
    bool (*is_good)(const json_t *report);
    const struct invocation *call;
    const void *context;
};

/* Returns the exit code. */
int each_daemon(const struct task *task);
/* The task of one request, whose reply is the report. */
int each_ask(const struct invocation *call, const Pmwal__Request *request,
             Pmwal__Reply__KindCase kind, void (*show)(const struct task *, const json_t *));
/* The task of a request without a reply. For each success it prints the line. */
int each_confirm(const struct invocation *call, const Pmwal__Request *request, const char *format,
                 ...) PRINTF_LIKE(3);
