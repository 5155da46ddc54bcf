/* The syntax of one line of a settings file, which is that of postgresql.conf. */
#pragma once

#include <stdio.h>

#include "util/error.h"

struct assignment {
    const char *name; /* NULL for a blank line or a comment */
    const char *value;
};

/* Takes a line without its ending, and rewrites it in place to hold the name and the value.
 * No message repeats the value, which may be a password. */
bool syntax_parse_line(char *line, struct assignment *assignment, struct error *err);
/* Writes a line that parses back to this name and value. NULL is an empty value. */
void syntax_write_line(FILE *out, const char *name, const char *value);

/* Whether include_dir takes a file of this name. */
bool is_conf_name(const char *name);
