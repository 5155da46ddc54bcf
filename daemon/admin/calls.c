/* The daemon's end of frames.h. */
#include "admin/frames.h"
#include "admin/request.h"
#include "base/log.h"
#include "base/message.h"
#include "server/results.h"
#include "server/session.h"

struct upload {
    struct wire *wire;
    bool invited;
    bool failed;
    uint64_t unread;
    struct message frame; /* what is left of the latest */
};

static bool send_frame(struct wire *wire, enum frame frame, const ProtobufCMessage *message,
                       const void *data, size_t size, struct error *err)
{
    wire_begin(wire, 'd');
    wire_put_number(wire, frame, 1);
    uint8_t *space =
        message ? wire_put_space(wire, protobuf_c_message_get_packed_size(message)) : NULL;
    if (space)
        protobuf_c_message_pack(message, space);
    return wire_end_and_send(wire, data, size, err);
}

static bool send_reply(void *wire, const Pmwal__Reply *reply, struct error *err)
{
    return send_frame(wire, FRAME_REPLY, &reply->base, NULL, 0, err);
}

static bool send_data(void *wire, const void *data, size_t size, struct error *err)
{
    return send_frame(wire, FRAME_DATA, NULL, data, size, err);
}

static bool unwrap(struct message *message, enum frame frame, struct error *err)
{
    if (message->type != 'd' || message->size == 0 || message->data[0] != (char)frame)
        return fail(err, "expected a frame of type \"%c\"", frame);
    message->data++;
    message->size--;
    return true;
}

static bool next_frame(struct upload *upload, struct error *err)
{
    if (!upload->invited && !send_frame(upload->wire, FRAME_UPLOAD, NULL, NULL, 0, err))
        return false;
    upload->invited = true;
    return wire_read(upload->wire, &upload->frame, err) &&
           unwrap(&upload->frame, FRAME_DATA, err) &&
           (upload->frame.size <= upload->unread || fail(err, "more data than was announced"));
}

/* With NULL for data, it skips. */
static bool read_upload(void *context, void *data, size_t size, struct error *err)
{
    struct upload *upload = context;
    struct message *frame = &upload->frame;
    for (size_t done = 0; done < size;) {
        upload->failed |= frame->size == 0 && !next_frame(upload, err);
        if (upload->failed) {
            err->kind = ERROR_UNREACHABLE; /* the session ends, and the store has refused nothing */
            return false;
        }
        size_t n = min_u64(size - done, frame->size);
        if (data)
            memcpy((char *)data + done, frame->data, n);
        frame->data += n;
        frame->size -= n;
        upload->unread -= n;
        done += n;
    }
    return true;
}

static bool dispatch(const struct admin_env *daemon, struct session *session,
                     const Pmwal__Request *request, const struct exchange *exchange,
                     struct error *err)
{
    const struct request_type *type;
    if (!request_type_of(request, &type, err) ||
        !session_may(session, type->roles, request_name(type), err))
        return false;
    log_message(type->roles == ROLE_ADMIN ? LEVEL_INFO : LEVEL_DEBUG,
                "user \"%s\" (%s) requests %s", session->identity.user, session->identity.address,
                request_name(type));
    return request_serve(daemon, request, exchange, err);
}

/* A request that fails is an outcome. Only a broken exchange is a failure. */
static bool serve_call(const struct admin_env *daemon, struct session *session,
                       struct message message, struct error *err)
{
    struct wire *wire = &session->wire;
    if (!unwrap(&message, FRAME_REQUEST, err))
        return false;
    AUTO_MESSAGE
    Pmwal__Request *request =
        pmwal__request__unpack(NULL, message.size, (const uint8_t *)message.data);
    if (!request)
        return fail(err, "invalid request");

    struct upload upload = {.wire = wire, .unread = request->upload_size};
    struct byte_source source = {read_upload, &upload, request->upload_size};
    struct exchange exchange = {&source, send_reply, send_data, wire};
    struct error failure;
    bool succeeded = dispatch(daemon, session, request, &exchange, &failure);
    session->sqlstate = NULL;
    if (upload.failed) {
        *err = failure;
        return false;
    }
    Pmwal__Outcome outcome = outcome_from_error(succeeded ? NULL : &failure);
    return (!upload.invited || read_upload(&upload, NULL, upload.unread, err)) &&
           send_frame(wire, FRAME_OUTCOME, &outcome.base, NULL, 0, err);
}

static bool serve_calls(const struct admin_env *daemon, struct session *session, struct error *err)
{
    struct wire *wire = &session->wire;
    struct message message;
    result_copy_both(wire);
    if (!wire_flush(wire, err))
        return false;
    while (wire_read(wire, &message, err)) {
        if (message.type == 'X')
            return wire_hang_up(wire, err);
        if (message.type == 'c') {
            wire_queue(wire, 'c', NULL, 0);
            result_complete(wire, "PMWAL");
            return true;
        }
        if (!serve_call(daemon, session, message, err))
            break;
    }
    return false;
}

bool request_serve_session(const struct admin_env *daemon, struct session *session,
                           struct error *err)
{
    if (serve_calls(daemon, session, err))
        return true;
    err->kind = ERROR_UNREACHABLE; /* what follows cannot be trusted */
    return false;
}
