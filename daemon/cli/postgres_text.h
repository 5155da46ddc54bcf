/* Text that PostgreSQL's programs print, and text that its server reads. */
#pragma once

#include <stdio.h>

#include "util/base.h"

/* What follows a label in pg_controldata's output, up to the end of all of it. Empty if absent. */
const char *control_field(const char *output, const char *label);
uint64_t control_number(const char *output, const char *label);
bool control_is(const char *output, const char *label, const char *value);

/* One line of postgresql.conf. */
void print_setting(FILE *out, const char *name, const char *value);
