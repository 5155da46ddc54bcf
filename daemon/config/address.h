/* An address to listen on, written as host:port. */
#pragma once

#include "util/error.h"

struct address {
    char host[256]; /* empty for every interface, which is written "*" or left out */
    char port[6];
};

/* An IPv6 host stands in brackets. */
bool address_parse(const char *text, struct address *address, struct error *err);
