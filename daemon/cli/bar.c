#include "cli/bar.h"

#include <stdarg.h>
#include <stdio.h>

#define WIDTH 30
#define ERASE_LINE "\r\033[K"

void bar_draw(uint64_t done, uint64_t total, const char *format, ...)
{
    static const char full[WIDTH + 1] = "##############################";
    double part = (double)min_u64(done, total) / (double)max_u64(total, 1);
    char text[128];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    fprintf(stderr, ERASE_LINE "[%-*.*s] %3d%%  %s", WIDTH, (int)(WIDTH * part), full,
            (int)(100 * part), text);
}

void bar_erase(void)
{
    fputs(ERASE_LINE, stderr);
}
