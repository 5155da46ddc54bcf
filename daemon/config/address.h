/* An address, written as host:port. */
#pragma once

#include <netdb.h>

#include "util/error.h"

struct address {
    char host[256]; /* empty for every interface, which is written "*" or left out */
    char port[6];
};

/* An IPv6 host stands in brackets. */
bool address_parse(const char *text, struct address *address, struct error *err);
/* A server's host or socket directory, whose port is empty if it is left out. */
bool server_address_parse(const char *text, struct address *address, struct error *err);

/* Whether a numeric address is a loopback one. */
bool host_is_loopback(const char *address);
/* Takes "host:port" apart. The port lies in the same buffer, and is NULL if there is none. */
char *split_server(const char *server, char host[NI_MAXHOST]);
