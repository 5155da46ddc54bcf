#include "wal/origin.h"

#include <byteswap.h>

#include "wal/position.h"

#define NEWEST_TESTED_MAJOR 18
#define NEWEST_TESTED_MAGIC 0xD118

/* Where a segment's first page has the cluster's identity, by the server's MAXALIGN. */
#define IDENTITY_AT_ALIGN_8 24
#define IDENTITY_AT_ALIGN_4 20

bool wal_version_is_untested(uint32_t version, struct error *note)
{
    if (version / 10000 <= NEWEST_TESTED_MAJOR)
        return false;
    error_set(note, ERROR_OTHER, "PostgreSQL %u is untested: this pmwal was tested up to %d",
              version / 10000, NEWEST_TESTED_MAJOR);
    error_set_hint(note, "It still checks every record, and commits wait if it cannot. Rehearse a "
                         "restore, and look for a later pmwal.");
    return true;
}

void wal_mention_untested(uint16_t magic, struct error *err)
{
    if (magic > NEWEST_TESTED_MAGIC && wal_magic_is_valid(magic))
        error_add_context(err, "in WAL of an untested version, later than PostgreSQL %d",
                          NEWEST_TESTED_MAJOR);
}

static bool reads_as(const uint8_t *header, bool swapped, size_t identity_at)
{
    uint16_t magic;
    struct cluster_identity cluster;
    memcpy(&magic, header, sizeof(magic));
    memcpy(&cluster, header + identity_at, sizeof(cluster));
    if (swapped) {
        magic = bswap_16(magic);
        cluster.segment_size = bswap_32(cluster.segment_size);
        cluster.page_size = bswap_32(cluster.page_size);
    }
    return wal_magic_is_valid(magic) && cluster_identity_is_valid(&cluster);
}

bool wal_is_of_this_platform(const void *header, struct error *err)
{
    if (reads_as(header, false, IDENTITY_AT_ALIGN_8))
        return true;
    if (reads_as(header, false, IDENTITY_AT_ALIGN_4) ||
        reads_as(header, true, IDENTITY_AT_ALIGN_4)) {
        fail_as(err, ERROR_CONFLICT,
                "its WAL is aligned to 4 bytes, as on 32-bit x86, and pmwal reads only 8");
        return with_hint(err, "Move the cluster to a 64-bit build of PostgreSQL, by dump and "
                              "restore. Until then, use pg_receivewal.");
    }
    if (reads_as(header, true, IDENTITY_AT_ALIGN_8)) {
        fail_as(err, ERROR_CONFLICT, "its WAL has the opposite byte order to this machine's");
        return with_hint(err, "Run pmwal on a machine of the server's architecture.");
    }
    return true;
}
