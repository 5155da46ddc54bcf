#include "quorum/marker.h"

#include <errno.h>

#include "quorum/source.h"

#define VERSION 1
/* The server compares this much with its own WAL, at least. */
#define OVERLAP (64 * KIB)

struct reader {
    const char *next;
    unsigned line;
};

/* Moves past the keyword and its blank, if the next line begins with them. */
static bool begin_line(struct reader *reader, const char *keyword)
{
    size_t length = strlen(keyword);
    if (strncmp(reader->next, keyword, length) != 0 || reader->next[length] != ' ')
        return false;
    reader->next += length + 1;
    return true;
}

static bool end_line(struct reader *reader, const char *end)
{
    if (*end != '\n')
        return false;
    reader->next = end + 1;
    reader->line++;
    return true;
}

static bool read_number(struct reader *reader, const char *keyword, uint64_t most, uint64_t *number,
                        struct error *err)
{
    if (begin_line(reader, keyword)) {
        const char *end = reader->next + strspn(reader->next, "0123456789");
        errno = 0;
        *number = strtoull(reader->next, NULL, 10);
        if (errno == 0 && *number >= 1 && *number <= most && end_line(reader, end))
            return true;
    }
    return fail(err, "line %u is not \"%s\" and a number from 1 to %" PRIu64, reader->line, keyword,
                most);
}

static bool read_run(struct reader *reader, lsn_t *run, struct error *err)
{
    const char *end;
    return (begin_line(reader, "run") && lsn_parse(reader->next, run, &end) && *run != 0 &&
            end_line(reader, end)) ||
           fail(err, "line %u is not \"run\" and a WAL position", reader->line);
}

static bool read_receiver(struct reader *reader, struct marker *marker, struct error *err)
{
    const char *text = reader->next;
    struct listed_receiver receiver = {0};
    if (strspn(text, "0123456789abcdef") != MARKER_IDENTITY_LENGTH ||
        text[MARKER_IDENTITY_LENGTH] != ' ')
        return fail(err, "line %u has no store's identity", reader->line);
    memcpy(receiver.identity, text, MARKER_IDENTITY_LENGTH);
    if (marker_find(marker, receiver.identity))
        return fail(err, "line %u lists a store for the second time", reader->line);
    if (marker->count == COUNT_OF(marker->receivers))
        return fail(err, "it lists more than %zu receivers", marker->count);
    const char *name = text + MARKER_IDENTITY_LENGTH + 1;
    size_t length = strcspn(name, "\n");
    if (length >= sizeof(receiver.name) || !end_line(reader, name + length))
        return fail(err, "line %u does not end with an application_name", reader->line);
    memcpy(receiver.name, name, length);
    marker->receivers[marker->count++] = receiver;
    return true;
}

bool marker_parse(const char *text, size_t size, struct marker *marker, struct error *err)
{
    struct reader reader = {text, 1};
    uint64_t version;
    uint64_t timeline;
    uint64_t needed;
    *marker = (struct marker){0};
    if (!read_number(&reader, "version", UINT32_MAX, &version, err))
        return false;
    if (version != VERSION)
        return fail(err, "it has version %" PRIu64 ", and this pmwal knows only version %d",
                    version, VERSION);
    if (!read_number(&reader, "system", UINT64_MAX, &marker->system_id, err) ||
        !read_number(&reader, "timeline", UINT32_MAX, &timeline, err) ||
        !read_run(&reader, &marker->run, err) ||
        !read_number(&reader, "lead", GIB, &marker->lead, err) ||
        !read_number(&reader, "needed", COUNT_OF(marker->receivers), &needed, err))
        return false;
    marker->timeline = (uint32_t)timeline;
    marker->needed = needed;
    while (begin_line(&reader, "receiver"))
        if (!read_receiver(&reader, marker, err))
            return false;
    if (strcmp(reader.next, "end\n") != 0 || reader.next + strlen("end\n") != text + size)
        return fail(err, "line %u is neither a receiver nor a final \"end\"", reader.line);
    return marker->needed <= marker->count ||
           fail(err, "it needs %zu of only %zu receivers", marker->needed, marker->count);
}

const struct listed_receiver *marker_find(const struct marker *marker, const char *identity)
{
    for (size_t i = 0; i < marker->count; i++)
        if (strcmp(marker->receivers[i].identity, identity) == 0)
            return &marker->receivers[i];
    return NULL;
}

/* A fence may have raised the flushed position to the end, so the lead is what bounds the loss. */
struct answer marker_answer(const struct marker *marker, uint32_t timeline, lsn_t run,
                            lsn_t flushed, lsn_t end)
{
    struct answer answer = {timeline, run, flushed_end(run, flushed, end), end, end};
    if (timeline == marker->timeline && run == marker->run)
        answer.start = min_u64(answer.flushed, end - min_u64(end, marker->lead + OVERLAP));
    return answer;
}
