/* The Patroni processes on this host, and what their own configuration files say. */
#pragma once

#include "util/array.h"
#include "util/file.h"

struct patroni_node {
    struct path name;
    struct path data;
    bool has_hook; /* if so, it overrides the dynamic configuration's, even if it is empty */
    struct path hook;
};

struct patroni_nodes {
    ARRAY_MEMBERS(struct patroni_node);
};

/* Adds those of this cluster whose files this user may read. */
void patroni_find_nodes(uint64_t system_id, struct patroni_nodes *nodes);
