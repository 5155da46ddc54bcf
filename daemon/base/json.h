/* JSON values that jansson does not make by itself. */
#pragma once

#include <jansson.h>

#include "wal/position.h"

/* A string of any bytes: what is not UTF-8 becomes U+FFFD. NULL gives null. */
json_t *json_text(const char *text);
/* "X/X". */
json_t *json_lsn(lsn_t lsn);
/* These give "" or 0 for what is absent or of another type. */
const char *json_text_at(const json_t *object, const char *key);
int64_t json_integer_at(const json_t *object, const char *key);
/* Prints the value on standard output, and releases it. */
void print_json(json_t *value);
