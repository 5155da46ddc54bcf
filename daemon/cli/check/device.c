/* The health of the persistent memory under the ring. */
#include "cli/check/check.h"
#include "client/status.h"

static void check_bad_blocks(struct findings *findings, const Pmwal__Device *device, bool running)
{
    if (device->bad_blocks == 0) {
        found(findings, "device", SEVERITY_OK, "\"%s\" has no bad blocks", device->path);
    } else if (device->bad_blocks < 0) {
        found(findings, "device", SEVERITY_NOTE, "whether \"%s\" has bad blocks is unknown",
              device->path);
        fix_by(findings, "Watch \"ndctl list --media-errors\" as root. pmwal can read the list "
                         "itself for a DAX file system on a whole namespace.");
    } else if (!running) {
        found(findings, "device", SEVERITY_CRITICAL, "\"%s\" has bad blocks", device->path);
        fix_by(findings, "Start pmwal, which clears them and repairs the ring.");
    }
    if (device->cleared_blocks > 0) {
        found(findings, "device", SEVERITY_WARNING,
              "bad blocks cleared in \"%s\" since pmwal started: %" PRId64, device->path,
              device->cleared_blocks);
        fix_by(findings, "Look at the DIMMs with \"ndctl list -DH\", and replace a failing one. "
                         "A restart of pmwal resets the count.");
    }
}

static void check_device(struct findings *findings, const Pmwal__Device *device, bool running)
{
    check_bad_blocks(findings, device, running);
    if (device->unsafe_shutdowns < 0) {
        found(findings, "device", SEVERITY_NOTE,
              "the unsafe shutdowns of \"%s\" are unknown, so one would go unnoticed",
              device->path);
        fix_by(findings, "Set mirror_ring_path to a file on a disk, to be safe from them.");
    }
    if (device->local_cpus == 0) {
        found(findings, "device", SEVERITY_NOTE,
              "\"%s\" is on NUMA node %" PRId64 ", where pmwal may use no CPU", device->path,
              device->numa_node);
        fix_by(findings, "For faster commits, add one of that node's CPUs to CPUAffinity=.");
    }
}

/* A running daemon reports bad blocks and an end in doubt among its own problems. */
void check_devices(struct findings *findings, const Pmwal__Status *status)
{
    bool running = !status_is_stopped(status);
    if (status->end_in_doubt && !running) {
        found(findings, "device", SEVERITY_CRITICAL,
              "after an unsafe shutdown of the ring's device, acknowledged commits may be missing");
        fix_by(findings, "Start pmwal, which fetches them from the primary.");
    }
    for (size_t i = 0; i < status->n_devices; i++)
        check_device(findings, status->devices[i], running);
}
