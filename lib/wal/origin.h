/* Which servers' WAL pmwal reads: their versions, and the machines that they run on. */
#pragma once

#include "util/base.h"
#include "util/error.h"

/* Page magics. Each major version has a higher one. */
#define WAL_MAGIC_13 0xD106
#define WAL_MAGIC_19 0xD120

/* Later versions count up from PostgreSQL 13's, and their records are checked alike. */
static inline bool wal_magic_is_valid(uint16_t magic)
{
    return magic >= WAL_MAGIC_13 && magic <= 0xDFFF;
}

/* Whether this server_version_num is later than any that pmwal was tested with. If so, the note
 * says that for the operator. */
bool wal_version_is_untested(uint32_t version, struct error *note);
/* Says so in an error about WAL whose pages have the magic of such a version. */
void wal_mention_untested(uint16_t magic, struct error *err);

/* Fails with ERROR_CONFLICT if a segment's first WAL_LONG_HEADER_SIZE bytes are sound only on
 * a machine of another byte order or alignment. */
bool wal_is_of_this_platform(const void *header, struct error *err);
