/* Any protocol message as JSON, with the names that proto/pmwal.proto gives its fields. */
#pragma once

#include <jansson.h>
#include <protobuf-c/protobuf-c.h>

/* NULL if memory ran out. */
json_t *message_to_json(const ProtobufCMessage *message);
