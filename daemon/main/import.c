/* The part of the rescan that must come before the receiver starts. */
#include "base/text.h"
#include "main/supervisor.h"

#define PROGRESS_LOG_INTERVAL (10 * NS_PER_S)

struct import {
    int64_t last_logged;
    bool interrupted;
};

static bool on_progress(void *context, uint64_t done, uint64_t total, struct error *err)
{
    struct import *import = context;
    import->interrupted = supervisor_stop_is_pending();
    if (monotonic_ns() - import->last_logged >= PROGRESS_LOG_INTERVAL) {
        struct short_text line;
        snprintf(line.text, sizeof(line.text), "checked %" PRIu64 " of %" PRIu64 " files", done,
                 total);
        log_message(LEVEL_INFO, "%s", line.text);
        supervisor_report_progress(line.text);
        import->last_logged = monotonic_ns();
    }
    return !import->interrupted || fail(err, "interrupted");
}

bool import_archive(struct store *store, bool *interrupted, struct error *err)
{
    struct import import = {.last_logged = monotonic_ns()};
    struct rescan_result result;
    bool imported = store_import(store, &(struct progress){on_progress, &import}, &result, err);
    *interrupted = !imported && import.interrupted;
    rescan_log(&result);
    return imported;
}
