#include "offsite/format.h"

#include <regex.h>

#include "backup/record.h"
#include "base/json.h"
#include "base/message_json.h"
#include "util/digest.h"

#define FORMAT_NAME "pmwal off-site copy"
#define DIGITS "0123456789abcdef"

char *offsite_encode(const ProtobufCMessage *message)
{
    json_auto_t *object = message_to_json(message);
    AUTO_FREE char *body = object ? json_dumps(object, JSON_COMPACT) : NULL;
    char *text;
    if (!body)
        return NULL;
    uint64_t digest = digest_add(digest_add(0, body, strlen(body)), "\n", 1);
    int size = asprintf(&text, "{\"format\":\"%s\",\"version\":%d,\"checksum\":\"%s\"}\n%s\n",
                        FORMAT_NAME, OFFSITE_VERSION, backup_digest_text(digest).text, body);
    return size < 0 ? NULL : text;
}

bool offsite_heads_equal(const Pmwal__OffsiteHead *a, const Pmwal__OffsiteHead *b)
{
    AUTO_FREE char *one = offsite_encode(&a->base);
    AUTO_FREE char *other = offsite_encode(&b->base);
    return one && other && strcmp(one, other) == 0;
}

static bool decode(const ProtobufCMessageDescriptor *type, const char *text, size_t size,
                   ProtobufCMessage **message, struct error *err)
{
    const char *line_end = memchr(text, '\n', size);
    size_t start = line_end ? (size_t)(line_end - text) + 1 : 0;
    json_auto_t *label = json_loadb(text, start, 0, NULL);
    if (strcmp(json_text_at(label, "format"), FORMAT_NAME) != 0)
        return fail_as(err, ERROR_DAMAGE, "it does not begin like pmwal's");
    if (json_integer_at(label, "version") > OFFSITE_VERSION) {
        fail(err, "its format is of version %" PRId64, json_integer_at(label, "version"));
        return with_hint(err, "Use a later pmwal.");
    }
    if (strcmp(json_text_at(label, "checksum"),
               backup_digest_text(digest_add(0, text + start, size - start)).text) != 0)
        return fail_as(err, ERROR_DAMAGE, "its checksum does not match");
    json_auto_t *object = json_loadb(text + start, size - start, 0, NULL);
    *message = message_from_json(type, object);
    return *message || fail_as(err, ERROR_DAMAGE, "it is malformed");
}

static regex_t our_names;

static void compile_our_names(void)
{
    if (regcomp(&our_names,
                "^(index/[0-9A-F]{24}\\.[0-9a-f]{16}\\.json"
                "|wal/[0-9A-F]{8}[0-9A-Za-z.]{1,40}\\.[0-9A-F]{8}\\.[0-9a-f]{16}(\\.(zst|lz4|gz))?"
                "|backups/[0-9][0-9A-Za-z_-]{0,39}/[0-9a-z][0-9a-z._]{0,59})$",
                REG_EXTENDED | REG_NOSUB) != 0)
        abort();
}

bool offsite_name_is_ours(const char *name)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, compile_our_names);
    return regexec(&our_names, name, 0, NULL, 0) == 0;
}

static bool is_object_in(const char *directory, const char *name)
{
    return starts_with(name, directory) && offsite_name_is_ours(name);
}

static bool file_is_sound(const struct cluster_identity *cluster, const Pmwal__OffsiteFile *file)
{
    struct wal_name name;
    struct error ignored;
    if (!wal_name_parse(file->name, &name, &ignored) ||
        (name.kind != WAL_HISTORY && !wal_name_fits(cluster, name)))
        return false;
    uint64_t limit = wal_name_holds_wal(name) ? cluster->segment_size : WAL_TEXT_FILE_MAX;
    for (size_t i = 0; i < file->n_parts; i++)
        if (!is_object_in("wal/", file->parts[i]->name) || file->parts[i]->length > limit)
            return false;
    uint64_t held = offsite_file_held(file);
    return file->n_parts > 0 && file->length <= held &&
           (name.kind == WAL_SEGMENT ? held == limit : held <= limit);
}

static bool check_files(const Pmwal__OffsiteHead *head, Pmwal__OffsiteFile *const *files,
                        size_t count, struct error *err)
{
    struct cluster_identity cluster = offsite_cluster(head);
    for (size_t i = 0; i < count; i++)
        if (!file_is_sound(&cluster, files[i]))
            return fail_as(err, ERROR_DAMAGE, "its entry for \"%s\" is malformed", files[i]->name);
    return true;
}

bool offsite_is_store_id(const char *text)
{
    return strlen(text) == 32 && strspn(text, DIGITS) == 32;
}

static bool head_is_sound(const Pmwal__OffsiteHead *head)
{
    struct cluster_identity cluster = offsite_cluster(head);
    AUTO_HISTORY struct wal_history history = {0};
    struct error ignored;
    bool sound = offsite_is_store_id(head->store_id) && cluster_identity_is_valid(&cluster) &&
                 (head->timeline == 0 || offsite_history(head, &history, &ignored));
    for (size_t i = 0; i < head->n_index; i++)
        sound &= is_object_in("index/", head->index[i]->name);
    for (size_t i = 0; i < head->n_backups; i++) {
        const Pmwal__Backup *backup = head->backups[i];
        sound &= backup_id_is_valid(backup->id);
        for (size_t j = 0; j < backup->n_files; j++)
            sound &= offsite_name_is_ours(offsite_backup_object(backup, backup->files[j]).text);
    }
    return sound;
}

bool offsite_head_parse(const char *text, size_t size, Pmwal__OffsiteHead **head, struct error *err)
{
    AUTO_MESSAGE ProtobufCMessage *message = NULL;
    if (!decode(&pmwal__offsite_head__descriptor, text, size, &message, err))
        return false;
    const Pmwal__OffsiteHead *parsed = (void *)message;
    if (!head_is_sound(parsed))
        return fail_as(err, ERROR_DAMAGE, "it is malformed");
    if (!check_files(parsed, parsed->files, parsed->n_files, err))
        return false;
    *head = (void *)TAKE(message);
    return true;
}

bool offsite_index_parse(const Pmwal__OffsiteHead *head, const char *text, size_t size,
                         Pmwal__OffsiteIndex **index, struct error *err)
{
    AUTO_MESSAGE ProtobufCMessage *message = NULL;
    if (!decode(&pmwal__offsite_index__descriptor, text, size, &message, err))
        return false;
    const Pmwal__OffsiteIndex *parsed = (void *)message;
    if (!check_files(head, parsed->files, parsed->n_files, err))
        return false;
    *index = (void *)TAKE(message);
    return true;
}

struct cluster_identity offsite_cluster(const Pmwal__OffsiteHead *head)
{
    return (struct cluster_identity){strtoull(head->system_id, NULL, 10), head->segment_size,
                                     head->page_size};
}

bool offsite_history(const Pmwal__OffsiteHead *head, struct wal_history *history, struct error *err)
{
    return wal_history_parse(head->timeline, head->history, strlen(head->history), history, err);
}

struct wal_name offsite_file_name(const Pmwal__OffsiteFile *file)
{
    struct wal_name name = {0};
    struct error ignored;
    wal_name_parse(file->name, &name, &ignored);
    return name;
}

uint64_t offsite_file_held(const Pmwal__OffsiteFile *file)
{
    uint64_t held = 0;
    for (size_t i = 0; i < file->n_parts; i++)
        held += file->parts[i]->length;
    return held;
}

uint64_t offsite_file_size(const Pmwal__OffsiteFile *file)
{
    uint64_t size = 0;
    for (size_t i = 0; i < file->n_parts; i++)
        size += file->parts[i]->size;
    return size;
}

uint64_t offsite_file_digest(const Pmwal__OffsiteFile *file)
{
    return strtoull(file->digest, NULL, 16);
}

bool offsite_list_parts(Pmwal__OffsiteObject *const *parts, size_t count,
                        struct remote_objects *objects, struct error *err)
{
    for (size_t i = 0; i < count; i++)
        if (!remote_objects_add(objects, parts[i]->name, parts[i]->size, err))
            return false;
    return true;
}

uint64_t offsite_object_digest(const char *name)
{
    uint64_t digest = 0;
    for (const char *dot = name; (dot = strchr(dot, '.')); dot++)
        if (strspn(dot + 1, DIGITS) == 16)
            digest = strtoull(dot + 1, NULL, 16);
    return digest;
}

enum codec offsite_object_codec(const char *name)
{
    const char *suffix = strrchr(name, '.');
    for (enum codec codec = CODEC_NONE + 1; suffix && codec < CODEC_COUNT; codec++)
        if (strcmp(suffix, codec_suffix(codec)) == 0)
            return codec;
    return CODEC_NONE;
}

bool offsite_object_file(const char *object, struct wal_name *name)
{
    struct error ignored;
    if (!is_object_in("wal/", object))
        return false;
    const char *rest = strchr(object, '/') + 1;
    int length = (int)(strlen(rest) - strlen(codec_suffix(offsite_object_codec(rest))) -
                       strlen(".01234567.0123456789abcdef"));
    return wal_name_parse(path_format("%.*s", length, rest).text, name, &ignored);
}

struct short_text offsite_head_name(const char *store_id, int copy)
{
    struct short_text name;
    snprintf(name.text, sizeof(name.text), "%.32s.%c.json", store_id, '1' + copy);
    return name;
}

struct path offsite_backup_object(const Pmwal__Backup *backup, const Pmwal__BackupFile *file)
{
    return path_format("backups/%.100s/%.100s", backup->id, file->name);
}
