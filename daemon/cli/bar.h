/* A progress bar on standard error, for a terminal. */
#pragma once

#include "util/base.h"
#include "util/error.h"

/* Replaces the last one. The text follows the percentage. */
void bar_draw(uint64_t done, uint64_t total, const char *format, ...) PRINTF_LIKE(3);
void bar_erase(void);
