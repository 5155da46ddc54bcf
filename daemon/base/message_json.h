/* Any protocol message as JSON, with the names that proto/pmwal.proto gives its fields. */
#pragma once

#include <jansson.h>
#include <protobuf-c/protobuf-c.h>

/* NULL if memory ran out. */
json_t *message_to_json(const ProtobufCMessage *message);
/* The reverse. Unknown fields are passed over. NULL if a field has the wrong type, or memory is
 * short. Release it with protobuf_c_message_free_unpacked. */
ProtobufCMessage *message_from_json(const ProtobufCMessageDescriptor *type, const json_t *object);
