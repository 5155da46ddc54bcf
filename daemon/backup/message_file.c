#include "backup/message_file.h"

#include "util/digest.h"

#define VERSION 1
#define FILE_SIZE_MAX (16 * MIB)

struct header {
    char magic[8];
    uint32_t version;
    uint32_t size;
};
_Static_assert(sizeof(struct header) == 16, "a stored format");

bool message_file_write(const char *path, const char *magic, const ProtobufCMessage *message,
                        struct error *err)
{
    struct header header = {.version = VERSION,
                            .size = (uint32_t)protobuf_c_message_get_packed_size(message)};
    AUTO_FREE uint8_t *body = malloc(header.size + 1);
    if (!body)
        return fail_memory(err);
    memcpy(header.magic, magic, sizeof(header.magic));
    protobuf_c_message_pack(message, body);
    uint64_t digest = digest_add(digest_add(0, &header, sizeof(header)), body, header.size);
    struct iovec parts[] = {
        {&header, sizeof(header)}, {body, header.size}, {&digest, sizeof(digest)}};
    return file_replace(path, FILE_MODE, parts, COUNT_OF(parts), err);
}

bool message_file_read(const char *path, const char *magic, const ProtobufCMessageDescriptor *type,
                       ProtobufCMessage **message, struct error *err)
{
    AUTO_FREE char *bytes = NULL;
    struct header header;
    uint64_t digest;
    size_t size;
    if (!file_read_text(path, FILE_SIZE_MAX, &bytes, &size, err))
        return false;
    if (size < sizeof(header) + sizeof(digest))
        return fail_as(err, ERROR_DAMAGE, "\"%s\" is truncated", path);
    size -= sizeof(digest);
    memcpy(&header, bytes, sizeof(header));
    memcpy(&digest, bytes + size, sizeof(digest));
    if (memcmp(header.magic, magic, sizeof(header.magic)) != 0 ||
        header.size != size - sizeof(header) || digest != digest_add(0, bytes, size))
        return fail_as(err, ERROR_DAMAGE, "\"%s\" fails its checksum", path);
    if (header.version != VERSION) {
        fail(err, "\"%s\" has format version %u", path, header.version);
        return with_hint(err, "A later release of pmwal wrote it. Use that one.");
    }
    *message =
        protobuf_c_message_unpack(type, NULL, header.size, (uint8_t *)bytes + sizeof(header));
    return *message || fail_as(err, ERROR_DAMAGE, "\"%s\" holds an invalid message", path);
}
