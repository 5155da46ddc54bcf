/* libpq connection strings, handled so that no password shows. */
#pragma once

#include <libpq-fe.h>
#include <stdio.h>

#include "util/base.h"
#include "util/error.h"
#include "util/file.h"

/* What the command line adds to primary_conninfo. Each may be NULL. */
struct conninfo_overrides {
    const char *host;
    const char *port;
    const char *user;
    const char *password;
};

bool conninfo_check(const char *text, struct error *err);
/* Whether the text, valid or not, may hold a password. */
bool conninfo_may_be_secret(const char *text);
/* The same connection as keywords and values, without its secrets. The overrides may be NULL. The
 * caller frees it. */
char *conninfo_without_secrets(const char *text, const struct conninfo_overrides *overrides);
/* The same with its secrets, and another host or port; either may be NULL. The caller frees it. */
char *conninfo_moved(const char *text, const char *host, const char *port);
/* The same with a server put before those that it, its service file or the environment names. */
char *conninfo_with_first_host(const char *text, const char *host, const char *port);
/* An object that never connects, to which libpq has applied the environment, the service file and
 * the password file. Its sslmode means nothing. The caller finishes it. */
PGconn *conninfo_resolve(const char *text);
/* The options of such an object. NULL if memory is short. */
PQconninfoOption *conninfo_resolved_options(const char *text);
void conninfo_free_options(PQconninfoOption **options);
#define AUTO_OPTIONS CLEANUP(conninfo_free_options)
/* Adds to a connection string that is being written. */
void conninfo_write_pair(FILE *out, const char *keyword, const char *value);
/* Empty if it is not set. */
const char *conninfo_option(const PQconninfoOption *options, const char *keyword);
/* NULL if the text does not set it. The caller frees it. */
char *conninfo_value(const char *text, const char *keyword);
/* The database for an ordinary connection: the one that the text names, or else "postgres". */
struct path conninfo_database(const char *text);

/* ---- A daemon, as --server and peers name it: the text may be a bare host name ---- */

#define DAEMON_DEFAULT_PORT "5480"

struct daemon_label {
    char text[128];
};

bool conninfo_is_bare_host(const char *server);
/* The connection string for libpq, whose port defaults to pmwal's. The caller frees it. */
char *conninfo_of_daemon(const char *server);
/* "host:port", for messages. It never holds a password. */
struct daemon_label conninfo_label(const char *server);
