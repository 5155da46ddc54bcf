/* The main thread's loop: signals, and systemd's readiness, status line and watchdog.
 * Outside systemd the notifications do nothing. */
#pragma once

#include "main/internal.h"

/* Call it before starting any thread: it takes over the signals for all of them. A child process
 * must therefore be given an empty signal mask, and SIGPIPE's default action. */
bool supervisor_open(struct daemon *daemon, const struct settings_source *source,
                     struct supervisor **supervisor, struct error *err);
/* Says that the daemon is ready, and returns the exit code once it should stop. */
int supervisor_run(struct supervisor *supervisor);
/* Any thread may call this. The first code counts. */
void supervisor_exit(struct supervisor *supervisor, int code);
/* Whether SIGINT or SIGTERM has come, for a start that has yet to reach supervisor_run. */
bool supervisor_stop_is_pending(void);
/* Tells systemd that a long start is under way, so that it keeps waiting. */
void supervisor_report_progress(const char *text);
/* Tells systemd why the daemon could not start. */
void supervisor_report_failure(const struct error *err);
void supervisor_close(struct supervisor **supervisor);
