#include "cli/restore/meter.h"

#include "base/text.h"
#include "cli/bar.h"
#include "util/file.h"

#define DRAW_INTERVAL (100 * NS_PER_MS)
#define LINE_INTERVAL (60 * NS_PER_S)

void meter_show(struct meter *meter, const char *task, uint64_t done_bytes, uint64_t total_bytes)
{
    int64_t now = monotonic_ns();
    bool first = meter->last_time == 0;
    if (!first && now - meter->last_time < (meter->drawn ? DRAW_INTERVAL : LINE_INTERVAL))
        return;
    struct path text = path_format("%s: %s of %s", task, format_size(done_bytes).text,
                                   format_size(total_bytes).text);
    meter->last_time = now;
    meter->drawn = isatty(STDERR_FILENO);
    if (meter->drawn)
        bar_draw(done_bytes, total_bytes, "%s", text.text);
    else if (!first)
        fprintf(stderr, "%s\n", text.text);
}

void meter_erase(struct meter *meter)
{
    if (meter->drawn)
        bar_erase();
    *meter = (struct meter){0};
}
