#include "cli/message_json.h"

#include "base/json.h"

static json_t *enum_to_json(const ProtobufCEnumDescriptor *descriptor, int number)
{
    const ProtobufCEnumValue *value = protobuf_c_enum_descriptor_get_value(descriptor, number);
    return value ? json_string(value->name) : json_integer(number);
}

/* Converts one value, and moves the pointer past it. */
static json_t *next_value(const ProtobufCFieldDescriptor *field, const char **value)
{
#define NEXT(type) (*value += sizeof(type), *(type const *)(*value - sizeof(type)))
    switch (field->type) {
    case PROTOBUF_C_TYPE_BOOL:
        return json_boolean(NEXT(protobuf_c_boolean));
    case PROTOBUF_C_TYPE_INT32:
        return json_integer(NEXT(int32_t));
    case PROTOBUF_C_TYPE_UINT32:
        return json_integer(NEXT(uint32_t));
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_UINT64:
        return json_integer(NEXT(int64_t));
    case PROTOBUF_C_TYPE_DOUBLE:
        return json_real(NEXT(double));
    case PROTOBUF_C_TYPE_FIXED64:
        return json_lsn(NEXT(lsn_t));
    case PROTOBUF_C_TYPE_ENUM:
        return enum_to_json(field->descriptor, NEXT(int));
    case PROTOBUF_C_TYPE_STRING:
        return json_text(NEXT(char *));
    case PROTOBUF_C_TYPE_MESSAGE: {
        const ProtobufCMessage *message = NEXT(void *);
        return message ? message_to_json(message) : json_null();
    }
    default:
        return json_null();
    }
#undef NEXT
}

static json_t *field_to_json(const ProtobufCFieldDescriptor *field, const char *message)
{
    const char *value = message + field->offset;
    if (field->label != PROTOBUF_C_LABEL_REPEATED)
        return next_value(field, &value);

    json_auto_t *array = json_array();
    value = *(const char *const *)value;
    for (size_t left = *(const size_t *)(message + field->quantifier_offset); left > 0; left--)
        if (json_array_append_new(array, next_value(field, &value)) != 0)
            return NULL;
    return json_incref(array);
}

json_t *message_to_json(const ProtobufCMessage *message)
{
    const char *bytes = (const char *)message;
    json_auto_t *object = json_object();
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF &&
            *(const uint32_t *)(bytes + field->quantifier_offset) != field->id)
            continue;
        if (json_object_set_new(object, field->name, field_to_json(field, bytes)) != 0)
            return NULL;
    }
    return json_incref(object);
}
