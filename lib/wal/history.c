#include "wal/history.h"

#include <ctype.h>

#define BLANKS " \t\r"

/* A line is: the parent timeline, the position where it ended, and free text. */
static bool parse_line(const char *line, struct wal_branch *branch)
{
    char *after_number;
    const char *rest;
    if (!isdigit((unsigned char)*line))
        return false;
    unsigned long long timeline = strtoull(line, &after_number, 10);
    size_t blanks = strspn(after_number, BLANKS);
    branch->timeline = (uint32_t)timeline;
    return timeline <= UINT32_MAX && blanks > 0 &&
           lsn_parse(after_number + blanks, &branch->end, &rest) &&
           (*rest == '\0' || strchr(BLANKS, *rest));
}

bool wal_history_parse(uint32_t timeline, const char *text, size_t size,
                       struct wal_history *history, struct error *err)
{
    const size_t shortest_line = sizeof("1 0/0") - 1;
    AUTO_FREE char *copy = calloc(size + 1, 1);
    AUTO_FREE struct wal_branch *branches = calloc(size / shortest_line + 2, sizeof(*branches));
    if (!copy || !branches)
        return fail_memory(err);
    memcpy(copy, text, size);
    if (strlen(copy) != size)
        return fail_as(err, ERROR_DAMAGE, "the history of timeline %u is not text", timeline);

    size_t count = 0;
    struct wal_branch previous = {0};
    char *remaining = copy;
    for (size_t number = 1; remaining; number++) {
        const char *line = strsep(&remaining, "\n");
        line += strspn(line, BLANKS);
        if (*line == '\0' || *line == '#')
            continue;
        struct wal_branch branch = {.begin = previous.end};
        if (!parse_line(line, &branch) || branch.timeline <= previous.timeline ||
            branch.timeline >= timeline)
            return fail_as(err, ERROR_DAMAGE, "line %zu of the history of timeline %u is invalid",
                           number, timeline);
        branches[count++] = previous = branch;
    }
    branches[count++] = (struct wal_branch){timeline, previous.end, UINT64_MAX};

    /* Recovery to a point before its target timeline began leaves that ancestor with no WAL. */
    for (size_t i = count - 1; i > 0; i--) {
        branches[i - 1].end = branches[i].begin;
        branches[i - 1].begin = min_u64(branches[i - 1].begin, branches[i].begin);
    }
    *history = (struct wal_history){TAKE(branches), count};
    return true;
}

void wal_history_free(struct wal_history *history)
{
    free(history->branches);
    *history = (struct wal_history){0};
}

const struct wal_branch *wal_history_last(const struct wal_history *history)
{
    return &history->branches[history->count - 1];
}

const struct wal_branch *wal_history_find(const struct wal_history *history, uint32_t timeline)
{
    for (size_t i = 0; i < history->count; i++) {
        if (history->branches[i].timeline == timeline)
            return &history->branches[i];
    }
    return NULL;
}

const struct wal_branch *wal_history_at(const struct wal_history *history, lsn_t lsn)
{
    const struct wal_branch *branch = wal_history_last(history);
    while (branch->begin > lsn)
        branch--;
    return branch;
}

uint32_t wal_history_file_timeline(const struct wal_history *history,
                                   const struct cluster_identity *cluster, lsn_t lsn)
{
    return wal_history_at(history, segment_end(cluster, lsn) - 1)->timeline;
}

lsn_t wal_history_switchpoint(const struct wal_history *a, const struct wal_history *b)
{
    lsn_t lsn = 0;
    while (lsn != UINT64_MAX) {
        const struct wal_branch *in_a = wal_history_at(a, lsn);
        const struct wal_branch *in_b = wal_history_at(b, lsn);
        if (in_a->timeline != in_b->timeline)
            break;
        lsn = min_u64(in_a->end, in_b->end);
    }
    return lsn;
}
