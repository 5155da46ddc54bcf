/* PostgreSQL's synchronous_standby_names, and when a primary can no longer satisfy it. Pure. */
#pragma once

#include "util/base.h"
#include "util/error.h"

#define QUORUM_NAMES_MAX 64
#define QUORUM_NAME_SIZE 64 /* PostgreSQL's NAMEDATALEN */

struct quorum {
    bool any;      /* ANY and not FIRST, which changes whom a commit waits for but not how many */
    size_t needed; /* the acknowledgements that release a commit */
    size_t count;
    char names[QUORUM_NAMES_MAX][QUORUM_NAME_SIZE];
};

/* Empty text gives no names, of which one is needed. */
bool quorum_parse(const char *text, struct quorum *quorum, struct error *err);
/* One name as such a list must have it: in double quotes, unless it is a plain word. */
struct standby_spelling {
    char text[2 * QUORUM_NAME_SIZE + 2];
};
struct standby_spelling quorum_spell(const char *name);
bool quorum_names(const struct quorum *quorum, const char *name);
/* By name, or through "*". */
bool quorum_covers(const struct quorum *quorum, const char *name);
/* How many standbys it is meant for. Where several are needed, "*" stands for a spare too. */
size_t quorum_listed(const struct quorum *quorum);
/* Takes out a standby whose acknowledged WAL is accounted for. */
void quorum_remove(struct quorum *quorum, const char *name);
/* How many may still acknowledge: the names that are left, and at least the daemons that did not
 * answer. What "*" stands for cannot be known. */
size_t quorum_remaining(const struct quorum *quorum, size_t silent_daemons);
