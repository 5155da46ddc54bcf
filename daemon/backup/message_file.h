/* A small file that holds one message of proto/pmwal.proto, and is replaced as a whole.
 *
 *     0  magic, 8 bytes
 *     8  version, u32
 *    12  size of the message, u32
 *    16  the message
 *        digest of all before it, u64 */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "util/file.h"

/* Durably. Callers take turns. */
bool message_file_write(const char *path, const char *magic, const ProtobufCMessage *message,
                        struct error *err);
/* The caller frees the message. */
bool message_file_read(const char *path, const char *magic, const ProtobufCMessageDescriptor *type,
                       ProtobufCMessage **message, struct error *err);
