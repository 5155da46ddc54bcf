/* Shows test_validator.py what the validator makes of some WAL.
 *
 *   check_wal TIMELINE START PIECE FILE
 *
 * FILE holds WAL from the segment at START on, which is fed in pieces of PIECE bytes. Each time
 * that the mark moves, this prints the bytes' end, the mark's end and its record's start. If the
 * WAL is invalid, the reason goes to standard error. */
#include <fcntl.h>
#include <stdio.h>

#include "util/file.h"
#include "wal/check.h"

static bool check_file(uint32_t timeline, lsn_t start, size_t piece, const char *path,
                       struct error *err)
{
    uint64_t size;
    struct cluster_identity cluster;
    AUTO_CLOSE int fd = file_open(path, O_RDONLY, err);
    if (fd < 0 || !file_size(fd, path, &size, err))
        return false;
    AUTO_FREE uint8_t *wal = calloc(size + WAL_LONG_HEADER_SIZE, 1);
    if (!wal)
        return fail_memory(err);
    if (!file_read(fd, path, 0, wal, size, err) || !wal_read_identity(wal, &cluster, err))
        return false;

    struct wal_checker checker = wal_checker_at(&cluster, timeline, decoder_at_segment(start));
    const struct last_record *last = &checker.decoder.last;
    bool valid = true;
    for (uint64_t fed = 0; valid && fed < size;) {
        lsn_t before = last->end;
        size_t count = min_u64(piece, size - fed);
        valid = wal_check(&checker, wal + fed, count, err);
        fed += count;
        if (last->end != before)
            printf("%" PRIu64 " %" PRIu64 " %" PRIu64 "\n", start + fed, last->end,
                   last->record_start);
    }
    return valid;
}

int main(int argc, char **argv)
{
    struct error err;
    if (argc != 5) {
        fputs("usage: check_wal TIMELINE START PIECE FILE\n", stderr);
        return 2;
    }
    if (!check_file((uint32_t)strtoul(argv[1], NULL, 10), strtoull(argv[2], NULL, 10),
                    strtoull(argv[3], NULL, 10), argv[4], &err))
        fprintf(stderr, "%s\n", err.message);
    return 0;
}
