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

/* The last argument of "patroni FILE", perhaps after an interpreter and its option; or NULL. Each
 * word of the command line is terminated. */
const char *patroni_file_argument(const char *line, size_t size);
/* False unless the file can be read, and is YAML. */
bool patroni_read_node(const char *path, struct patroni_node *node);
/* Adds those of this cluster whose files this user may read. */
void patroni_find_nodes(uint64_t system_id, struct patroni_nodes *nodes);
