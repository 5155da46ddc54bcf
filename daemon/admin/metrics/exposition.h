/* A status in Prometheus's text format. */
#pragma once

#include <stdio.h>

#include "pmwal.pb-c.h"

void metrics_write(FILE *out, const Pmwal__Status *status);
/* A row of a Markdown table for each metric. */
void metrics_describe(FILE *out);
