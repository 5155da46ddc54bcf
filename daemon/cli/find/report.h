/* Prints what find has found, as it goes, so that memory does not grow with it. */
#pragma once

#include "base/json.h"
#include "cli/find/drops.h"
#include "cli/moment.h"

struct report {
    bool json;
    uint32_t timeline;
    bool names_timeline;        /* the store has several */
    const struct moment *since; /* each may be NULL */
    const struct moment *until;
    bool only_drops;

    uint64_t commits;
    json_t *holes;
};

void report_begin(struct report *report);
void report_commit(struct report *report, const struct commit *commit, const struct drops *drops);
/* WAL that could not be read. One warning stands for a run of segments. */
void report_hole(struct report *report, lsn_t from, lsn_t to, const struct error *why);
/* Fails, once all is printed, if there was a hole. */
bool report_end(struct report *report, struct error *err);
