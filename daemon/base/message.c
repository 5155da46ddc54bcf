#include "base/message.h"

void message_release(void *variable)
{
    ProtobufCMessage **message = variable;
    if (*message)
        protobuf_c_message_free_unpacked(TAKE(*message), NULL);
}

void *message_copy(const ProtobufCMessage *message)
{
    AUTO_FREE uint8_t *bytes = malloc(protobuf_c_message_get_packed_size(message) + 1);
    if (!bytes)
        return NULL;
    size_t size = protobuf_c_message_pack(message, bytes);
    return protobuf_c_message_unpack(message->descriptor, NULL, size, bytes);
}

Pmwal__Loss message_of_loss(const struct loss *loss)
{
    Pmwal__Loss message = PMWAL__LOSS__INIT;
    message.kind = (char *)loss_names[loss->kind];
    message.timeline = loss->timeline;
    message.from_lsn = loss->from;
    message.to_lsn = loss->to == UINT64_MAX ? 0 : loss->to;
    message.accepted = loss->accepted;
    return message;
}

size_t list_quorum_ends(const struct control *control, struct quorum_end_list *list)
{
    size_t count = 0;
    for (size_t i = 0; i < ABANDONED_TAILS_MAX; i++) {
        Pmwal__QuorumEnd *end = &list->ends[i];
        if (!control->abandoned[i].dismissed)
            continue;
        pmwal__quorum_end__init(end);
        end->timeline = control->abandoned[i].timeline;
        end->lsn = control->abandoned[i].from;
        list->pointers[count++] = end;
    }
    return count;
}
