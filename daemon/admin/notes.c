#include "admin/notes.h"

#include <stdio.h>

static void add(struct note_list *list, const char *topic, const struct error *text)
{
    if (list->count == NOTES_MAX)
        return;
    struct note *note = &list->all[list->count];
    size_t length = strlen(text->message);
    bool punctuated = length > 0 && strchr(".?", text->message[length - 1]);
    const char *joint = !*text->hint ? "" : punctuated ? " " : ". ";
    snprintf(note->line, sizeof(note->line), "%s%s%s", text->message, joint, text->hint);
    note->parts = *text;
    pmwal__problem__init(&note->detail);
    note->detail.topic = (char *)topic;
    note->detail.message = note->parts.message;
    note->detail.hint = note->parts.hint;
    list->lines[list->count] = note->line;
    list->details[list->count++] = &note->detail;
}

void add_problem(struct notes *notes, const char *topic, const struct error *text)
{
    add(&notes->problems, topic, text);
}

void add_warning(struct notes *notes, const char *topic, const struct error *text)
{
    add(&notes->warnings, topic, text);
}

void notes_attach(struct notes *notes, Pmwal__Status *status)
{
    status->problems = notes->problems.lines;
    status->problem_notes = notes->problems.details;
    status->n_problems = status->n_problem_notes = notes->problems.count;
    status->warnings = notes->warnings.lines;
    status->warning_notes = notes->warnings.details;
    status->n_warnings = status->n_warning_notes = notes->warnings.count;
}
