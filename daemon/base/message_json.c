#include "base/message_json.h"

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

/* Stores one value, and moves the pointer past it. */
static bool put_value(const ProtobufCFieldDescriptor *field, const json_t *value, char **place)
{
#define PUT(type, content) (*place += sizeof(type), *(type *)(*place - sizeof(type)) = (content))
    json_int_t number = json_integer_value(value);
    const char *text = json_string_value(value);
    lsn_t lsn;
    switch (field->type) {
    case PROTOBUF_C_TYPE_BOOL:
        PUT(protobuf_c_boolean, json_is_true(value));
        return json_is_boolean(value);
    case PROTOBUF_C_TYPE_UINT32:
        PUT(uint32_t, (uint32_t)number);
        return json_is_integer(value) && number >= 0 && number <= UINT32_MAX;
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_UINT64:
        PUT(int64_t, number);
        return json_is_integer(value);
    case PROTOBUF_C_TYPE_FIXED64:
        return text && lsn_parse(text, &lsn, NULL) && (PUT(lsn_t, lsn), true);
    case PROTOBUF_C_TYPE_STRING:
        return text && PUT(char *, strdup(text));
    case PROTOBUF_C_TYPE_MESSAGE:
        return PUT(void *, message_from_json(field->descriptor, value));
    default:
        return false;
    }
#undef PUT
}

static bool field_from_json(const ProtobufCFieldDescriptor *field, const json_t *value,
                            char *message)
{
    char *place = message + field->offset;
    if (field->label != PROTOBUF_C_LABEL_REPEATED)
        return put_value(field, value, &place);

    size_t *count = (size_t *)(message + field->quantifier_offset);
    char *items = *(void **)place = calloc(json_array_size(value) + 1, sizeof(uint64_t));
    for (; items && *count < json_array_size(value); ++*count)
        if (!put_value(field, json_array_get(value, *count), &items))
            return false;
    return items && json_is_array(value);
}

ProtobufCMessage *message_from_json(const ProtobufCMessageDescriptor *type, const json_t *object)
{
    ProtobufCMessage *message = json_is_object(object) ? malloc(type->sizeof_message) : NULL;
    if (!message)
        return NULL;
    protobuf_c_message_init(type, message);
    for (unsigned i = 0; i < type->n_fields; i++) {
        const json_t *value = json_object_get(object, type->fields[i].name);
        if (value && !json_is_null(value) &&
            !field_from_json(&type->fields[i], value, (char *)message)) {
            protobuf_c_message_free_unpacked(message, NULL);
            return NULL;
        }
    }
    return message;
}
