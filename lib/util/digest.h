/* The checksum of everything that pmwal stores: CRC-64/XZ. It is a different polynomial from the
 * CRC-32C inside WAL records, so a change that keeps a record valid does not keep this. */
#pragma once

#include <isa-l/crc64.h>

#include "util/base.h"

/* Start with a digest of 0. */
static inline uint64_t digest_add(uint64_t digest, const void *data, size_t size)
{
    return crc64_ecma_refl(digest, data, size);
}

/* Stored structures end with a field named checksum that covers all before it. */
#define CHECKSUM_OF(object) digest_add(0, object, sizeof(*(object)) - sizeof((object)->checksum))
#define SET_CHECKSUM(object) ((object)->checksum = CHECKSUM_OF(object))
#define CHECKSUM_MATCHES(object) ((object)->checksum == CHECKSUM_OF(object))
