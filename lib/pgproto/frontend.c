#include "pgproto/frontend.h"

#define CANCEL_REQUEST 80877102
#define SSL_REQUEST 80877103
#define GSS_REQUEST 80877104
#define FIRST_NORMAL_XID 3

/* Reading past the end gives zeros and empty strings, and sets overrun. */
struct input {
    const char *next;
    size_t left;
    bool overrun;
};

static uint64_t take_number(struct input *input, size_t size)
{
    uint64_t value = 0;
    if (input->left < size) {
        input->overrun = true;
        return 0;
    }
    for (; size > 0; size--, input->left--)
        value = value << 8 | (unsigned char)*input->next++;
    return value;
}

static const char *take_text(struct input *input)
{
    const char *text = input->next;
    size_t length = strnlen(text, input->left);
    if (length == input->left) {
        input->overrun = true;
        return "";
    }
    input->next += length + 1;
    input->left -= length + 1;
    return text;
}

static bool at_end(const struct input *input, const char *what, struct error *err)
{
    return (!input->overrun && input->left == 0) || fail(err, "invalid %s", what);
}

bool message_frame(const char *bytes, size_t size, bool typed, size_t limit,
                   struct message *message, size_t *used, struct error *err)
{
    struct input input = {bytes, size, false};
    char type = (char)take_number(&input, typed);
    uint64_t length = take_number(&input, sizeof(uint32_t));
    *used = typed + sizeof(uint32_t);
    if (input.overrun)
        return true;
    if (length < sizeof(uint32_t))
        return fail(err, "invalid message length %" PRIu64, length);
    if (length > limit)
        return fail(err, "a message of %" PRIu64 " bytes is over the limit of %zu", length, limit);
    *used = typed + length;
    *message = (struct message){type, input.next, length - sizeof(uint32_t)};
    return true;
}

static bool parse_parameters(struct input *input, struct startup *startup, struct error *err)
{
    for (const char *name = take_text(input); *name; name = take_text(input)) {
        const char *value = take_text(input);
        if (strcmp(name, "user") == 0) {
            startup->user = value;
        } else if (strcmp(name, "application_name") == 0) {
            startup->application_name = value;
        } else if (strcmp(name, "replication") == 0) {
            startup->replication = strcmp(value, "false") != 0 && strcmp(value, "off") != 0 &&
                                   strcmp(value, "no") != 0 && strcmp(value, "0") != 0;
        } else if (strncmp(name, "_pq_.", strlen("_pq_.")) == 0) {
            if (startup->extension_count == COUNT_OF(startup->extensions))
                return fail(err, "too many protocol options in the start-up packet");
            startup->extensions[startup->extension_count++] = name;
        }
    }
    return at_end(input, "start-up packet", err) &&
           (*startup->user || fail(err, "the start-up packet names no user"));
}

bool message_parse_startup(struct message message, struct startup *startup, struct error *err)
{
    struct input input = {message.data, message.size, false};
    uint32_t version = take_number(&input, sizeof(version));
    *startup = (struct startup){.version = version, .user = "", .application_name = ""};
    switch (version) {
    case CANCEL_REQUEST:
        startup->kind = STARTUP_CANCEL;
        return true;
    case SSL_REQUEST:
    case GSS_REQUEST:
        startup->kind = version == SSL_REQUEST ? STARTUP_SSL : STARTUP_GSS;
        return at_end(&input, "request for encryption", err);
    default:
        if (version >> 16 != PROTOCOL_3_0 >> 16)
            return fail(err, "unsupported frontend protocol %u.%u: pmwal supports 3.0",
                        version >> 16, version & 0xFFFF);
        return parse_parameters(&input, startup, err);
    }
}

bool message_parse_text(struct message message, const char **text, struct error *err)
{
    struct input input = {message.data, message.size, false};
    *text = take_text(&input);
    return at_end(&input, "query message", err);
}

bool message_parse_sasl(struct message message, const char **mechanism, struct message *response,
                        struct error *err)
{
    struct input input = {message.data, message.size, false};
    *mechanism = take_text(&input);
    uint64_t size = take_number(&input, sizeof(uint32_t));
    if (input.overrun || size != input.left)
        return fail(err, "invalid SASL response");
    *response = (struct message){message.type, input.next, input.left};
    return true;
}

static uint64_t take_transaction(struct input *input)
{
    uint64_t xid = take_number(input, sizeof(uint32_t));
    uint64_t epoch = take_number(input, sizeof(uint32_t));
    return xid < FIRST_NORMAL_XID ? 0 : epoch << 32 | xid;
}

bool message_parse_standby(struct message message, struct standby_message *standby,
                           struct error *err)
{
    struct input input = {message.data, message.size, false};
    *standby = (struct standby_message){0};
    switch (take_number(&input, 1)) {
    case 'r':
        standby->write = take_number(&input, sizeof(lsn_t));
        standby->flush = take_number(&input, sizeof(lsn_t));
        standby->replay = take_number(&input, sizeof(lsn_t));
        take_number(&input, sizeof(int64_t)); /* the standby's clock */
        standby->wants_reply = take_number(&input, 1) != 0;
        return at_end(&input, "standby status update", err);
    case 'h':
        standby->is_feedback = true;
        take_number(&input, sizeof(int64_t));
        standby->feedback.xmin = take_transaction(&input);
        standby->feedback.catalog_xmin = take_transaction(&input);
        return at_end(&input, "hot standby feedback", err);
    default:
        return fail(err, "invalid standby message type");
    }
}
