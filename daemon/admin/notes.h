/* The problems and warnings of a status. `pmwal check` reports each under its topic. */
#pragma once

#include "base/problems.h"
#include "pmwal.pb-c.h"
#include "store/control.h"

#define NOTES_MAX (TOPIC_COUNT + LOST_RANGES_MAX + ABANDONED_TAILS_MAX + 24)

struct note {
    Pmwal__Problem detail;
    struct error parts;
    char line[sizeof(struct error)]; /* the message and the hint */
};

struct note_list {
    struct note all[NOTES_MAX];
    char *lines[NOTES_MAX];
    Pmwal__Problem *details[NOTES_MAX];
    size_t count;
};

/* It starts as zeros. */
struct notes {
    struct note_list problems;
    struct note_list warnings;
};

/* These copy the text, but not the topic. */
void add_problem(struct notes *notes, const char *topic, const struct error *text);
/* For what is unsafe, but stops nothing. */
void add_warning(struct notes *notes, const char *topic, const struct error *text);
/* The status then points into the notes. */
void notes_attach(struct notes *notes, Pmwal__Status *status);
